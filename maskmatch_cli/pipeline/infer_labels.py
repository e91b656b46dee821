"""Label inference on a run's data: the pool's labels, and an assessment."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from maskmatch_cli.console import counted, notice
from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.inference.calibration import fit_temperature
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.pipeline.embed import open_pool
from maskmatch_cli.pipeline.heads import fit_head, head_sample, joined
from maskmatch_cli.pipeline.rejection import foreign_among
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.pool.estimate import advice, error_interval, error_on_new_images, error_probabilities, suspects
from maskmatch_cli.pool.label_inference import InferredLabels
from maskmatch_cli.pool.missed import Hierarchy
from maskmatch_cli.pool.predictors import Labels
from maskmatch_cli.pool.reduction import chunks
from maskmatch_cli.recipe.schema import ResolvedRecipe
from maskmatch_cli.runs.checkpoint import Assessment, HeadTargets


@dataclass
class PoolLabels:
    rows: np.ndarray  # [n]; positions below are positions in this
    embeddings: list[Embeddings]
    trusted: Labels  # the given labels, without those that were outvoted
    targets: HeadTargets
    uncertainty: np.ndarray  # [n]: the probability of a wrong answer for an image like each
    assessment: Assessment

    def probabilities(self, seed: int) -> Tensor:
        """[n, C], refined by a head on all encoders' descriptors. One-hot for trusted labels, 0 for foreign images."""
        sample = head_sample(self.targets, seed)
        head = fit_head(joined(self.embeddings, sample), self.targets, sample)
        head = head.divided_by(fit_temperature(head.held_out, float(self.uncertainty[sample].mean())))
        logits = head.held_out
        if len(sample) < len(self.rows):
            logits = torch.cat(
                [joined(self.embeddings, part) @ head.weight.T + head.bias for part in chunks(len(self.rows))]
            )
            logits[sample] = head.held_out
        probabilities = logits.softmax(1)
        if self.targets.foreign is not None:
            probabilities[self.targets.foreign] = 0
        probabilities[self.trusted.positions] = torch.eye(self.trusted.classes)[self.trusted.values]
        return probabilities


def label_pool(
    recipe: ResolvedRecipe, dataset: Dataset, classifier: Classifier, rows: np.ndarray, hardware: Hardware
) -> PoolLabels:
    """Infers labels for the training images `rows` from those among them that have one."""
    own_encoders, catalog = recipe.warm_started and bool(recipe.warm_start.encoders), dataset.catalog
    own = None if own_encoders else [Embeddings(classifier, dataset.images, rows, hardware)]
    pool = open_pool(recipe, catalog, rows, hardware, own, mirrors=recipe.warm_start.mirrors is True)
    notice(f"Cross-validating on the given labels, to choose what to trust for {counted(len(rows), 'image')}.")
    positions = np.flatnonzero(dataset.labels[rows] >= 0)
    table, labeled = catalog.images, rows[positions]
    given = Labels(positions, dataset.labels[labeled], classifier.classes, table.group[labeled], table.chosen[labeled])
    inferred = pool.infer(catalog.classes, given, recipe.warm_start.balanced)
    trusted, error = inferred.trusted, error_on_new_images(inferred)
    outvoted = int((inferred.outvoted & ~inferred.given.stand_ins()).sum())
    if outvoted and (recipe.frozen or recipe.warm_started):
        notice(f"Training without {counted(outvoted, 'given label')} that the others strongly contradict.")

    labels = np.full(len(rows), -1)
    labels[trusted.positions] = trusted.values
    targets = HeadTargets(inferred.logits, torch.from_numpy(labels), error)
    assessment = _assess(inferred, error, np.searchsorted(dataset.pool, rows), catalog.classes)
    if recipe.rejects and recipe.warm_started:  # so `rows` is the whole pool
        foreign = foreign_among(pool.embeddings[0], inferred.given.positions, dataset.unknown)
        targets.foreign, assessment.foreign = torch.from_numpy(foreign), foreign.tolist()
        missed = Hierarchy(pool.index).missed(np.isin(np.arange(len(rows)), inferred.given.positions))
        assessment.missed = [group.tolist() for group in missed]
    return PoolLabels(rows, pool.embeddings, trusted, targets, error_probabilities(inferred), assessment)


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
