"""Labels for a whole pool from a few. The given labels decide, by cross-validation, which predictors to trust."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from threadpoolctl import threadpool_limits
from torch import Tensor

from maskmatch_cli.pool.index import PoolIndex
from maskmatch_cli.pool.predictors import Labels, Scores, ridge, spread
from maskmatch_cli.pool.stacking import WRONG_LABELS, fit_weights

# Prior weights, which the given labels then correct. Those of the predictors are scaled to add up to `_TOTAL_PRIOR`.
_PLAIN_PRIOR, _SMOOTHED_PRIOR, _TOTAL_PRIOR = 0.5, 1.0, 2.0
# Spreading matters more, the more images each label has to cover. Its prior is 1 at this many.
_IMAGES_A_LABEL = 100
_SPREAD_FROM = 10  # images a label; below this, spreading would get next to no weight and is skipped
_CUT_EXPONENT = 10  # how strongly the prior prefers a spread with few edges between its classes
_CLASS_SIZE_PRIOR = 0.3
_PLAIN_PENALTY, _SMOOTHED_PENALTY = 0.1, 0.05
_FOLDS = 5
_OUTVOTED_FROM = 0.8  # the probability of being wrong from which a given label is not learnt
_FEWEST_TO_JUDGE = 3  # other labels of its class; with fewer, an unusual image cannot be told from a wrong label


@dataclass
class InferredLabels:
    given: Labels
    logits: Tensor  # [n, C], for the whole pool
    held_out: np.ndarray  # [L, C]: probabilities for each labelled image, from predictors and weights fitted without it
    wrong: np.ndarray  # [L]: the probability that each given label is wrong
    weights: dict[str, float]  # by predictor

    @property
    def outvoted(self) -> np.ndarray:
        """Mask [L]. Where most of a class's labels look wrong, the class is hard to see, and they all stay."""
        likely = self.wrong >= _OUTVOTED_FROM
        by_class = np.bincount(self.given.values, likely, self.given.classes)
        return likely & (2 * by_class <= self.given.counts())[self.given.values]

    @property
    def trusted(self) -> Labels:
        return self.given.where(~self.outvoted)


class Predictor(NamedTuple):
    scores: Scores
    prior: float


# NumPy and SciPy each bring their own BLAS, whose threads fight over the small products in `fit_weights`.
@threadpool_limits.wrap(limits=1, user_api="blas")
def infer_labels(index: PoolIndex, given: Labels, others: dict[str, Predictor] | None = None) -> InferredLabels:
    """`others` are the predictors beside the ridge regressions, by default those of `spread_labels`."""
    others = spread_labels(index, given) if others is None else others
    result = _combine(index, given, np.ones(len(given.values), bool), others)
    if not result.outvoted.any():
        return result
    # Spreading is slow and hardly moved by a few wrong labels, so only the ridge regressions are fitted again.
    trusted = ~result.outvoted
    del result  # a large pool's logits take much memory
    return _combine(index, given, trusted, others)


def spread_labels(index: PoolIndex, given: Labels, balanced: bool | None = None) -> dict[str, Predictor]:
    """`balanced` says whether spreading pulls the classes to equal sizes. With None, both are tried."""
    images_a_label = len(index) / len(given.values)
    if images_a_label < _SPREAD_FROM:
        return {}
    scores, cuts, kinds = {}, [], (False, True) if balanced is None else (balanced,)
    for name, space in index.main_spaces().items():
        for equal, result in zip(kinds, spread(space, given, kinds), strict=True):
            scores[f"spread/{name}/{'equal' if equal else 'free'}"] = result
            # Features that do not suit the classes, or equal sizes for unequal classes, cut through clusters.
            cuts.append(space.graph.cut(result.pool.argmax(1).numpy()) + 1e-3)
    ratio = images_a_label / _IMAGES_A_LABEL
    priors = softmax(-_CUT_EXPONENT * np.log(cuts)) * min(ratio, ratio**2)
    return {name: Predictor(scores[name], max(prior, 0.01)) for name, prior in zip(scores, priors, strict=True)}


def _combine(index: PoolIndex, given: Labels, trusted: np.ndarray, fixed: dict[str, Predictor]) -> InferredLabels:
    predictors, share = dict(fixed), 1 / len(index.spaces)
    for name, space in index.spaces.items():
        plain = ridge(space.vectors(), given, trusted, _PLAIN_PENALTY)
        smoothed = ridge(space.smoothed, given, trusted, _SMOOTHED_PENALTY)
        predictors[f"ridge/{name}"] = Predictor(plain, share * _PLAIN_PRIOR)
        predictors[f"smoothed/{name}"] = Predictor(smoothed, share * _SMOOTHED_PRIOR)
    prior = np.array([one.prior for one in predictors.values()])
    prior = np.append(_TOTAL_PRIOR * prior / prior.sum(), _CLASS_SIZE_PRIOR)

    counts = given.counts()
    others = given.others()
    columns = [one.scores.held_out.numpy() for one in predictors.values()]
    scores = np.stack([*columns, np.log(others.clip(0.5))], 2)  # [L, C, P]
    informative = others[np.arange(len(others)), given.values] > 0  # a class's only label cannot be predicted
    informative &= given.judged()

    def weights_without(left_out: np.ndarray) -> np.ndarray:
        return fit_weights(scores[informative & ~left_out], given.values[informative & ~left_out], prior)

    folds, held_out = given.folds(_FOLDS), np.empty(scores.shape[:2], np.float32)
    for fold in range(_FOLDS):
        held_out[folds == fold] = softmax(scores[folds == fold] @ weights_without(folds == fold), axis=1)
    *weights, class_size_weight = weights_without(np.zeros_like(informative)).tolist()
    logits = (class_size_weight * torch.from_numpy(counts).clamp(min=0.5).log()).repeat(len(index), 1)
    for weight, one in zip(weights, predictors.values(), strict=True):
        logits.add_(one.scores.pool, alpha=weight)
    return InferredLabels(
        given, logits, held_out, _probability_wrong(held_out, given), dict(zip(predictors, weights, strict=True))
    )


def _probability_wrong(held_out: np.ndarray, given: Labels) -> np.ndarray:
    """Bayes' rule, where a wrong label is any other class. The share of wrong labels is found by EM."""
    support = held_out[np.arange(len(held_out)), given.values].astype(np.float64)
    share = WRONG_LABELS
    for _ in range(20):
        by_mistake = share * (1 - support) / (given.classes - 1)
        wrong = by_mistake / (by_mistake + (1 - share) * support)
        share = (wrong.sum() + 1) / (len(wrong) + 1 / WRONG_LABELS)  # the prior counts as one wrong label in fifty
    return np.where(given.others()[np.arange(len(wrong)), given.values] >= _FEWEST_TO_JUDGE, wrong, 0)
