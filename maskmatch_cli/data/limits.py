"""Sizes past which input is refused before it is decoded. docs/data.md states them."""

from pathlib import Path
from zipfile import ZipFile

from maskmatch_cli.data.items import Unreadable
from maskmatch_cli.errors import UserError

MAX_PIXELS = 100_000_000
MAX_VALUES = 4 * MAX_PIXELS  # pixels times bands
MAX_FILE_BYTES = 2**30
MAX_EXPANSION = 100


def check_pixels(pixels: int, bands: int = 1) -> None:
    if pixels > MAX_PIXELS or pixels * bands > MAX_VALUES:
        raise Unreadable(
            f"past the limit of {MAX_PIXELS // 10**6} megapixels or {MAX_VALUES // 10**6} million values; "
            "shrink it or cut it into tiles"
        )


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Unreadable("past the limit of 1 GiB a file")


def check_expansion(path: Path, expanded: int) -> None:
    if expanded > max(MAX_FILE_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise UserError(
            f"{path} expands to {expanded / 2**30:.1f} GiB, past the limit of {MAX_EXPANSION} times its size. "
            "If you trust it, unpack it or save it uncompressed."
        )


def check_archive(path: Path, archive: ZipFile) -> None:
    check_expansion(path, sum(info.file_size for info in archive.infolist()))
