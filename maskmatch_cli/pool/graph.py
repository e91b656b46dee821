"""The graph that joins each image to its nearest neighbours."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

_NEIGHBOURS = 20
_ONE_WAY_WEIGHT = 0.1
_AXES = 384  # later axes hardly change who is near
_EXACT_UP_TO = 10_000
_CELLS_SEARCHED, _SAMPLE_A_CELL, _K_MEANS_STEPS = 12, 40, 6
_OUTER_NEIGHBOURS, _OUTER_CELLS_SEARCHED = 10, 5
_SCORES_A_BLOCK = 2**24


@dataclass
class Graph:
    """Its nodes are the pool's core, or all of a small pool. Other images take their values from the nearest nodes."""

    walk: sparse.csr_array  # [m, m]; each row sums to 1
    degree: np.ndarray  # [m]
    core: np.ndarray | None = None  # [m]: each node's position in the pool. None if those are the same
    outer: sparse.csr_array | None = None  # [n, m]: for the other images, weights that sum to 1. Empty for the core

    def of_core(self, values: np.ndarray) -> np.ndarray:
        return values if self.core is None else values[self.core]

    def for_all(self, values: np.ndarray) -> np.ndarray:
        """From values of the nodes [m, K] to those of all images [n, K]."""
        if self.outer is None:
            return values
        result = product(self.outer, values)
        result[self.core] = values
        return result

    def neighbour_mean(self, values: np.ndarray) -> np.ndarray:
        """[n, K], as `values`."""
        return self.for_all(product(self.walk, self.of_core(values)))

    def including(self, positions: np.ndarray) -> tuple["Graph", np.ndarray]:
        """A graph in which these images are nodes too, and each of its nodes' position in the pool."""
        if self.core is None or self.outer is None:
            return self, np.arange(len(self.degree))
        added = np.setdiff1d(positions, self.core)
        joins = self.outer[added] * float(np.median(self.degree))
        edges = sparse.block_array(
            [[sparse.diags_array(self.degree) @ self.walk, joins.T], [joins, None]], format="csr"
        )
        return _from_edges(edges), np.append(self.core, added)

    def diffuse(self, sources: np.ndarray, steps: int) -> np.ndarray:
        """The sum of 0 to `steps` random-walk steps applied to `sources` [m, K]."""
        values = sources
        for _ in range(steps):
            values = product(self.walk, values)
            values += sources
        return values

    def smooth(self, values: np.ndarray, share: float, steps: int) -> np.ndarray:
        """Personalised PageRank: each row of `values` [n, K] takes `share` of its value from its neighbours."""
        result = self.of_core(values)
        own = (1 - share) * result
        for _ in range(steps):
            result = product(self.walk, result, share)
            result += own
        if self.outer is None:
            return result
        everyone = product(self.outer, result, share) + (1 - share) * values
        everyone[self.core] = result
        return everyone

    def cut(self, labels: np.ndarray) -> float:
        """The share of a class's edge weight that leads to another class, averaged over classes. labels: [n]."""
        labels = self.of_core(labels)
        starts = np.repeat(labels, np.diff(self.walk.indptr))
        leaving = np.bincount(starts, self.walk.data * (starts != labels[self.walk.indices]))
        sizes = np.bincount(labels)
        return float((leaving[sizes > 0] / sizes[sizes > 0]).mean())


def product(matrix: sparse.csr_array, values: np.ndarray, factor: float = 1.0) -> np.ndarray:
    """`factor * matrix @ values` in float32. As a weighted sum of rows, torch computes it far faster than SciPy."""
    columns, starts = (torch.from_numpy(part).long() for part in (matrix.indices, matrix.indptr))
    weights, rows = factor * torch.from_numpy(matrix.data).float(), torch.from_numpy(values).float().contiguous()
    return F.embedding_bag(
        columns, rows, starts, mode="sum", per_sample_weights=weights, include_last_offset=True
    ).numpy()


def build_graph(vectors: Tensor) -> Graph:
    """From unit vectors [n, D], largest axis first."""
    count = len(vectors)
    # In a very small pool, 20 neighbours would join every class to every other.
    similarity, neighbours = nearest(_leading(vectors), min(_NEIGHBOURS, math.isqrt(count)))
    edges = _edges(similarity, neighbours, count)
    # Mutual neighbours count most, so that an image that is near many others does not join their classes.
    return _from_edges(edges.minimum(edges.T) + _ONE_WAY_WEIGHT * (edges + edges.T))


