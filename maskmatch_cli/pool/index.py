"""All that label inference and picking need of a pool's images. None of it depends on the labels."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor
from xxhash import xxh3_64_hexdigest

from maskmatch_cli.cache import Arrays, cache_key, cached_arrays
from maskmatch_cli.console import progress
from maskmatch_cli.pool.graph import Graph, build_graph
from maskmatch_cli.pool.reduction import Reader, Weighting, principal_components

# A ViT has three descriptors at each depth: its patch tokens' mean and deviation, and its first token.
SPACES: dict[str, Weighting] = {
    "final": lambda count: (torch.arange(count) == count - 1).float(),
    "all": torch.ones,
    "early": lambda count: (torch.arange(count) < 0.4 * count).float(),
    "texture": lambda count: (torch.arange(count) % 3 == min(count - 1, 1)).float(),
}
_MAIN = ("final", "all")
_NARROW, _WIDE, _WIDE_UP_TO = 384, 1024, 100_000
_SMOOTHING, _SMOOTHING_STEPS = 0.8, 10


@dataclass
class Space:
    """The pool under one weighting of its descriptors."""

    coordinates: Tensor  # float16 [n, W], from PCA
    singular: Tensor  # [W]
    graph: Graph
    smoothed: Tensor  # float16 [n, W]: `vectors`, averaged over the graph

    def vectors(self, whitening: float = 0.25) -> Tensor:
        """Unit vectors [n, W]. Whitening, from 0 to 1, keeps large axes such as brightness from deciding everything."""
        return _whitened(self.coordinates, self.singular, whitening)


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
        cls, read: Reader, count: int, key: str | None = None, widest: int = _WIDE, main_only: bool = False
    ) -> Self:
        """`key` identifies the images and the encoders. With one, each space is kept in the cache.

        `widest` limits the axes of a space, which trades a little accuracy for speed.
        """
        # More images can tell more axes from noise. In the largest pools, memory matters more.
        width = min(max(count // 16, _NARROW), widest, _WIDE if count <= _WIDE_UP_TO else _NARROW, max(count // 3, 2))
        # An encoder with a single descriptor has a single space.
        names = (
            list(_MAIN if main_only else SPACES) if any(part.shape[1] > 1 for part in read(np.arange(1))) else ["all"]
        )

        def arrays(name: str) -> Arrays:
            compute = partial(_compute, read, count, name, width)
            return cached_arrays("indexes", cache_key(key, name, width, _code_hash()), compute) if key else compute()

        spaces: dict[str, Space] = {}
        with progress("Indexing images", len(names)) as advance:
            for name in names:
                advance(len(spaces))
                spaces[name] = _space(arrays(name))
        return cls(spaces)


def _compute(read: Reader, count: int, name: str, width: int) -> Arrays:
    coordinates, singular = principal_components(read, count, SPACES[name], width)
    graph = build_graph(_whitened(coordinates, singular, 0.5))
    smoothed = graph.smooth(_whitened(coordinates, singular, 0.25).numpy(), _SMOOTHING, _SMOOTHING_STEPS)
    return {
        "coordinates": coordinates.half().numpy(),
        "singular": singular.numpy(),
        "smoothed": F.normalize(torch.from_numpy(smoothed), dim=1).half().numpy(),
        "weights": graph.walk.data,
        "neighbours": graph.walk.indices,
        "starts": graph.walk.indptr,
        "degree": graph.degree,
    }


def _space(arrays: Arrays) -> Space:
    coordinates, singular, smoothed = (torch.from_numpy(arrays[key]) for key in ("coordinates", "singular", "smoothed"))
    walk = sparse.csr_array((arrays["weights"], arrays["neighbours"], arrays["starts"]), shape=(len(smoothed),) * 2)
    return Space(coordinates, singular, Graph(walk, arrays["degree"]), smoothed)


def _whitened(coordinates: Tensor, singular: Tensor, whitening: float) -> Tensor:
    return F.normalize(coordinates / singular**whitening, dim=1)


def _code_hash() -> str:
    """Makes a cached index stale when the code that builds it changes."""
    files = (Path(__file__).with_name(f"{module}.py") for module in ("index", "graph", "reduction"))
    return xxh3_64_hexdigest(b"".join(file.read_bytes() for file in files))
