"""Copies of images in a folder for each class. Nothing is ever moved or replaced."""

import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import count
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from maskmatch_cli.cache import cache_key
from maskmatch_cli.data.items import Item
from maskmatch_cli.errors import UserError
from maskmatch_cli.files import replacing

UNKNOWN_FOLDER = "_unknown"
# What some file system forbids or drops, and what would hide a file.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*\ud800-\udfff]|^[. ]|[. ]$')
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|_unknown|_ignore", re.IGNORECASE)
_LONGEST_NAME = 120  # bytes


class Sorter:
    def __init__(self, folder: Path, classes: list[str], sources: Iterable[Path]) -> None:
        """`sources` are the paths that the images will come from."""
        self._folder = Path(os.path.realpath(folder))
        if self._folder.exists() and not self._folder.is_dir():
            raise UserError(f"--sort {folder} is a file. Name a folder.")
        if inside := [source for source in sources if self.holds(source)]:
            raise UserError(f"--sort {folder} holds {inside[0]}, which is to be sorted. Name another folder.")
        self._names = folder_names(classes)
        self._used: set[Path] = set()

    def holds(self, path: str | Path) -> bool:
        """Whether it lies among the copies, which must not be sorted again."""
        return Path(os.path.realpath(path)).is_relative_to(self._folder)

    def copy(self, item: Item, label: str | None) -> None:
        """An earlier run's copy is recognised by its content. Another file of the same name gets a longer one."""
        name, content = PurePosixPath(item.name), item.read()
        suffix = name.suffix if re.fullmatch(r"\.\w{1,8}", name.suffix) else ""
        stem = _safe(name.name.removesuffix(suffix))
        if isinstance(content, np.ndarray):
            content, suffix = _as_file(content)
        first = self._folder / (UNKNOWN_FOLDER if label is None else self._names[label]) / f"{stem}{suffix}"
        for number in count(1):
            path = first if number == 1 else first.with_name(f"{stem}-{cache_key(item.name, number)[:8]}{suffix}")
            if path in self._used:
                continue
            if not os.path.lexists(path):
                with replacing(path) as file:
                    file.write(content)
            elif not (path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content):
                continue
            return self._used.add(path)


def folder_names(classes: list[str]) -> dict[str, str]:
    """A different one for each class, even where the file system ignores case."""
    names = {name: _safe(name) for name in classes}
    taken = Counter(map(_folded, names.values()))
    return {name: f"{safe}-{cache_key(name)[:8]}" if taken[_folded(safe)] > 1 else safe for name, safe in names.items()}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _safe(name: str) -> str:
    shortened = _UNSAFE.sub("_", name).encode()[:_LONGEST_NAME].decode(errors="ignore")
    safe = _UNSAFE.sub("_", shortened) or "_"
    return f"_{safe}" if _RESERVED.fullmatch(safe) else safe


def _as_file(pixels: np.ndarray) -> tuple[bytes, str]:
    """For sources that hold arrays and no files: the content, and its suffix."""
    pixels, content = np.atleast_3d(pixels), io.BytesIO()
    if pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
        Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels).save(content, "PNG")
        return content.getvalue(), ".png"
    np.save(content, pixels)
    return content.getvalue(), ".npy"
