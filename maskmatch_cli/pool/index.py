"""All that label inference and picking need of a pool's images. None of it depends on the labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from xxhash import xxh3_64_hexdigest

from maskmatch_cli.cache import Arrays, cache_folder, cache_key, cache_root, cached_arrays, is_intact
from maskmatch_cli.console import progress
from maskmatch_cli.pool.reduction import Reader, Weighting
from maskmatch_cli.pool.space import LARGEST_CORE, Space, compute_space, extend_space

# A ViT has three descriptors at each depth: its patch tokens' mean and deviation, and its first token.
SPACES: dict[str, Weighting] = {
    "final": lambda count: (torch.arange(count) == count - 1).float(),
    "all": torch.ones,
    "early": lambda count: (torch.arange(count) < 0.4 * count).float(),
    "texture": lambda count: (torch.arange(count) % 3 == min(count - 1, 1)).float(),
}
_MAIN = ("final", "all")
_NARROW, _WIDE = 384, 1024
_WIDEST_FROM = {0: _WIDE, 100_000: _NARROW, 250_000: 192}  # by the pool's size; in the largest, memory matters most
# A smaller pool is indexed afresh, which takes seconds and makes its results independent of the cache.
_EXTENDED_FROM = 10_000
_LEAST_CORE_SHARE, _EARLIER_POOLS = 0.8, 5


class Identity(NamedTuple):
    """What a pool's index is cached under."""

    encoders: str
    digests: np.ndarray  # of each image's pixels


@dataclass
class PoolIndex:
    spaces: dict[str, Space]

    def __len__(self) -> int:
        return len(self.spaces["all"].smoothed)

    def main_spaces(self) -> dict[str, Space]:
        """The two that slow algorithms use: the final features, which tell objects, and all descriptors alike."""
        return {name: space for name, space in self.spaces.items() if name in _MAIN}

    @classmethod
    def build(
        cls, read: Reader, count: int, identity: Identity | None = None, widest: int = _WIDE, main_only: bool = False
    ) -> Self:
        """With an `identity`, each space is kept in the cache, and a pool that has only gained images extends it.

        `widest` limits the axes of a space, which trades a little accuracy for speed.
        """
        # An encoder with a single descriptor has a single space.
        names = (
            list(_MAIN if main_only else SPACES) if any(part.shape[1] > 1 for part in read(np.arange(1))) else ["all"]
        )
        width, spaces = index_width(count, widest), dict[str, Space]()
        with progress("Indexing images", len(names)) as advance:
            for name in names:
                advance(len(spaces))
                if identity:
                    arrays = _cached_space(read, identity, name, width, cache_key(identity.encoders, name, widest))
                else:
                    arrays = compute_space(read, count, SPACES[name], width)
                spaces[name] = Space.from_arrays(arrays)
        return cls(spaces)


def index_width(count: int, widest: int = _WIDE) -> int:
    """More images can tell more axes from noise."""
    limits = [width for size, width in _WIDEST_FROM.items() if count > size]
    return min(max(count // 16, _NARROW), widest, *limits, max(count // 3, 2))


def _cached_space(read: Reader, identity: Identity, name: str, width: int, kind: str) -> Arrays:
    """The cache also lists the latest pools of each `kind`, among which a large pool looks for one to extend."""
    digests, kind = identity.digests, cache_key(kind, _code_hash())
    key = cache_key(kind, xxh3_64_hexdigest(digests.tobytes()))
    if len(digests) <= _EXTENDED_FROM:
        return cached_arrays("indexes", key, lambda: compute_space(read, len(digests), SPACES[name], width))
    notes = cache_folder("indexes", kind)

    def compute() -> Arrays:
        for note in sorted(notes.iterdir(), key=lambda note: -note.stat().st_mtime)[:_EARLIER_POOLS]:
            if found := _extensible(cache_root() / "indexes" / note.name / f"{note.name}.npz", digests, width):
                return extend_space(*found, read, len(digests), SPACES[name]) | {"digests": digests}
        return compute_space(read, len(digests), SPACES[name], width) | {"digests": digests}

    arrays = cached_arrays("indexes", key, compute)
    (notes / key).touch()
    return arrays


def _extensible(path: Path, digests: np.ndarray, width: int) -> tuple[Arrays, np.ndarray] | None:
    """An earlier space and its images' places among `digests`, if all are there and its core is large enough."""
    if not is_intact(path):
        return None
    with np.load(path) as stored:
        order, earlier = np.argsort(digests), stored["digests"]
        places = order[np.searchsorted(digests, earlier, sorter=order).clip(max=len(order) - 1)]
        contained = (digests[places] == earlier).all() and len(np.unique(places)) == len(places) < len(digests)
        enough = len(stored["core"]) >= min(_LEAST_CORE_SHARE * len(digests), LARGEST_CORE)
        return (dict(stored), places) if contained and enough and len(stored["singular"]) <= width else None


def _code_hash() -> str:
    """Makes a cached index stale when the code that builds it changes."""
    files = (Path(__file__).with_name(f"{module}.py") for module in ("index", "space", "graph", "reduction"))
    return xxh3_64_hexdigest(b"".join(file.read_bytes() for file in files))
