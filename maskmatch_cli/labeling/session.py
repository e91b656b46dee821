"""One run of `maskmatch label`, from loading to its end. Imports no torch, so that the page opens at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from maskmatch_cli.console import printable, progress_listener
from maskmatch_cli.errors import Failure, UserError
from maskmatch_cli.labeling.job import Job
from maskmatch_cli.labeling.training import Training

if TYPE_CHECKING:
    from maskmatch_cli.labeling.workbench import Workbench

_SECONDS_TO_SHOW_AN_ERROR = 3


class Session:
    def __init__(self, job: Job) -> None:
        self.job, self.training = job, Training()
        self._bench: Workbench | None = None
        self._progress: dict[str, Any] = {"title": "Listing images", "done": 0, "total": 0, "text": ""}
        self._error = ""
        self._was_opened, self._error_was_shown = False, threading.Event()

    def load(self) -> "Workbench":
        listening = progress_listener.set(self._on_progress)
        try:
            from maskmatch_cli.devices.exhaustion import explained_exhaustion
            from maskmatch_cli.labeling.workbench import Workbench

            with explained_exhaustion():
                self._bench = Workbench(self.job)
            return self._bench
        except (Failure, OSError) as error:
            self._error = printable(str(error))
            self._error_was_shown.wait(_SECONDS_TO_SHOW_AN_ERROR if self._was_opened else 0)
            raise
        finally:
            progress_listener.reset(listening)

    @property
    def bench(self) -> "Workbench":
        if self._bench is None:
            raise UserError("The images are still being prepared.")
        return self._bench

    @contextmanager
    def current(self) -> Iterator["Workbench"]:
        with self.bench.current():
            yield self.bench

    def state(self) -> dict[str, Any]:
        self._was_opened = True
        title, out = printable(Path(self.job.recipe.data.source).name), printable(str(self.job.out))
        common = {"title": title, "out": out, "training": self.training.status()}
        if self._error:
            self._error_was_shown.set()
            return common | {"phase": "failed", "error": self._error}
        if self._bench is None:
            return common | {"phase": "loading", "progress": self._progress}
        from maskmatch_cli.labeling.views import overview

        with self.current() as bench:
            return common | {"phase": "ready"} | overview(bench)

    def _on_progress(self, title: str, done: int, total: int, text: str) -> None:
        self._progress = {"title": title, "done": done, "total": total, "text": text}
