"""Where a report may be written."""

from pathlib import Path

from maskmatch_cli.errors import UserError

MARK = "maskmatch report"  # in the metadata of every page and plot


def check_output(option: str, path: Path, suffixes: tuple[str, ...]) -> None:
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{option} {path}: the name should end in {' or '.join(suffixes)}.")
    if path.is_dir() or (path.exists() and path.stat().st_size and MARK.encode() not in path.read_bytes()):
        raise UserError(f"{option}: {path} exists and is not an earlier report. Name a new file.")
