"""Cheap predictors of the pool's classes. Each also scores every labelled image without the help of its own label."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from maskmatch_cli.data.image_table import BULK, CHOSEN, with_own_groups
from maskmatch_cli.pool.graph import Graph
from maskmatch_cli.pool.space import Space

STAND_IN = -1  # in `Labels.chosen`: no person gave this label, but a class's name

_BIAS = 0.3  # the value of the constant feature
_CLASS_SIZE_EXPONENT = 0.25  # ridge regression shrinks the scores of classes with few labels; this undoes part of it

_FOLDS = 4
_POISSON_STEPS, _ROUNDS, _SPREAD_PENALTY = 50, 12, 0.1
_SMOOTHING, _SMOOTHING_STEPS = 0.3, 3
_SCORES_AT_ONCE, _ROWS_AT_ONCE = 2**24, 2**14


class Labels(NamedTuple):
    positions: np.ndarray  # [L], in the pool
    values: np.ndarray  # [L], class numbers
    classes: int
    groups: np.ndarray | None = None  # [L]; labels with one number are held out together, and -1 is no group
    chosen: np.ndarray | None = None  # [L]: how each image came to be labelled, as an index into CHOSEN

    def were(self, how: str) -> np.ndarray:
        """Mask of the labels that were chosen in this way."""
        return np.zeros(len(self.values), bool) if self.chosen is None else self.chosen == CHOSEN.index(how)

    def stand_ins(self) -> np.ndarray:
        return np.zeros(len(self.values), bool) if self.chosen is None else self.chosen == STAND_IN

    def judged(self) -> np.ndarray:
        """Mask of the labels that can test a predictor. The others were made or confirmed because one was sure."""
        return ~self.were(BULK) & ~self.stand_ins()

    def counts(self) -> np.ndarray:
        return np.bincount(self.values, minlength=self.classes)

    def where(self, mask: np.ndarray) -> "Labels":
        chosen = None if self.chosen is None else self.chosen[mask]
        return Labels(self.positions[mask], self.values[mask], self.classes, self.group_numbers()[mask], chosen)

    def group_numbers(self) -> np.ndarray:
        """From 0, with a group of its own for each label that has none: [L]."""
        return np.arange(len(self.values)) if self.groups is None else with_own_groups(self.groups)

    def others(self, used: np.ndarray | bool = True) -> np.ndarray:
        """For each label, how many `used` labels of each class lie outside its group: [L, C]."""
        groups = self.group_numbers()
        in_group = np.zeros((len(groups), self.classes), np.float32)
        np.add.at(in_group, (groups, self.values), used)
        return in_group.sum(0) - in_group[groups]

    def folds(self, count: int) -> np.ndarray:
        """Each label's fold [L]. A group stays in one fold, and every class is spread evenly over the folds."""
        groups = self.group_numbers()
        first = np.unique(groups, return_index=True)[1]
        order = np.lexsort((np.random.default_rng(0).random(len(first)), self.values[first]))
        return (np.argsort(order) % count)[groups]


class Scores(NamedTuple):
    """Centred over the classes, with deviation 1 over the pool."""

    pool: Tensor  # float16 [n, C]
    held_out: Tensor  # [L, C]


def ridge(vectors: Tensor, labels: Labels, trusted: np.ndarray, penalty: float) -> Scores:
    """Ridge regression on the `trusted` [L] labels, with leave-one-out scores in closed form."""
    inputs = F.pad(vectors[labels.positions].float(), (0, 1), value=_BIAS)  # [L, W + 1]
    used = torch.from_numpy(trusted)[:, None]
    targets = F.one_hot(torch.from_numpy(labels.values), labels.classes).float() * used
    gram = (inputs * used).T @ inputs + penalty * torch.eye(inputs.shape[1])
    solved = (inputs @ torch.cholesky_inverse(torch.linalg.cholesky(gram))).T  # [W + 1, L]
    weights = solved @ targets
    leverage = (inputs * solved.T).sum(1, keepdim=True) * used
    held_out = (inputs @ weights - leverage * targets) / (1 - leverage)
    groups = labels.group_numbers()
    for group in np.flatnonzero(np.bincount(groups) > 1):  # the same formula, for leaving out several at once
        at = torch.from_numpy(np.flatnonzero(groups == group))
        hat = inputs[at] @ solved[:, at] * used[at].T
        held_out[at] = torch.linalg.solve(torch.eye(len(at)) - hat, inputs[at] @ weights - hat @ targets[at])
    counts, others = targets.sum(0), torch.from_numpy(labels.others(trusted))
    weights, pool = weights / counts.clamp(min=1) ** _CLASS_SIZE_EXPONENT, torch.empty(len(vectors), labels.classes)
    for part, scores in zip(vectors.split(_ROWS_AT_ONCE), pool.split(_ROWS_AT_ONCE), strict=True):
        torch.addmm(_BIAS * weights[-1], part.float(), weights[:-1], out=scores)
    return _standardised(pool, held_out / others.clamp(min=1) ** _CLASS_SIZE_EXPONENT)


