"""The pool under one weighting of its descriptors: coordinates, a neighbour graph, and vectors smoothed over it.

Only a core of the pool forms the graph. Other images are attached to it one by one, so time grows linearly with
the pool, and a pool that has grown needs only its new images attached.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from maskmatch_cli.cache import Arrays
from maskmatch_cli.pool.graph import Graph, build_graph, outer_weights, product
from maskmatch_cli.pool.reduction import Projection, Reader, Weighting, fit_projection

LARGEST_CORE = 50_000
_SMOOTHING, _SMOOTHING_STEPS = 0.8, 10
_ATTACHED_AT_ONCE = 50_000


@dataclass
class Space:
    coordinates: Tensor  # float16 [n, W], from PCA
    singular: Tensor  # [W]
    graph: Graph
    smoothed: Tensor  # float16 [n, W]: `vectors`, averaged over the graph

    def vectors(self, whitening: float = 0.25, positions: np.ndarray | slice = slice(None)) -> Tensor:
        """Unit vectors [n, W]. Whitening, from 0 to 1, keeps large axes such as brightness from deciding everything."""
        return _whitened(self.coordinates[positions], self.singular, whitening)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        coordinates, singular, smoothed = (
            torch.from_numpy(arrays[key]) for key in ("coordinates", "singular", "smoothed")
        )
        core = arrays["core"]
        graph = Graph(_sparse(arrays, "walk", len(core)), arrays["degree"])
        if len(core) < len(coordinates):
            graph.core, graph.outer = core, _sparse(arrays, "outer", len(core))
        return cls(coordinates, singular, graph, smoothed)


def compute_space(read: Reader, count: int, weighting: Weighting, width: int) -> Arrays:
    core = np.sort(np.random.default_rng(0).permutation(count)[:LARGEST_CORE])
    projection = fit_projection(read, core, weighting, width)
    coordinates = projection.coordinates(read, core, weighting)
    graph = build_graph(_whitened(coordinates, projection.singular, 0.5))
    smoothed = graph.smooth(_whitened(coordinates, projection.singular, 0.25).numpy(), _SMOOTHING, _SMOOTHING_STEPS)
    lengths = np.linalg.norm(smoothed, axis=1, keepdims=True).clip(1e-12)
    arrays = {name: tensor.numpy() for name, tensor in projection._asdict().items()} | {
        "coordinates": coordinates.half().numpy(),
        "smoothed": torch.from_numpy(smoothed / lengths).half().numpy(),
        "lengths": lengths,
        "degree": graph.degree,
        "core": np.arange(len(core)),
        **_as_arrays("walk", graph.walk),
        **_as_arrays("outer", sparse.csr_array((len(core), len(core)), dtype=np.float32)),
    }
    return arrays if len(core) == count else extend_space(arrays, core, read, count, weighting)


def extend_space(earlier: Arrays, places: np.ndarray, read: Reader, count: int, weighting: Weighting) -> Arrays:
    """For a larger pool of `count` images, in which those of `earlier` have the positions `places`."""
    projection, core = Projection(*(torch.from_numpy(earlier[name]) for name in Projection._fields)), earlier["core"]
    nodes = _whitened(torch.from_numpy(earlier["coordinates"][core]), projection.singular, 0.5)
    smoothed_nodes = earlier["smoothed"][core] * earlier["lengths"]
    coordinates, smoothed = (torch.empty(count, nodes.shape[1], dtype=torch.half) for _ in range(2))
    coordinates[places], smoothed[places] = (torch.from_numpy(earlier[key]) for key in ("coordinates", "smoothed"))
    new, outer = np.setdiff1d(np.arange(count), places), [_sparse(earlier, "outer", len(core))]
    for start in range(0, len(new), _ATTACHED_AT_ONCE):
        part = new[start : start + _ATTACHED_AT_ONCE]
        own = projection.coordinates(read, part, weighting)
        outer.append(outer_weights(_whitened(own, projection.singular, 0.5), nodes))
        mixed = _whitened(own, projection.singular, 0.25).lerp_(
            torch.from_numpy(product(outer[-1], smoothed_nodes)), _SMOOTHING
        )
        coordinates[part], smoothed[part] = own.half(), F.normalize(mixed, dim=1).half()
    rows = sparse.vstack(outer, "csr")[np.argsort(np.append(places, new))]
    changed = {"coordinates": coordinates.numpy(), "smoothed": smoothed.numpy(), "core": places[core]}
    return earlier | changed | _as_arrays("outer", rows)


def _whitened(coordinates: Tensor, singular: Tensor, whitening: float) -> Tensor:
    vectors = coordinates.to(torch.float32, copy=True).div_(singular**whitening)
    return F.normalize(vectors, dim=1, out=vectors)


def _as_arrays(name: str, matrix: sparse.csr_array) -> Arrays:
    return {f"{name}_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")}


def _sparse(arrays: Arrays, name: str, columns: int) -> sparse.csr_array:
    parts = tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
    return sparse.csr_array(parts, shape=(len(parts[2]) - 1, columns))
