"""Labels for a whole pool from a few: Poisson learning (Calder et al., 2020), refined by ridge regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from maskmatch_cli.features.graph import Graph, build_graph
from maskmatch_cli.features.reduction import Reader, reduce

_FINAL_SHARES = (1.0, 0.6, 0.1)  # from objects alone to mostly texture
_POISSON_STEPS = 50
_ROUNDS = 12
_RIDGE = 0.1
_SMOOTHING, _SMOOTHING_STEPS = 0.3, 3


@dataclass
class Spread:
    labels: np.ndarray  # [n]; -1 where no given label reaches
    margins: np.ndarray  # [n]; how far the best class leads the next
    cut: float  # the share of a class's edges that lead to another class, averaged over classes
    balanced: bool
    final_share: float = 1.0


def spread_at(read: Reader, given: np.ndarray, classes: int, balanced: bool | None, share: float) -> list[Spread]:
    """The candidates for one mix of descriptors."""
    vectors = reduce(read, len(given), share)
    graph = build_graph(vectors)
    sizes = (False, True) if balanced is None else (balanced,)
    return [replace(spread(vectors, graph, given, classes, equal), final_share=share) for equal in sizes]


def best_spread(
    read: Reader,
    given: np.ndarray,
    classes: int,
    balanced: bool | None = None,
    candidates: Callable[..., list[Spread]] = spread_at,
) -> Spread:
    """Tries each mix of descriptors, with and without equal class sizes, and keeps the cleanest cut.

    given: [n] class numbers, -1 for unlabelled. Features that suit the classes put them in separate
    clusters, and forcing equal sizes on unequal classes splits a cluster; both show in the cut.
    """
    found = (one for share in _FINAL_SHARES for one in candidates(read, given, classes, balanced, share))
    return min(found, key=lambda candidate: candidate.cut)


def spread(vectors: Tensor, graph: Graph, given: np.ndarray, classes: int, balanced: bool) -> Spread:
    known = np.flatnonzero(given >= 0)
    reached = graph.reached_from(known)
    identity = np.eye(classes, dtype=np.float32)

    def decide(scores: np.ndarray) -> np.ndarray:
        labels = np.where(reached, scores.argmax(1), -1)
        labels[known] = given[known]
        return labels

    def memberships(labels: np.ndarray) -> np.ndarray:
        return identity[labels] * reached[:, None]  # [n, C]

    # Each class pours in the same amount, however many labels it has.
    sources = np.zeros((len(given), classes), np.float32)
    sources[known] = (identity - 1 / classes)[given[known]] / np.bincount(given[known])[given[known], None]
    sources /= graph.degree[:, None]
    scores = sources
    for _ in range(_POISSON_STEPS):
        scores = graph.walk @ scores + sources
    labels = decide(scores - scores.mean(0))

    # The graph only sees near neighbours. A linear fit sees whole classes, and takes back stray clusters.
    gram = vectors.T @ vectors
    inverse = torch.linalg.inv(gram + (_RIDGE * gram.diagonal().mean() + 1e-6) * torch.eye(len(gram)))
    for _ in range(_ROUNDS):
        targets = memberships(labels)
        # Dividing by a class's size pulls sizes together; its root only keeps small classes from vanishing.
        targets /= targets.mean(0).clip(1e-9) ** (1 if balanced else 0.5)
        offset = targets.mean(0)
        fitted = (vectors @ (inverse @ (vectors.T @ torch.from_numpy(targets - offset)))).numpy() + offset
        scores = fitted
        for _ in range(_SMOOTHING_STEPS):
            scores = _SMOOTHING * (graph.walk @ scores) + (1 - _SMOOTHING) * fitted
        labels = decide(scores)

    members = memberships(labels)
    staying = ((graph.walk @ members) * members).sum(0) / members.sum(0).clip(1)
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T
    return Spread(labels, first - second, 1 - float(staying.mean()), balanced)


def surest(result: Spread, share: float) -> np.ndarray:
    """Positions of the `share` of each class that has the widest margins."""
    members = (np.flatnonzero(result.labels == label) for label in range(result.labels.max() + 1))
    kept = [rows[np.argsort(-result.margins[rows], kind="stable")[: round(share * len(rows))]] for rows in members]
    return np.sort(np.concatenate(kept))
