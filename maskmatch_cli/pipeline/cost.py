"""How long label inference and the heads take: their arithmetic, over this machine's measured rates."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse

from maskmatch_cli.pipeline.heads import HEAD_IMAGES
from maskmatch_cli.pool.graph import product
from maskmatch_cli.pool.index import index_width
from maskmatch_cli.pool.space import LARGEST_CORE

_EDGES = 35  # of a node, on average
_OTHER_WORK = 1.6  # copies, sorting and elementwise passes, beside the products


def seconds_a_call(call: Callable[[], object]) -> float:
    call()  # the first call pays for allocation and the choice of kernels
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def pool_seconds(images: int, labels: int, classes: int, features: int, heads: int) -> float:
    """For a pool whose descriptors have `features` values an image, with `heads` ridge heads fitted to it."""
    core, width, fitted = min(images, LARGEST_CORE), index_width(images), min(images, HEAD_IMAGES)
    spaces = 4 if features > 4096 else 1
    searched = core if core <= 10_000 else 12 * math.sqrt(core)
    dense = 1.8 * features * width * (images + 4 * min(images, 6000))  # PCA
    dense += spaces * images * searched * min(width, 384)  # neighbours
    dense += (2 * min(images, 4000) + 3000) * images * 384  # images of no class, and missed classes
    dense += heads * min(fitted, features) ** 2 * (fitted + features + min(fitted, features) / 2)
    on_graph = spaces * core * _EDGES * 10 * width
    if images >= 10 * labels:  # spreading: five trials, with free and with equal sizes, in up to two spaces
        columns = 10 * min(spaces, 2) * classes
        dense += 24 * columns * core * width
        on_graph += 65 * columns * core * _EDGES
    return _OTHER_WORK * (dense / _dense_rate() + on_graph / _sparse_rate())


def _dense_rate() -> float:
    """Multiplications a second."""
    matrix = torch.ones(1024, 1024)
    return 1024**3 / seconds_a_call(lambda: matrix @ matrix)


def _sparse_rate() -> float:
    values = np.ones((10_000, 128), np.float32)
    columns = np.random.default_rng(0).integers(len(values), size=len(values) * _EDGES)
    graph = sparse.csr_array((np.ones(len(columns), np.float32), columns, np.arange(len(values) + 1) * _EDGES))
    return graph.nnz * values.shape[1] / seconds_a_call(lambda: product(graph, values))