def spread(space: Space, labels: Labels, balanced: Sequence[bool]) -> list[Scores]:
    """Label spreading: Poisson learning (Calder et al., 2020), refined by self-training, over four folds.

    There is one result for each of `balanced`, which says whether the classes are pulled to equal sizes.
    """
    graph, nodes = space.graph.including(labels.positions)
    order = np.argsort(nodes)
    labels = labels._replace(positions=order[np.searchsorted(nodes, labels.positions, sorter=order)])
    vectors, folds = space.vectors(0.5, nodes), labels.folds(_FOLDS)
    gram = vectors.T @ vectors
    inverse = torch.linalg.inv(gram + (_SPREAD_PENALTY * gram.diagonal().mean() + 1e-6) * torch.eye(len(gram)))

    def linear_fit(scores: np.ndarray, known: list[Labels], equal: bool) -> tuple[Tensor, Tensor]:
        """The bias and weights of a ridge regression from the nodes' vectors to their pseudo-labels."""
        targets = torch.from_numpy(_targets(scores, known, equal)).flatten(1)
        mean = targets.mean(0)
        return mean, inverse @ (vectors.T @ targets.sub_(mean))

    def refined(scores: np.ndarray, known: list[Labels], equal: bool) -> np.ndarray:
        for _ in range(_ROUNDS):
            # The graph sees near neighbours only. A linear fit sees whole classes, and corrects stray clusters.
            bias, weights = linear_fit(scores, known, equal)
            fitted = torch.addmm(bias, vectors, weights)
            scores = graph.smooth(fitted.numpy(), _SMOOTHING, _SMOOTHING_STEPS).reshape(scores.shape)
        return scores

    held_out = np.empty((len(balanced), len(folds), labels.classes), np.float32)
    # The last trial leaves no label out. Trials run together, as reading the vectors costs more than using them.
    groups = math.ceil((_FOLDS + 1) * len(vectors) * labels.classes / _SCORES_AT_ONCE)
    for trials in np.array_split(np.arange(_FOLDS + 1), min(groups, _FOLDS + 1)):
        known = [labels.where(folds != trial) for trial in trials]
        start = _poisson(graph, known)
        results = np.stack([refined(start, known, equal) for equal in balanced])  # [B, m, T, C]
        for column, trial in enumerate(trials):
            held_out[:, folds == trial] = results[:, :, column][:, labels.positions[folds == trial]]

    def for_pool(scores: np.ndarray, equal: bool) -> Tensor:
        """Images outside the graph mix the linear fit with their neighbours' scores, as its nodes did."""
        pool = torch.from_numpy(space.graph.for_all(scores[: len(space.graph.degree)].copy()))
        if len(nodes) < len(pool):
            bias, weights = linear_fit(scores[:, None], [labels], equal)
            for start in range(0, len(pool), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                pool[rows].lerp_(torch.addmm(bias, space.vectors(0.5, rows), weights), 1 - _SMOOTHING)
        pool[nodes] = torch.from_numpy(scores)
        return pool

    return [
        _standardised(for_pool(one[:, -1], equal), torch.from_numpy(own))
        for one, own, equal in zip(results, held_out, balanced, strict=True)
    ]


def _poisson(graph: Graph, trials: list[Labels]) -> np.ndarray:
    """Scores [n, T, C]. The source term is normalised so that every class has the same total mass."""
    degree, classes = graph.degree, trials[0].classes
    sources = np.zeros((len(degree), len(trials), classes), np.float32)
    for column, known in enumerate(trials):
        mass = known.counts()[known.values] * degree[known.positions]
        sources[known.positions, column] = (np.eye(classes) - 1 / classes)[known.values] / mass[:, None]
    scores = graph.diffuse(sources.reshape(len(degree), -1), _POISSON_STEPS).reshape(sources.shape)
    return scores - scores.mean(0)


def _targets(scores: np.ndarray, trials: list[Labels], balanced: bool) -> np.ndarray:
    """One-hot pseudo-labels [n, T, C], divided by class size."""
    pseudo_labels = scores.argmax(2)
    for column, known in enumerate(trials):
        pseudo_labels[known.positions, column] = known.values
    shares = np.stack([np.bincount(column, minlength=scores.shape[2]) for column in pseudo_labels.T]) / len(scores)
    # Dividing by a class's size pulls the sizes together. Its root only keeps small classes from vanishing.
    values = np.take_along_axis(shares.T, pseudo_labels, 0) ** (-1 if balanced else -0.5)
    targets = np.zeros_like(scores)
    np.put_along_axis(targets, pseudo_labels[..., None], values[..., None], 2)
    return targets


def _standardised(pool: Tensor, held_out: Tensor) -> Scores:
    """Overwrites both, as a large pool's scores take much memory."""
    pool, held_out = (scores.sub_(scores.mean(1, keepdim=True)) for scores in (pool, held_out))
    deviation = pool.std().clamp(min=1e-4)
    return Scores(pool.div_(deviation).half(), held_out / deviation)
