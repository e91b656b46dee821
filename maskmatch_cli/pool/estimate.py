"""How good a model is, judged by cross-validation on the given labels alone."""

import numpy as np

from maskmatch_cli.data.image_table import PICKED
from maskmatch_cli.inference.scores import wilson_interval
from maskmatch_cli.pool.label_inference import InferredLabels
from maskmatch_cli.pool.predictors import Labels

SUSPECT_FROM = 0.1  # the probability of being wrong from which a given label is worth a second look

_FEWEST_A_CLASS, _FEWEST = 3, 12
_HALF_TRUST_AT = 10  # labels a class
_NEW_IMAGE_PENALTY = 0.5
# Held-out predictions share their training labels, so their mean varies more than that of independent trials.
_WIDENING = 1.45
_PICKED_DISCOUNT = 0.15  # weights that were fitted to hard images claim too many errors on the others
_CLASSES_NAMED = 3


def error_probabilities(inferred: InferredLabels) -> np.ndarray:
    """For each image of the pool, the probability of a wrong answer for an image like it: [n].

    This is one minus its confidence, corrected by how much more often the held-out predictions were wrong than they
    claimed. Picked labels are harder than most images and bulk ones easier, so neither takes part in the correction.
    """
    given = inferred.given
    claimed = 1 - inferred.logits.softmax(1).amax(1).numpy()
    claimed[given.positions] = 1 - inferred.held_out.max(1)
    mean = claimed.mean() * (1 - _PICKED_DISCOUNT * _picked_share(given))
    mean = max(mean + _correction(_mistakes(inferred) - claimed[given.positions], given), 0)
    return ((claimed + 1e-6) * mean / (claimed.mean() + 1e-6)).clip(0, 1).astype(np.float32)


def error_on_new_images(inferred: InferredLabels) -> float:
    """As a share. Contradicting a wrong label is no mistake, and new images have no place in the graph to help them."""
    given = inferred.given
    in_pool = error_probabilities(inferred).mean() - _correction(_mistakes(inferred) * inferred.wrong, given)
    on_new = in_pool * (1 + _NEW_IMAGE_PENALTY * (1 - _picked_share(given)) / np.sqrt(given.counts().mean()))
    return float(np.clip(on_new, 0, max(in_pool, 1 - 1 / given.classes)))


def _mistakes(inferred: InferredLabels) -> np.ndarray:
    return inferred.held_out.argmax(1) != inferred.given.values


def _picked_share(given: Labels) -> float:
    return given.were(PICKED).sum() / max(given.judged().sum(), 1)


def _correction(values: np.ndarray, given: Labels) -> float:
    """The mean of `values` [L] over the fair labels that could be predicted, shrunk towards 0 if those are few."""
    fair = given.judged() & ~given.were(PICKED)
    scored = fair & (given.others()[np.arange(len(values)), given.values] > 0)
    # Holding out one of very few labels costs far more than holding out one of many.
    spare = max(fair.sum() / given.classes - 1, 0)
    return values[scored].sum() / max(scored.sum(), 1) * spare / (spare + _HALF_TRUST_AT)


def error_interval(error: float, given: Labels) -> tuple[float, float] | None:
    """A widened 95% Wilson interval around `error`, a share. None if the labels, bulk ones aside, are too few."""
    if given.stand_ins().any():
        return None
    given = given.where(given.judged())
    counts, count = given.counts(), len(np.unique(given.group_numbers()))  # a group's images are no independent trials
    if count < _FEWEST or counts.mean() < _FEWEST_A_CLASS or np.median(counts) < 2:
        return None
    low, high = (error + _WIDENING * (end - error) for end in wilson_interval(error, count))
    return max(float(low), 0.0), min(float(high), 1.0)


def suspects(inferred: InferredLabels) -> np.ndarray:
    """Which of the given labels look wrong, likeliest first."""
    listed = np.flatnonzero((inferred.wrong >= SUSPECT_FROM) & _mistakes(inferred) & ~inferred.given.stand_ins())
    return listed[np.argsort(-inferred.wrong[listed], kind="stable")]


def advice(inferred: InferredLabels, classes: list[str]) -> str:
    """One sentence on what would help most."""
    given, predicted = inferred.given, inferred.held_out.argmax(1)
    real = ~given.stand_ins()
    counts, mistakes = given.where(real).counts(), _mistakes(inferred) & real
    if inferred.wrong[real].sum() > max(mistakes.sum() / 3, 1):
        return "Check the labels that look wrong: they may explain a good part of the mistakes."
    if len(scarce := np.flatnonzero(counts < _FEWEST_A_CLASS)) == len(classes):
        return f"Label more images: every class has fewer than {_FEWEST_A_CLASS} labels."
    if len(scarce):
        names = ", ".join(f"'{classes[c]}'" for c in scarce[:_CLASSES_NAMED])
        others = f" and {len(scarce) - _CLASSES_NAMED} other classes" if len(scarce) > _CLASSES_NAMED else ""
        return f"Label more images of {names}{others}, with fewer than {_FEWEST_A_CLASS} labels so far."
    if not mistakes.any():
        return "Label more images at random: no mistake was seen, and more labels narrow the interval."
    pairs, times = np.unique(np.sort([predicted[mistakes], given.values[mistakes]], 0), axis=1, return_counts=True)
    first, second = (classes[c] for c in pairs[:, times.argmax()])
    return f"Label more images of '{first}' and '{second}', which are confused most often."
