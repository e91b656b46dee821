"""Heads on a model's descriptors, fitted to what label inference found."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from maskmatch_cli.data.draws import generator
from maskmatch_cli.inference.calibration import fit_temperature
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.pool.head import IMITATION_PENALTY, RidgeHead, fit_logistic_head, fit_ridge_head
from maskmatch_cli.pool.predictors import Labels
from maskmatch_cli.runs.checkpoint import DescriptorHead, HeadTargets

HEAD_IMAGES = 10_000
# A pool image's label reaches its neighbours, so its leave-one-out logits are larger than a new image's.
_NEW_IMAGE_LOGITS = 0.92


def head_sample(targets: HeadTargets, seed: int) -> np.ndarray:
    """Positions of the images that a head is fitted to. Labelled ones come first, and every class has some."""
    given = _given(targets.labels, targets.logits.shape[1])
    order = generator(seed, "head").permutation(len(targets.labels))
    priority = np.full(len(order), np.inf)
    if targets.foreign is not None:
        order = order[~np.isin(order, targets.foreign.numpy())]
    priority[given.positions] = given.counts()[given.values] * generator(seed, "head labels").random(len(given.values))
    return np.sort(order[np.argsort(priority[order], kind="stable")][:HEAD_IMAGES])


def joined(embeddings: Sequence[Embeddings], positions: np.ndarray) -> Tensor:
    return torch.cat([one.read(positions).flatten(1) for one in embeddings], 1).float()


def fit_head(features: Tensor, targets: HeadTargets, sample: np.ndarray) -> RidgeHead:
    """`features` are those of the `sample`."""
    return fit_ridge_head(features, targets.logits[sample], _given(targets.labels[sample], targets.logits.shape[1]))


def fit_final_head(embeddings: Embeddings, targets: HeadTargets, sample: np.ndarray) -> RidgeHead:
    """Calibrated for new images. `embeddings` are those of the `sample`."""
    # A ruined model's descriptors may overflow.
    head = fit_head(joined([embeddings], np.arange(len(sample))).nan_to_num_(0, 0, 0), targets, sample)
    return head.divided_by(_NEW_IMAGE_LOGITS * fit_temperature(head.held_out, targets.error))


def install_head(classifier: Classifier, head: RidgeHead, embeddings: Embeddings) -> DescriptorHead | None:
    """Also fits the last layer to imitate it on `embeddings`. With one descriptor the two are the same."""
    if head.weight.shape[1] == classifier.width:
        set_last_layer(classifier, head.weight, head.bias)
        return None
    classifier.set_descriptor_head(head.weight, head.bias)
    features, probabilities = embeddings.features(), embeddings.logits(classifier).softmax(1)
    last_layer = fit_logistic_head(features, probabilities, classifier.classes, IMITATION_PENALTY)
    set_last_layer(classifier, *last_layer)
    same = F.linear(features, *last_layer).argmax(1) == probabilities.argmax(1)
    return DescriptorHead(head.weight, head.bias, float(same.float().mean()))


def set_last_layer(classifier: Classifier, weight: Tensor, bias: Tensor) -> None:
    assert classifier.linear is not None
    classifier.linear.load_state_dict({"weight": weight, "bias": bias})


def _given(labels: Tensor, classes: int) -> Labels:
    positions = np.flatnonzero(labels >= 0)
    return Labels(positions, labels.numpy()[positions], classes)
