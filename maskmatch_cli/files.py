"""Replacing a file without ever leaving it half written."""

import errno
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_WAITS = (0, 0.05, 0.2, 0.75, 2, 4)


def is_full_disk(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: Path, keep_hard_links: bool = False) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only once it is whole and on disk.

    A symbolic link at `path` stays, and so do the file's permissions and owner. Keeping its hard links means
    copying over it, which a kill could interrupt.
    """
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    old = path.stat() if path.exists() else None
    partial = path.with_name(f".{path.name}.partial")
    keep = False
    try:
        with partial.open("wb") as file:
            if old:
                shutil.copymode(path, partial)
                with suppress(OSError, AttributeError):  # only root may give a file away, and Windows has no chown
                    os.chown(partial, old.st_uid, old.st_gid)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old and old.st_nlink > 1 and keep_hard_links:
            shutil.copyfile(partial, path)
        elif keep := not _replace(partial, path):
            cause = f"It cannot be replaced, and may be open in another program. Its new content is in {partial.name}"
            raise PermissionError(errno.EACCES, cause, str(path))
    finally:
        if not keep:
            partial.unlink(missing_ok=True)


def _replace(source: Path, target: Path) -> bool:
    """Windows refuses while the target is open, which a virus scanner or a backup keeps it for a moment."""
    for seconds in _WAITS:
        time.sleep(seconds)
        with suppress(PermissionError):
            return bool(source.replace(target))
    return False
