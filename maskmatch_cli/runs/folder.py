"""A run folder and its text files. Imports no torch, so that reports start at once."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import tomli_w
from filelock import FileLock, Timeout

from maskmatch_cli.errors import UserError
from maskmatch_cli.files import replacing
from maskmatch_cli.recipe.loading import read_toml, stored_recipe
from maskmatch_cli.recipe.schema import ResolvedRecipe
from maskmatch_cli.runs.tensorboard import Events

CHECKPOINT = "ckpt.pt"
RUNS = Path("runs")

Record = dict[str, Any]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / CHECKPOINT
        self.recipe = path / "recipe.toml"
        self.metrics = path / "metrics.jsonl"
        self.summary = path / "summary.json"
        self.diagnostics = path / "diagnostics.npz"
        self._events: Events | None = None

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Holds the folder for this process. The operating system frees the lock if the process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(
                f"Another process is training in {self.path}. Wait for it, or choose another --out."
            ) from None
        try:
            yield
        finally:
            if self._events:
                self._events.close()
            lock.release()

    def refuse_foreign_files(self) -> None:
        """A run starts in a new or empty folder, or in one that it left before its first checkpoint."""
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Name a new folder with --out.")
        if self.checkpoint.exists() or not self.path.exists():
            return
        names = {child.name for child in self.path.iterdir() if not child.name.startswith(".")}
        if self.recipe.name in names:
            ours = {self.recipe.name, self.metrics.name, self.diagnostics.name, "tensorboard"}
            if names <= ours and self.metrics.name in names and self._recipe_is_unedited():
                return
        elif not names or (names == {self.metrics.name} and not self.metrics.stat().st_size):
            return
        raise UserError(f"{self.path} holds files but no checkpoint to resume. Name a new folder with --out.")

    def _recipe_is_unedited(self) -> bool:
        """Whether it is, to the letter, what a run writes."""
        try:
            tables = read_toml(self.recipe)
            stored_recipe(tables, "")
        except UserError:
            return False
        return tomli_w.dumps(tables).encode() == self.recipe.read_bytes()

    def start(self, recipe: ResolvedRecipe, classes: list[str], metrics_lines: int) -> None:
        """Readies the folder for steps, dropping the lines written after the checkpoint that they start from."""
        lines = self.metrics.read_bytes().splitlines(keepends=True) if self.metrics.exists() else []
        with replacing(self.metrics) as file:
            file.writelines(lines[:metrics_lines])
        if not self.recipe.exists() or self._recipe_is_unedited():
            with replacing(self.recipe) as file:
                tomli_w.dump(recipe.tables(), file)
        if not self.diagnostics.exists():
            self.write_diagnostics({"classes": classes})
        if recipe.train.tensorboard:
            self._events = Events(self.path / "tensorboard", self.read_metrics())

    def read_recipe(self) -> ResolvedRecipe:
        return stored_recipe(read_toml(self.recipe), str(self.recipe))

    def append_metrics(self, record: Record) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
            file.flush()
            os.fsync(file.fileno())  # a checkpoint counts on the lines before it, even after a power cut
        if self._events:
            self._events.add(record)

    def amend_metrics(self, values: Record) -> None:
        """Sets them in the last line, or in a first one."""
        *earlier, last = self.read_metrics() or [{}]
        with replacing(self.metrics) as file:
            file.writelines(f"{json.dumps(record)}\n".encode() for record in (*earlier, last | values))
        if self._events:
            self._events.close()
            self._events = Events(self.path / "tensorboard", self.read_metrics())

    def write_diagnostics(self, arrays: dict[str, Any]) -> None:
        with replacing(self.diagnostics) as file:
            np.savez_compressed(file, **arrays)

    def read_diagnostics(self) -> dict[str, np.ndarray]:
        try:
            with np.load(self.diagnostics, allow_pickle=False) as file:
                return dict(file)
        except FileNotFoundError:
            return {}
        except (ValueError, EOFError, BadZipFile, zlib.error) as error:
            raise _damaged(self.diagnostics, error) from None

    def read_metrics(self) -> list[Record]:
        if not self.metrics.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no {self.metrics.name}. Name the --out of a run.")
        # A run in progress may be midway through its last line.
        return [_parse(line, self.metrics) for line in self.metrics.read_bytes().split(b"\n")[:-1]]

    def write_summary(self, summary: Record) -> None:
        with replacing(self.summary) as file:
            file.write(json.dumps(summary, indent=2).encode() + b"\n")

    def read_summary(self) -> Record | None:
        """None until the run has finished."""
        return _parse(self.summary.read_bytes(), self.summary) if self.summary.is_file() else None


def best_test_error(records: list[Record]) -> float | None:
    """USB's way of reporting. It chooses no checkpoint."""
    return min((record["test_error"] for record in records if "test_error" in record), default=None)


def newest_run() -> RunFolder:
    logs = list(RUNS.rglob("metrics.jsonl"))
    if not logs:
        raise UserError(f"There is no run under {RUNS}/. Name a run folder, or start one with `maskmatch train`.")
    return RunFolder(max(logs, key=lambda log: log.stat().st_mtime).parent)


def _parse(data: bytes, path: Path) -> Record:
    try:
        return json.loads(data)
    except ValueError as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> UserError:
    return UserError(f"{path} is damaged ({error}). Restore it from a copy.")
