"""The cache of decoded images: for each source and size, a memory-mapped file of pixels and an index of records.

Both files only grow, so new images cost only their own decoding and a stopped ingest goes on. Every image keeps its
own shape, so none is enlarged. Each record has a checksum, and so has each image's pixels.
"""

import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from maskmatch_cli.cache import SOURCE_NOTE, cache_folder, cache_key, cache_lock
from maskmatch_cli.console import counted, notice, progress
from maskmatch_cli.data.items import Items, Unreadable
from maskmatch_cli.data.reading import (
    HASH_SIDE,
    Decoded,
    Decoding,
    digest_of,
    read_item,
    read_on_all_ranks,
)
from maskmatch_cli.devices import ranks
from maskmatch_cli.devices.threads import in_parallel
from maskmatch_cli.errors import UserError

_VERSION = 2  # part of every store's name; raise it when decoding or the records change
_RECORD = np.dtype(
    [
        ("stamp", "u8"),
        ("content", "u8"),
        ("digest", "u8"),
        ("offset", "i8"),
        ("shape", "i4", 3),
        ("type", "S1"),
        ("hashed", "?"),
        ("padding", "V2"),
        ("hash", "u1", HASH_SIDE**2),
        ("checksum", "u8"),
    ]
)
_WORDS = _RECORD.itemsize // 8
_FACTORS = np.array([xxh3_64_intdigest(bytes([word])) | 1 for word in range(_WORDS - 1)], np.uint64)
_SAMPLED_FOR_SIZE = 16
_SECONDS_BETWEEN_SAVES = 30


class Store:
    def __init__(
        self, path: Path, items: Items, decoding: Decoding, index: np.ndarray, unreadable: dict[int, str]
    ) -> None:
        self.index = index  # one `_RECORD` an item; an unreadable item has shape 0
        self.unreadable = unreadable
        self.data = np.memmap(path, np.uint8, "r") if index["shape"].any() else np.zeros(1, np.uint8)
        self._path, self._items, self._decoding = path, items, decoding
        self._checked = np.zeros(len(index), bool)
        self.source_key = path.parent.name

    @property
    def nbytes(self) -> int:
        return int(_sizes(self.index).sum())

    def pixels(self, row: int) -> np.ndarray:
        """[H, W, C]"""
        self.check(np.array([row]))
        return _pixels(self.data, self.index[row])

    def check(self, rows: np.ndarray) -> None:
        """Decodes those of `rows` again whose pixels are damaged. Each is checked once, when it is first used."""
        for row in np.unique(rows[~self._checked[rows]]).tolist():
            record = self.index[row]
            if digest_of(_pixels(self.data, record)) != record["digest"]:
                decoded = read_item(self._items[row], self._decoding)
                if isinstance(decoded, Unreadable) or decoded.digest != record["digest"]:
                    raise UserError(f"{self._items.names[row]} changed while it was in use. Run the command again.")
                with self._path.open("r+b") as file:
                    file.seek(record["offset"])
                    file.write(decoded.pixels.data)
            self._checked[row] = True


def open_store(source: str, items: Items, decoding: Decoding, quiet: bool = False) -> Store:
    """The store with one row for each of `items`, decoding only those that the cache lacks."""
    folder = cache_folder("images", cache_key(source))
    path = folder / f"{cache_key(_VERSION, decoding.key())}.pixels"
    stamps = np.fromiter((xxh3_64_intdigest(item.stamp.encode(errors="replace")) for item in items), np.uint64)
    with cache_lock(folder / "lock", "decoding the same images"):
        (folder / SOURCE_NOTE).write_bytes(os.fsencode(source))
        records = _read_records(path)
        known = _Lookup(records, "stamp").find(stamps)
        index = np.append(records, np.zeros(1, _RECORD))[known]
        unreadable: dict[int, str] = {}
        if len(todo := np.flatnonzero(known < 0)):  # failures are among them, as a disk may have recovered
            unreadable, decoded = _fill(path, items, stamps, decoding, records, index, todo)
            if decoded and not quiet:
                reused = len(items) - len(unreadable) - decoded
                cached = f"; {reused:,} were in the cache" if reused else ""
                notice(f"Decoded {counted(decoded, 'image')} for {decoding.size} px{cached}.")
        return Store(path, items, decoding, index, unreadable)