def outer_weights(vectors: Tensor, nodes: Tensor) -> sparse.csr_array:
    """Rows of `Graph.outer`, for the unit `vectors` [k, D] of images that are not among the `nodes` [m, D]."""
    similarity, neighbours = _approximate(_leading(vectors), _leading(nodes), _OUTER_NEIGHBOURS, _OUTER_CELLS_SEARCHED)
    return _from_edges(
        _edges(similarity, np.where(neighbours < 0, neighbours[:, :1], neighbours).clip(0), len(nodes))
    ).walk


def _leading(vectors: Tensor) -> Tensor:
    return F.normalize(vectors[:, :_AXES], dim=1) if vectors.shape[1] > _AXES else vectors


def _edges(similarity: np.ndarray, neighbours: np.ndarray, nodes: int) -> sparse.csr_array:
    """A row's weights fall off over the distance to its own last neighbour, so dense and sparse regions are alike."""
    distance = (1 - similarity).clip(1e-6, 2)
    weights = np.exp(-4 * distance / distance[:, -1:])
    starts = np.arange(len(weights) + 1, dtype=np.int32) * neighbours.shape[1]
    return sparse.csr_array((weights.ravel(), neighbours.ravel().astype(np.int32), starts), shape=(len(weights), nodes))


def _from_edges(edges: sparse.csr_array) -> Graph:
    degree = edges.sum(1)
    return Graph(sparse.csr_array(sparse.diags_array(1 / degree) @ edges), degree)


def nearest(vectors: Tensor, k: int, exact_up_to: int = _EXACT_UP_TO) -> tuple[np.ndarray, np.ndarray]:
    """Cosine similarities and numbers [n, k] of each unit vector's nearest others, nearest first."""
    exact = len(vectors) <= exact_up_to
    similarity, neighbours = _exact(vectors, k + 1) if exact else _approximate(vectors, vectors, k + 1, _CELLS_SEARCHED)
    own = np.arange(len(vectors))[:, None]
    # Among identical vectors a node need not come first in its own list.
    others = np.argsort(neighbours == own, axis=1, kind="stable")[:, :k]
    neighbours = np.take_along_axis(neighbours, others, 1)
    return np.take_along_axis(similarity, others, 1), np.where(neighbours < 0, own, neighbours)


def _exact(vectors: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
    similarity, neighbours = torch.empty(len(vectors), k), torch.empty(len(vectors), k, dtype=torch.long)
    rows = max(_SCORES_A_BLOCK // len(vectors), 1)
    for block in (slice(start, start + rows) for start in range(0, len(vectors), rows)):
        similarity[block], neighbours[block] = (vectors[block] @ vectors.T).topk(k)
    return similarity.numpy(), neighbours.numpy()


def _approximate(queries: Tensor, vectors: Tensor, k: int, searched: int) -> tuple[np.ndarray, np.ndarray]:
    """An inverted file: k-means cuts the vectors into cells, and a query is compared with those of its nearest cells.

    faiss does the same, but on macOS its OpenMP crashes beside torch's.
    """
    centres = _cell_centres(vectors, math.isqrt(len(vectors)))

    def by_cell(points: Tensor, count: int) -> tuple[Tensor, ...]:
        cells = [(part @ centres.T).topk(min(count, len(centres))).indices for part in points.split(4096)]
        return _by_cell(torch.cat(cells), len(centres))

    similarity, neighbours = torch.full((len(queries), k), -1.0), torch.full((len(queries), k), -1)
    for own, searching in zip(by_cell(vectors, 1), by_cell(queries, searched), strict=True):
        for rows in searching.split(max(_SCORES_A_BLOCK // max(len(own), 1), 1)):
            found = (queries[rows] @ vectors[own].T).topk(min(k, len(own)), sorted=False)
            similarity[rows], best = torch.cat([similarity[rows], found.values], 1).topk(k)
            neighbours[rows] = torch.cat([neighbours[rows], own[found.indices]], 1).gather(1, best)
    return similarity.numpy(), neighbours.numpy()


def _cell_centres(vectors: Tensor, count: int) -> Tensor:
    """Spherical k-means on a sample: [count, D]."""
    order = torch.from_numpy(np.random.default_rng(0).permutation(len(vectors)))
    sample = vectors[order[: _SAMPLE_A_CELL * count]]
    centres = sample[:count]
    for _ in range(_K_MEANS_STEPS):
        centres = F.normalize(centres.index_add(0, (sample @ centres.T).argmax(1), sample), dim=1)
    return centres


def _by_cell(cells: Tensor, count: int) -> tuple[Tensor, ...]:
    """For each of `count` cells, the rows of `cells` [n, P] that name it."""
    flat = cells.flatten()
    return (flat.argsort(stable=True) // cells.shape[1]).split(flat.bincount(minlength=count).tolist())
