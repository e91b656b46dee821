"""The ways a command can end badly, each with its exit code."""

from collections.abc import Iterable
from difflib import get_close_matches


class Failure(Exception):
    """An ending that is told as one message, without a traceback."""

    exit_code = 1


class UserError(Failure):
    """The input is at fault. The message names the file or key, the cause and the fix."""

    exit_code = 2


class RunFailed(Failure):
    """The input was valid and the work still could not be finished."""


class Stopped(BaseException):
    """A signal ended the run. Like KeyboardInterrupt, it passes through code that catches errors."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(f"{message} The same command resumes.")
        self.exit_code = 128 + signal_number


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to `word`, or else lists them."""
    choices = list(choices)
    nearest = get_close_matches(word, choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


def listing(lines: Iterable[str], limit: int | None = None) -> str:
    """Indented lines to end a message with, cut after `limit`."""
    lines = list(lines)
    if limit is not None and len(lines) > limit:
        lines = [*lines[:limit], f"and {len(lines) - limit:,} more"]
    return "".join(f"\n  {line}" for line in lines)


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """torch raises a RuntimeError, whose words differ by device."""
    words = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    return isinstance(error, MemoryError) or any(one in str(error) for one in words)