class _Lookup:
    def __init__(self, records: np.ndarray, column: str) -> None:
        self._order = np.append(np.argsort(records[column]), -1)
        self._sorted = np.append(records[column][self._order[:-1]], np.uint64(0))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The record of each key, or -1."""
        at = np.searchsorted(self._sorted[:-1], keys)
        return np.where(self._sorted[at] == keys, self._order[at], -1)


def _pixels(data: np.ndarray, record: np.void) -> np.ndarray:
    return np.ndarray(tuple(record["shape"]), record["type"].decode(), data.data, int(record["offset"]))


def _sizes(records: np.ndarray) -> np.ndarray:
    """In bytes."""
    kinds, kind_of = np.unique(records["type"], return_inverse=True)
    widths = np.array([np.dtype(kind.decode() or "B").itemsize for kind in kinds], int)
    return records["shape"].prod(1, dtype=np.int64) * widths[kind_of]


def _checksums(records: np.ndarray) -> np.ndarray:
    """Odd factors make every change of one word show, and the added 1 a record of zeros."""
    return records.view(np.uint64).reshape(-1, _WORDS)[:, :-1] @ _FACTORS + np.uint64(1)


def _read_records(path: Path) -> np.ndarray:
    """The intact ones. If the pixels are cut short or gone, the store starts again."""
    index_path = path.with_suffix(".index")
    records = np.empty(0, _RECORD)
    if index_path.exists() and path.exists():
        records = np.fromfile(index_path, _RECORD, index_path.stat().st_size // _RECORD.itemsize)
        records = records[records["checksum"] == _checksums(records)]
    if len(records) and (records["offset"] + _sizes(records)).max() <= path.stat().st_size:
        return records
    index_path.unlink(missing_ok=True)
    path.unlink(missing_ok=True)
    return records[:0]


def _fill(
    path: Path,
    items: Items,
    stamps: np.ndarray,
    decoding: Decoding,
    records: np.ndarray,
    index: np.ndarray,
    todo: np.ndarray,
) -> tuple[dict[int, str], int]:
    """Fills the rows `todo` of `index`. Returns why some are unreadable, and how many were decoded."""
    by_content = _Lookup(records, "content")

    def fetch(row: int) -> Decoded | Unreadable | np.void:
        """A file that was only moved or touched gets its earlier record."""
        return read_item(items[row], decoding, lambda content: earlier(content) if len(records) else None)

    def earlier(content: int) -> np.void | None:
        return records[at] if (at := by_content.find(np.uint64(content))) >= 0 else None  # type: ignore[arg-type]

    early = {row: fetch(row) for row in todo[:: math.ceil(len(todo) / _SAMPLED_FOR_SIZE)].tolist()}
    sizes = [result.pixels.nbytes for result in early.values() if isinstance(result, Decoded)]
    _check_space(path.parent, len(todo) * sum(sizes) / len(early))

    unreadable, decoded = {}, 0
    with closing(_Writer(path, index)) as writer, progress("Decoding images", len(todo)) as advance:
        results: Iterator[Decoded | Unreadable | np.void]
        if ranks.can_share():
            results = read_on_all_ranks((items[row] for row in todo.tolist()), decoding)
        else:
            results = in_parallel(lambda row: early[row] if row in early else fetch(row), todo.tolist())
        for done, (row, result) in enumerate(zip(todo.tolist(), results, strict=True), 1):
            if isinstance(result, Unreadable):
                unreadable[row] = str(result)
            else:
                writer.add(row, stamps[row], result)
                decoded += isinstance(result, Decoded)
            advance(done)
    return unreadable, decoded


class _Writer:
    """Writes pixels before their records. Neither waits for the disk, as the checksums find what a power cut lost."""

    def __init__(self, path: Path, index: np.ndarray) -> None:
        self._index, self._index_path, self._file = index, path.with_suffix(".index"), path.open("ab")
        self._end, self._waiting, self._saved_at = self._file.tell(), list[int](), time.monotonic()

    def add(self, row: int, stamp: int, result: Decoded | np.void) -> None:
        if isinstance(result, Decoded):
            pixels, content, digest, perceptual = result
            start = self._end + self._file.write(bytes(-self._end % pixels.itemsize))
            self._end = start + self._file.write(pixels.data)
            hashed = (False, b"", 0) if perceptual is None else (True, b"", perceptual)
            self._index[row] = (stamp, content, digest, start, pixels.shape, pixels.dtype.char, *hashed, 0)
        else:
            self._index[row] = result
            self._index["stamp"][row] = stamp
        self._waiting.append(row)
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._save()

    def close(self) -> None:
        with self._file:
            if self._waiting:
                self._save()

    def _save(self) -> None:
        self._file.flush()
        records = self._index[self._waiting]
        records["checksum"] = _checksums(records)
        with self._index_path.open("ab") as file:
            file.truncate(file.tell() - file.tell() % _RECORD.itemsize)  # a kill may have cut the last record short
            file.write(records.tobytes())
        self._waiting, self._saved_at = [], time.monotonic()


def _check_space(folder: Path, needed: float) -> None:
    free = shutil.disk_usage(folder).free
    if needed * 1.1 > free:
        raise UserError(
            f"The decoded images need about {needed / 2**30:.1f} GiB, and {folder} has {free / 2**30:.1f} GiB free. "
            "Free some space with `maskmatch cache prune`, point MASKMATCH_CACHE at a larger disk, or lower "
            "model.image_size."
        )
