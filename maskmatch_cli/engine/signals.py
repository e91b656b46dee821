"""Signals that ask a run to stop. Imports no torch, so that a command can listen from its start."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from maskmatch_cli.errors import Stopped

_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP", "SIGBREAK")  # each system has some of them


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collects the signals in the yielded list, so that the caller can stop between two steps."""
    received: list[int] = []
    with _handled_by(received.append):
        yield received


@contextmanager
def immediate_signals() -> Iterator[None]:
    """For work that keeps its progress in the cache as it goes, and so can stop anywhere."""

    def stop(number: int) -> None:
        raise Stopped("Stopped.", number)

    with _handled_by(stop):
        yield


@contextmanager
def _handled_by(handler: Callable[[int], None]) -> Iterator[None]:
    numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # started under nohup
        numbers.remove(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    previous = {number: signal.signal(number, lambda number, _: handler(number)) for number in numbers}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)
