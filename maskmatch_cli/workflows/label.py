"""Serve the labelling page until the user ends it."""

import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

from maskmatch_cli.console import notice, show
from maskmatch_cli.errors import Stopped
from maskmatch_cli.labeling.job import plan_job
from maskmatch_cli.labeling.server import serving
from maskmatch_cli.labeling.session import Session


def label(target: str, out: Path | None, assignments: list[str], port: int, open_browser: bool) -> None:
    session = Session(plan_job(target, out, assignments))
    try:
        with suppress(Stopped), serving(session, port) as addresses:
            show(addresses.page)
            notice(f"Open that address to label. Labels are saved to {session.job.out} as you go. Ctrl+C ends.")
            if open_browser:  # some browsers return only when they are closed
                threading.Thread(target=webbrowser.open, args=[addresses.once], daemon=True).start()
            session.load().keep_learning()
    finally:
        session.training.stop(wait=True)
