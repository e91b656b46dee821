"""Reading many items at once: decoded, shrunk and in order, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from maskmatch_cli.data.decode import decode
from maskmatch_cli.data.items import Item, Unreadable, held_item
from maskmatch_cli.data.resize import channels_first, resize, shrink
from maskmatch_cli.devices import ranks
from maskmatch_cli.devices.threads import in_parallel
from maskmatch_cli.errors import first_line

HASH_SIDE = 8

_ITEMS_A_RANK, _BYTES_A_RANK = 256, 2**27  # in one turn
_SIDE_FOR_HASH = 64


class Decoding(NamedTuple):
    """All that decides an image's stored pixels, apart from the image."""

    size: int
    interpolation: str
    nodata: float | None
    keep_aspect: bool = False  # `size` is then that of the short side

    def key(self) -> str:
        return f"{tuple(self) if self.keep_aspect else self[:3]}"


class Decoded(NamedTuple):
    pixels: np.ndarray  # [H, W, C]; shrunk to the decoding's size, never enlarged
    content: int  # hash of the file
    digest: int  # hash of `pixels`: equal for one picture saved in two ways
    hash: np.ndarray | None  # perceptual: grey levels [HASH_SIDE ** 2]. Only ordinary 8-bit pictures have one


def read_item[T](
    item: Item, decoding: Decoding, known: Callable[[int], T | None] = lambda content: None
) -> Decoded | Unreadable | T:
    """`known` may supply the result for a file's hash, which spares a moved file its decoding."""
    try:
        data = item.read()
        content = xxh3_64_intdigest(data) if isinstance(data, bytes) else _hash_pixels(data)
        if (found := known(content)) is not None:
            return found
        pixels, nodata = decode(data, decoding.size) if isinstance(data, bytes) else (np.atleast_3d(data), None)
        whole = _mark_missing(pixels, nodata if decoding.nodata is None else decoding.nodata)
        pixels = np.ascontiguousarray(shrink(whole, decoding.size, decoding.interpolation, decoding.keep_aspect))
        if decoding.size >= _SIDE_FOR_HASH:
            whole = pixels
        elif isinstance(data, bytes) and data.startswith(b"\xff\xd8"):  # a JPEG was decoded too small to hash
            whole = decode(data, 2 * _SIDE_FOR_HASH)[0]
    except Unreadable as error:
        return error.with_traceback(None)
    except Exception as error:  # every decoder has its own ways to fail on a damaged file
        return Unreadable(first_line(error))
    return Decoded(pixels, content, digest_of(pixels), _perceptual_hash(whole))


def read_on_all_ranks(items: Iterable[Item], decoding: Decoding) -> Iterator[Decoded | Unreadable]:
    """The leader reads the files, and every rank decodes some."""

    def tasks() -> Iterator[list[Item]]:
        task, size = [], 0
        for item in items:
            try:
                content = item.read()
            except Exception as error:  # as in `read_item`
                task.append(held_item(item.name, Unreadable(first_line(error))))
                continue
            task.append(held_item(item.name, content))
            size += len(content) if isinstance(content, bytes) else content.nbytes
            if len(task) >= _ITEMS_A_RANK or size >= _BYTES_A_RANK:
                yield task
                task, size = [], 0
        yield task

    return (result for part in ranks.shared(_reader, (decoding,), tasks()) for result in part)


def _reader(decoding: Decoding) -> Callable[[list[Item]], list[Decoded | Unreadable]]:
    return lambda items: list(in_parallel(lambda item: read_item(item, decoding), items))


def digest_of(pixels: np.ndarray) -> int:
    return _hash_pixels(pixels.repeat(3, 2) if pixels.shape[2] == 1 else pixels)


def _perceptual_hash(pixels: np.ndarray) -> np.ndarray | None:
    if pixels.dtype != np.uint8 or pixels.shape[2] not in (1, 3):
        return None
    small = resize(channels_first(pixels.reshape(1, *pixels.shape)), HASH_SIDE, HASH_SIDE, "bilinear").numpy()
    weights = [1.0] if pixels.shape[2] == 1 else [0.299, 0.587, 0.114]
    return np.dot(weights, small.reshape(len(weights), -1)).round().astype(np.uint8)


def _mark_missing(pixels: np.ndarray, nodata: float | None) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype == np.uint16 and nodata is None:
        return pixels
    with np.errstate(over="ignore"):
        values = pixels.astype(np.float32)
        missing = ~np.isfinite(values) if nodata is None else ~np.isfinite(values) | (values == np.float32(nodata))
    values[missing] = np.nan
    return values


def _hash_pixels(pixels: np.ndarray) -> int:
    state = xxh3_64(f"{pixels.shape}{pixels.dtype.str}".encode())
    state.update(np.ascontiguousarray(pixels).data)
    return state.intdigest()
