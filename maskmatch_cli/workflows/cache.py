"""What the cache holds, and removing it. Only the folders that this program makes there are touched."""

import os
import re
import shutil
import time
from pathlib import Path

from filelock import FileLock, Timeout

from maskmatch_cli.cache import SOURCE_NOTE, cache_root

KINDS = {
    "images": "Decoded images",
    "embeddings": "Embeddings",
    "indexes": "Neighbour graphs",
    "texts": "Vectors of class names",
    "copies": "Lists of copies",
    "downloads": "Downloads",
    "unpacked": "Unpacked archives",
    "outputs": "Checksums of written files",
    "spreads": "Left by earlier releases",
}
_OURS = re.compile(r"[0-9a-f]{16}|[0-9a-f]{32}-")  # MASKMATCH_CACHE may name a folder with other things in it


def sizes() -> dict[str, int]:
    """In bytes, by kind."""
    return {kind: sum(map(_size, _entries(kind))) for kind in KINDS}


def prune(days: float) -> int:
    """Removes what has not been used for `days`, and what can no longer be used. Returns the bytes freed."""
    oldest = time.time() - days * 86400

    def is_stale(kind: str, entry: Path) -> bool:
        last_used = max(entry.stat().st_mtime, entry.parent.stat().st_mtime if kind == "downloads" else 0)
        return kind == "spreads" or last_used < oldest or (kind == "images" and _source_is_gone(entry))

    return sum(
        _remove(entry) for kind in KINDS if kind != "outputs" for entry in _entries(kind) if is_stale(kind, entry)
    )


def clear() -> int:
    """Returns the bytes freed."""
    return sum(_remove(entry) for kind in KINDS for entry in _entries(kind))


def _entries(kind: str) -> list[Path]:
    return [entry for entry in (cache_root() / kind).glob("*") if _OURS.match(entry.name) and not entry.is_symlink()]


def _source_is_gone(entry: Path) -> bool:
    if not (note := entry / SOURCE_NOTE).exists():  # an earlier release's store
        return True
    source = os.fsdecode(note.read_bytes())
    return os.path.isabs(source) and not os.path.exists(source)


def _size(entry: Path) -> int:
    return sum(file.lstat().st_size for file in (entry, *entry.rglob("*")) if file.is_file())


def _remove(entry: Path) -> int:
    """An entry that another command is writing stays."""
    size = _size(entry)
    if entry.is_file():
        entry.unlink()
        return size
    try:
        for path in entry.glob("*lock"):
            with FileLock(path, timeout=0):
                pass
    except Timeout:
        return 0
    shutil.rmtree(entry)
    return size
