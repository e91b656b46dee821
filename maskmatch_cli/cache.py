"""The cache folder, and files that are computed once, checked when they are read, and rebuilt if damaged."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from xxhash import xxh3_64, xxh3_64_hexdigest

from maskmatch_cli.console import notice
from maskmatch_cli.files import replacing

Arrays = dict[str, np.ndarray]

SOURCE_NOTE = "source"  # a file in each folder of `images`, with the path that the images came from
_SECONDS_OF_SILENT_WAIT = 1


def cache_root() -> Path:
    return Path(os.environ.get("MASKMATCH_CACHE") or user_cache_path("maskmatch", appauthor=False)).expanduser()


def cache_folder(*parts: str) -> Path:
    """Created if need be, and marked as used now, which `maskmatch cache prune` goes by."""
    folder = cache_root().joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        os.utime(folder)
    return folder


@contextmanager
def cache_lock(path: Path, work: str) -> Iterator[None]:
    """Holds the lock file at `path`. After a moment it says that it waits for another command's `work`."""
    lock = FileLock(path)
    try:
        held = lock.acquire(timeout=_SECONDS_OF_SILENT_WAIT)
    except Timeout:
        notice(f"Waiting for another maskmatch command, which is {work}.")
        held = lock.acquire()
    with held:
        yield


def cache_key(*parts: object) -> str:
    return xxh3_64_hexdigest(ascii(parts).encode())


def checksum(path: Path) -> str:
    """Of a file, or of all the files in a folder."""
    state = xxh3_64()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as content:
                while block := content.read(2**22):
                    state.update(block)
    return state.hexdigest()


def record_checksum(path: Path) -> None:
    _checksum_file(path).write_text(checksum(path))


def is_intact(path: Path) -> bool:
    """Whether it is as it was at `record_checksum`."""
    recorded = _checksum_file(path)
    return path.exists() and recorded.exists() and recorded.read_bytes() == checksum(path).encode()


def _checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.xxh3")


def cached_file(kind: str, name: str, write: Callable[[BinaryIO], None]) -> Path:
    """A file that `write` fills, unless an intact one is there already."""
    folder = cache_folder(kind, Path(name).stem)
    with cache_lock(folder / "lock", "working on the same data"):
        if not is_intact(path := folder / name):
            with replacing(path) as file:
                write(file)
            record_checksum(path)
    return path


def cached_arrays(kind: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    path = cached_file(kind, f"{key}.npz", lambda file: np.savez(file, **compute()))  # type: ignore[arg-type]
    with np.load(path) as stored:
        return dict(stored)
