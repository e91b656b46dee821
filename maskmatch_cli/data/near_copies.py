"""Copies of an image, also resized or recompressed ones. No model is involved, so splits never depend on one.

A perceptual hash, taken while decoding, proposes pairs. Their pixels then decide, strictly enough that two parts
from one production line stay two images.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from xxhash import xxh3_64_hexdigest

from maskmatch_cli.cache import cache_key, cached_arrays
from maskmatch_cli.data.items import Items
from maskmatch_cli.data.reading import HASH_SIDE, Decoding
from maskmatch_cli.data.resize import channels_first, resize
from maskmatch_cli.data.store import open_store
from maskmatch_cli.devices.threads import in_parallel

_VERSION = 1  # part of the cache key; raise it when a rule below changes
_HASH_DISTANCE = 3.5  # the most grey levels by which copies' hashes differ, as a root mean square
_SEARCHED_FREQUENCIES, _CANDIDATES = 4, 4
_DECODING = Decoding(256, "bilinear", None)
_LARGEST_SIDE, _SMALL_SIDE, _SMALLEST_SIDE = 128, 32, 6
_MOST_RESIDUAL = 0.6  # the difference of two copies' fine detail, as a share of that detail
# One pixel may differ by this many grey levels, plus multiples of the mean difference and of the contrast around it.
_FLOOR, _NOISE_FACTOR, _EDGE_SHARE = 7.0, 5.0, 0.25
_MOST_COLOUR_SHIFT = 16


def find_copies(source: str, items: Items, index: np.ndarray) -> np.ndarray:
    """For each image, the first row of those that are copies of it: [n]. `index` is the store's, for `items`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    readable = index["shape"][:, 0] > 0
    _, first, inverse = np.unique(index["digest"], return_index=True, return_inverse=True)
    exact = np.where(readable, first[inverse], np.arange(len(index)))
    rows = np.sort(first[index["hashed"][first]])
    key = cache_key(_VERSION, *(xxh3_64_hexdigest(index[name][rows].tobytes()) for name in ("content", "hash")))
    pairs = cached_arrays(
        "copies", key, lambda: {"pairs": _near_pairs(source, items.select(rows), index["hash"][rows])}
    )
    starts, ends = np.concatenate([rows[pairs["pairs"]].T, [np.arange(len(index)), exact]], 1)
    _, component = connected_components(
        coo_array((np.ones(len(starts), bool), (starts, ends)), (len(index),) * 2), directed=False
    )
    return np.unique(component, return_index=True)[1][component]


def _near_pairs(source: str, items: Items, hashes: np.ndarray) -> np.ndarray:
    """[pairs, 2]"""
    pairs = _similar_hashes(hashes)
    if not len(pairs):
        return pairs
    rows, places = np.unique(pairs, return_inverse=True)
    store = open_store(source, items.select(rows), _DECODING, quiet=True)

    def confirm(pair: np.ndarray) -> bool:
        return not store.unreadable.keys() & set(pair.tolist()) and same_picture(*map(store.pixels, pair))

    return pairs[np.fromiter(in_parallel(confirm, places.reshape(-1, 2)), bool)]


def _similar_hashes(hashes: np.ndarray) -> np.ndarray:
    """Each image with its few nearest, searched for among the lowest frequencies: [pairs, 2]."""
    from scipy.fft import dctn
    from scipy.spatial import KDTree

    if len(hashes) < 2:
        return np.empty((0, 2), int)
    grids = hashes.reshape(-1, HASH_SIDE, HASH_SIDE).astype(np.float32)
    low = dctn(grids, axes=(1, 2), norm="ortho", overwrite_x=True)[:, :_SEARCHED_FREQUENCIES, :_SEARCHED_FREQUENCIES]
    low, radius = low.reshape(len(hashes), -1), _HASH_DISTANCE * HASH_SIDE
    # Nearly all copies lie within half the radius, which is all that this approximate search is sure to cover.
    _, nearest = KDTree(low).query(low, _CANDIDATES + 1, eps=1, distance_upper_bound=radius, workers=-1)
    own, column = np.nonzero((nearest < len(hashes)) & (nearest != np.arange(len(hashes))[:, None]))
    pairs = np.unique(np.sort(np.stack([own, nearest[own, column]], 1)), axis=0)
    return pairs[np.linalg.norm(hashes[pairs[:, 0]].astype(np.int16) - hashes[pairs[:, 1]], axis=1) <= radius]


def same_picture(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two uint8 images [H, W, C] differ by no more than resizing and compression explain."""
    # At half the smaller one's size, most of its compression noise averages out.
    size = [min(min(sides) // 2, _LARGEST_SIDE) for sides in zip(first.shape[:2], second.shape[:2], strict=True)]
    if min(size) < _SMALLEST_SIDE:
        return False
    colour = torch.cat([_resized(pixels, size) for pixels in (first, second)])  # [2, 3, H, W]
    grey = (colour * torch.tensor([0.299, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True)
    detail = grey - F.avg_pool2d(grey, 5, 1, 2, count_include_pad=False)
    residual = (detail[0] - detail[1]).norm() / detail.flatten(1).norm(dim=1).mean()
    most = _MOST_RESIDUAL * min(min(size) / _SMALL_SIDE, 1)  # small pictures of different things are often alike
    if not residual <= most:  # NaN for two blank images
        return False
    # Compression errs everywhere, and most at edges. A scratch or a missing screw differs in one place.
    difference = (grey[0] - grey[1]).abs()
    contrast = (F.max_pool2d(grey, 3, 1, 1) + F.max_pool2d(-grey, 3, 1, 1)).amin(0)
    allowed = _FLOOR * (1 - residual / most) + _NOISE_FACTOR * difference.mean() + _EDGE_SHARE * contrast
    if (difference > allowed)[:, 1:-1, 1:-1].any():  # a JPEG that is decoded small has padding in its last row
        return False
    return bool(F.avg_pool2d(colour[0] - colour[1], min(size) // 4).abs().max() <= _MOST_COLOUR_SHIFT)


def _resized(pixels: np.ndarray, size: list[int]) -> Tensor:
    return resize(channels_first(pixels[:, :, :3])[None].float(), size[0], size[1], "bilinear").expand(-1, 3, -1, -1)
