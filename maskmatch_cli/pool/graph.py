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
_SCORES_A_BLOCK = 2**24


@dataclass
class Graph:
    walk: sparse.csr_array  # [n, n], sparse; each row sums to 1
    degree: np.ndarray  # [n]

    def diffuse(self, sources: np.ndarray, steps: int) -> np.ndarray:
        """The sum of 0 to `steps` random-walk steps applied to `sources` [n, K]."""
        values = sources
        for _ in range(steps):
            values = self.walk @ values + sources
        return values

    def smooth(self, values: np.ndarray, share: float, steps: int) -> np.ndarray:
        """Personalised PageRank: each row of `values` [n, K] takes `share` of its value from its neighbours."""
        own, result = (1 - share) * values, values
        for _ in range(steps):
            result = share * (self.walk @ result) + own
        return result

    def cut(self, labels: np.ndarray) -> float:
        """The share of a class's edge weight that leads to another class, averaged over classes. labels: [n]."""
        starts = np.repeat(labels, np.diff(self.walk.indptr))
        leaving = np.bincount(starts, self.walk.data * (starts != labels[self.walk.indices]))
        sizes = np.bincount(labels)
        return float((leaving[sizes > 0] / sizes[sizes > 0]).mean())


def build_graph(vectors: Tensor) -> Graph:
    """From unit vectors [n, D], largest axis first."""
    count = len(vectors)
    if vectors.shape[1] > _AXES:
        vectors = F.normalize(vectors[:, :_AXES], dim=1)
    # In a very small pool, 20 neighbours would join every class to every other.
    similarity, neighbours = nearest(vectors, min(_NEIGHBOURS, math.isqrt(count)))
    # Each node's weights fall off over the distance to its own last neighbour, so dense and sparse regions are alike.
    distance = (1 - similarity).clip(1e-6, 2)
    weights = np.exp(-4 * distance / distance[:, -1:])
    starts = np.arange(count + 1) * neighbours.shape[1]
    edges = sparse.csr_array((weights.ravel(), neighbours.ravel(), starts), shape=(count, count))
    # Mutual neighbours count most, so that an image that is near many others does not join their classes.
    edges = edges.minimum(edges.T) + _ONE_WAY_WEIGHT * (edges + edges.T)
    degree = edges.sum(1)
    return Graph(sparse.csr_array(sparse.diags_array(1 / degree) @ edges), degree)


def nearest(vectors: Tensor, k: int, exact_up_to: int = _EXACT_UP_TO) -> tuple[np.ndarray, np.ndarray]:
    """Cosine similarities and numbers [n, k] of each unit vector's nearest others, nearest first."""
    search = _exact if len(vectors) <= exact_up_to else _approximate
    similarity, neighbours = search(vectors, k + 1)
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


def _approximate(vectors: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
    """An inverted file: k-means cuts the vectors into cells, and each is compared with those of its nearest cells.

    faiss does the same, but on macOS its OpenMP crashes beside torch's.
    """
    centres = _cell_centres(vectors, math.isqrt(len(vectors)))
    cells = torch.cat(
        [(part @ centres.T).topk(min(_CELLS_SEARCHED, len(centres))).indices for part in vectors.split(4096)]
    )
    similarity, neighbours = torch.full((len(vectors), k), -1.0), torch.full((len(vectors), k), -1)
    members, searchers = (_by_cell(part, len(centres)) for part in (cells[:, :1], cells))
    for own, searching in zip(members, searchers, strict=True):
        for rows in searching.split(max(_SCORES_A_BLOCK // max(len(own), 1), 1)):
            found = (vectors[rows] @ vectors[own].T).topk(min(k, len(own)), sorted=False)
            similarity[rows], best = torch.cat([similarity[rows], found.values], 1).topk(k)
            neighbours[rows] = torch.cat([neighbours[rows], own[found.indices]], 1).gather(1, best)
    return similarity.numpy(), neighbours.numpy()


def _cell_centres(vectors: Tensor, count: int) -> Tensor:
    """Spherical k-means on a sample: [count, D]."""
    sample = vectors[np.random.default_rng(0).permutation(len(vectors))[: _SAMPLE_A_CELL * count]]
    centres = sample[:count]
    for _ in range(_K_MEANS_STEPS):
        centres = F.normalize(centres.index_add(0, (sample @ centres.T).argmax(1), sample), dim=1)
    return centres


def _by_cell(cells: Tensor, count: int) -> tuple[Tensor, ...]:
    """For each of `count` cells, the rows of `cells` [n, P] that name it."""
    flat = cells.flatten()
    return (flat.argsort(stable=True) // cells.shape[1]).split(flat.bincount(minlength=count).tolist())
