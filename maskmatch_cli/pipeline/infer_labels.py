"""Label inference on a run's data: the pool's labels, a head that reads all descriptors, and an assessment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from maskmatch_cli.console import counted, notice
from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.data.draws import generator
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.inference.calibration import fit_temperature
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.pipeline.embed import embed_pool, index_of
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.pool.estimate import advice, error_interval, error_on_new_images, error_probabilities, suspects
from maskmatch_cli.pool.head import RidgeHead, fit_ridge_head
from maskmatch_cli.pool.label_inference import InferredLabels, infer_labels, spread_labels
from maskmatch_cli.pool.predictors import Labels
from maskmatch_cli.pool.reduction import chunks
from maskmatch_cli.recipe.schema import ResolvedRecipe
from maskmatch_cli.runs.checkpoint import Assessment

_HEAD_IMAGES = 10_000
# A pool image's label reaches its neighbours, so its leave-one-out logits are larger than a new image's.
_NEW_IMAGE_LOGITS = 0.92


@dataclass
class PoolLabels:
    rows: np.ndarray  # [n]; positions below are positions in this
    trusted: Labels  # the given labels, without those that were outvoted
    probabilities: Tensor  # [n, C]; one-hot for the trusted labels
    uncertainty: np.ndarray  # [n]: the probability of a wrong answer for an image like each
    assessment: Assessment
    head: RidgeHead  # calibrated; over the model's descriptors if it stays frozen, else over the encoders'


def label_pool(
    recipe: ResolvedRecipe, dataset: Dataset, classifier: Classifier, rows: np.ndarray, hardware: Hardware
) -> PoolLabels:
    """Infers labels for the training images `rows` from those among them that have one."""
    own_encoders = recipe.warm_started and bool(recipe.warm_start.encoders)
    if own_encoders:
        embeddings = embed_pool(recipe, dataset.catalog, rows, hardware)
    else:
        embeddings = [Embeddings(classifier, dataset.images, rows, hardware)]
    notice(f"Cross-validating on the given labels, to choose what to trust for {counted(len(rows), 'image')}.")
    positions = np.flatnonzero(dataset.labels[rows] >= 0)
    labeled = rows[positions]
    table, index = dataset.catalog.images, index_of(embeddings)
    given = Labels(positions, dataset.labels[labeled], classifier.classes, table.group[labeled], table.chosen[labeled])
    inferred = infer_labels(index, given, spread_labels(index, given, recipe.warm_start.balanced))
    trusted, uncertainty = inferred.trusted, error_probabilities(inferred)
    if (outvoted := len(given.values) - len(trusted.values)) and (recipe.frozen or recipe.warm_started):
        notice(f"Training without {counted(outvoted, 'given label')} that the others strongly contradict.")

    sample = _head_sample(len(rows), trusted, recipe.seed)
    if recipe.frozen and own_encoders:  # the saved head can read the model's descriptors only
        features = _joined([Embeddings(classifier, dataset.images, rows[sample], hardware)], np.arange(len(sample)))
    else:
        features = _joined(embeddings, sample)
    in_sample = trusted.where(np.isin(trusted.positions, sample))
    in_sample = in_sample._replace(positions=np.searchsorted(sample, in_sample.positions))
    head = fit_ridge_head(features, inferred.logits[sample], in_sample)
    error = error_on_new_images(inferred)
    if recipe.frozen:
        temperature = _NEW_IMAGE_LOGITS * fit_temperature(head.held_out, error)
    else:
        temperature = fit_temperature(head.held_out, float(uncertainty[sample].mean()))
    head = RidgeHead(head.weight / temperature, head.bias / temperature, head.held_out / temperature)

    logits = inferred.logits.clone()
    if not recipe.frozen and len(sample) < len(rows):
        logits = torch.cat([_joined(embeddings, part) @ head.weight.T + head.bias for part in chunks(len(rows))])
    logits[sample] = head.held_out
    probabilities = logits.softmax(1)
    probabilities[trusted.positions] = torch.eye(classifier.classes)[trusted.values]
    assessment = _assess(inferred, error, np.searchsorted(dataset.pool, rows), dataset.catalog.classes)
    return PoolLabels(rows, trusted, probabilities, uncertainty, assessment, head)


def _head_sample(count: int, given: Labels, seed: int) -> np.ndarray:
    """Positions of the images that the head is fitted to. Labelled ones come first, and every class has some."""
    order = generator(seed, "head").permutation(count)
    priority = np.full(count, np.inf)
    priority[given.positions] = given.counts()[given.values] * generator(seed, "head labels").random(len(given.values))
    return np.sort(order[np.argsort(priority[order], kind="stable")][:_HEAD_IMAGES])


def _joined(embeddings: Sequence[Embeddings], positions: np.ndarray) -> Tensor:
    return torch.cat([one.read(positions).flatten(1) for one in embeddings], 1).float()


def _assess(inferred: InferredLabels, error: float, in_pool: np.ndarray, classes: list[str]) -> Assessment:
    estimate: dict[str, float | str] | None = None
    if interval := error_interval(error, inferred.given):
        value, low, high = (round(100 * share, 2) for share in (error, *interval))
        estimate = {"value": value, "low": low, "high": high, "of": "frozen"}
    looks_like = inferred.held_out.argmax(1)
    listed = [
        (int(in_pool[inferred.given.positions[i]]), int(looks_like[i]), round(float(inferred.wrong[i]), 3))
        for i in suspects(inferred)
    ]
    return Assessment(estimate, advice(inferred, classes), listed)
