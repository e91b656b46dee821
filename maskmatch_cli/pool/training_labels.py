"""The labelled set for fine-tuning: given and inferred labels, each repeated as often as it should count."""

import numpy as np

from maskmatch_cli.pool.predictors import Labels

_GIVEN_WEIGHT = 5  # a given label counts as much as this many certain inferred ones
_LEAST_GIVEN_SHARE = 0.05


def training_labels(probabilities: np.ndarray, given: Labels, keep: float, random: np.random.Generator) -> Labels:
    """Of each class, only the most confident `keep` share of the inferred labels is used.

    probabilities: [n, C], with rows of 0 for the images of no class.
    """
    labels, confidence = probabilities.argmax(1), probabilities.max(1)
    unlabeled = np.setdiff1d(np.flatnonzero(confidence), given.positions)
    members = (unlabeled[labels[unlabeled] == label] for label in range(given.classes))
    surest = np.concatenate([m[np.argsort(-confidence[m], kind="stable")[: round(keep * len(m))]] for m in members])
    # An inferred label is used with the probability that it is right.
    inferred = np.sort(surest[random.random(len(surest)) < confidence[surest]])
    copies = max(_GIVEN_WEIGHT, round(_LEAST_GIVEN_SHARE * len(inferred) / len(given.values))) if len(inferred) else 1
    positions = np.concatenate([np.tile(given.positions, copies), inferred])
    return Labels(positions, np.concatenate([np.tile(given.values, copies), labels[inferred]]), given.classes)
