"""Notices and progress on stderr: live on a terminal, plain lines elsewhere."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

# Markup is off everywhere, because file and class names pass through these consoles.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)

_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_INTERVAL = os.environ.get("MASKMATCH_PROGRESS_SECONDS", "")
_SECONDS_BETWEEN_LINES = float(_INTERVAL) if re.fullmatch(r"[0-9]*\.?[0-9]+", _INTERVAL) else 10

# Also told of all progress in this thread: the title, how much is done, the total, and the same in words.
progress_listener: ContextVar[Callable[[str, int, int, str], None] | None] = ContextVar("listener", default=None)


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a name cannot steer the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def notice(text: str, style: str | None = None) -> None:
    stderr.print(printable(text), style=style, soft_wrap=True)


def show(text: str) -> None:
    """A line of a command's result."""
    stdout.print(printable(text), soft_wrap=True)


def counted(count: int, noun: str) -> str:
    """As in "1 image" and "1,200 images"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def progress(title: str, total: int, start: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `advance(done, detail="")`. A `total` of 0 means that it is not known."""
    began = last_line = time.monotonic()
    state: tuple[int, str] = (start, "")

    def count() -> str:
        done = state[0]
        if not total or done == start:
            return f"{done:,}"
        left = (time.monotonic() - began) / (done - start) * (total - done)
        return f"{done:,}/{total:,}, {duration(left)} left"

    def render() -> Group:
        row = Table.grid(padding=(0, 1))
        row.add_row(printable(title), ProgressBar(total or None, state[0], width=30), count())
        return Group(row, state[1])

    def advance(done: int, detail: str = "") -> None:
        nonlocal state, last_line
        state = (done, detail)
        if listener := progress_listener.get():
            listener(title, done, total, count())
        if not stderr.is_terminal and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            notice(" | ".join([f"{title} {count()}", *detail.splitlines()]))

    if stderr.is_terminal:
        with Live(console=stderr, get_renderable=render, transient=True, redirect_stdout=False):
            yield advance
    else:
        yield advance
