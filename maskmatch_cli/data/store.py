"""The cache of decoded images: one memory-mapped file for each source and size, and its index.

Every image keeps its own shape, so none is enlarged. A store is never edited: when the source changes,
a new one is written from the old one's rows plus what is new, and the old one is removed.
"""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from maskmatch_cli.console import notice, progress
from maskmatch_cli.data.items import Item, Unreadable
from maskmatch_cli.data.reading import Decoded, Decoding, in_parallel, read_item
from maskmatch_cli.errors import UserError
from maskmatch_cli.files import cache_folder, replacing

_LAYOUT = "1"  # part of every store's name; raise it when decoding changes
_ROW = np.dtype(
    [
        ("stamp", "u8"),
        ("content", "u8"),
        ("digest", "u8"),
        ("offset", "i8"),
        ("shape", "i4", 3),
        ("type", "S1"),
    ]
)
_SAMPLED_FOR_SIZE = 16


@dataclass
class Store:
    index: np.ndarray  # one `_ROW` an item; an unreadable item has shape 0
    data: np.ndarray  # bytes
    unreadable: dict[int, str]

    def pixels(self, row: int) -> np.ndarray:
        """[H, W, C]"""
        _, _, _, offset, shape, kind = self.index[row].item()
        return np.ndarray(tuple(shape), kind.decode(), self.data.data, offset)

    def decoded(self, row: int) -> Decoded:
        return Decoded(self.pixels(row), int(self.index["content"][row]), int(self.index["digest"][row]))


def open_store(source: str, items: Sequence[Item], decoding: Decoding) -> Store:
    """The store with one row for each of `items`, decoding only those that the cache lacks."""
    folder = cache_folder("images", _name(source))
    stamps = np.fromiter((xxh3_64_intdigest(item.stamp.encode(errors="replace")) for item in items), np.uint64)
    variant, state = _name(f"{_LAYOUT}{tuple(decoding)}"), xxh3_64_hexdigest(stamps.data)
    path = folder / f"{variant}-{state}.npy"
    with FileLock(folder / "lock"):
        old_paths = [path] if path.exists() else list(folder.glob(f"{variant}-*.npy"))
        old = _load(old_paths[0]) if old_paths else None
        if old is not None and old_paths[0] == path:
            # A failure is never trusted from the cache: the disk or the network may have recovered.
            failed = np.flatnonzero(old.index["shape"][:, 0] == 0).tolist()
            retried = dict(zip(failed, in_parallel(lambda row: read_item(items[row], decoding), failed), strict=True))
            if all(isinstance(result, Unreadable) for result in retried.values()):
                return Store(old.index, old.data, {row: str(error) for row, error in retried.items()})
        store = _write(path, items, stamps, decoding, old)
        del old
        for stale in folder.iterdir():
            if stale.name != "lock" and state not in stale.name:
                with suppress(OSError):  # Windows refuses while another run has it mapped
                    stale.unlink()
        return store


def _name(text: str) -> str:
    return xxh3_64_hexdigest(text.encode(errors="backslashreplace"))


def _load(path: Path) -> Store | None:
    """None if the files are damaged, as when a cache cleaner took one of the two."""
    try:
        index = np.load(path)
        store = Store(index, np.memmap(path.with_suffix(".pixels"), np.uint8, "r"), {})
        store.pixels(int(np.flatnonzero(index["shape"][:, 0])[-1]))
    except (OSError, ValueError, TypeError, EOFError, IndexError):
        return None
    return store


def _write(path: Path, items: Sequence[Item], stamps: np.ndarray, decoding: Decoding, old: Store | None) -> Store:
    kept = old.index if old else np.empty(0, _ROW)
    usable = np.flatnonzero(kept["shape"][:, 0]).tolist()
    by_stamp = dict(zip(kept["stamp"][usable].tolist(), usable, strict=True))
    by_content = dict(zip(kept["content"][usable].tolist(), usable, strict=True))

    def known(content: int) -> Decoded | None:
        return old.decoded(by_content[content]) if old and content in by_content else None

    def fetch(row: int) -> Decoded | Unreadable:
        if old and (found := by_stamp.get(int(stamps[row]))) is not None:
            return old.decoded(found)
        return read_item(items[row], decoding, known)

    sampled = dict.fromkeys(np.linspace(0, len(items) - 1, _SAMPLED_FOR_SIZE, dtype=int).tolist())
    early = dict(zip(sampled, map(fetch, sampled), strict=True))
    sizes = [result.pixels.nbytes for result in early.values() if isinstance(result, Decoded)]
    _check_space(path.parent, len(items) * sum(sizes) / max(len(sizes), 1))

    index, unreadable, offset, decoded = np.zeros(len(items), _ROW), {}, 0, 0
    path.unlink(missing_ok=True)
    with replacing(path.with_suffix(".pixels")) as file, progress("Decoding images", len(items)) as advance:
        for row, result in enumerate(in_parallel(lambda row: early.get(row) or fetch(row), range(len(items)))):
            if isinstance(result, Unreadable):
                unreadable[row] = str(result)
                continue
            pixels, content, digest = result
            offset += file.write(bytes(-offset % pixels.itemsize))
            index[row] = (stamps[row], content, digest, offset, pixels.shape, pixels.dtype.char)
            offset += file.write(pixels.data)
            decoded += content not in by_content
            advance(row + 1)
        file.write(b"\0")  # an empty file cannot be mapped
    with replacing(path) as file:
        np.save(file, index)
    reused = len(items) - len(unreadable) - decoded
    notice(f"Decoded {decoded:,} images" + (f"; {reused:,} were in the cache." if reused else "."))
    return Store(index, np.memmap(path.with_suffix(".pixels"), np.uint8, "r"), unreadable)


def _check_space(folder: Path, needed: float) -> None:
    free = shutil.disk_usage(folder).free
    if needed * 1.1 > free:
        raise UserError(
            f"The decoded images need about {needed / 2**30:.1f} GiB, and {folder} has {free / 2**30:.1f} GiB free. "
            "Free some space, point MASKMATCH_CACHE at a larger disk, or lower model.image_size."
        )
