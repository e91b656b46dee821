"""The arrays of diagnostics.npz, from which reports are drawn."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.data.resize import resize
from maskmatch_cli.methods.base import Method
from maskmatch_cli.pipeline.evaluation import Evaluation
from maskmatch_cli.pipeline.gallery import Predicted, choose_gallery
from maskmatch_cli.pool.reduction import fit_projection
from maskmatch_cli.runs.checkpoint import Assessment, Checkpoint

_SMALL_TILE, _LARGE_TILE, _MOST_LARGE_TILES, _PICTURES = 64, 112, 200, 8
_EMBEDDING_WIDTH = 32


def diagnostics(evaluation: Evaluation, checkpoint: Checkpoint, dataset: Dataset, temperature: float) -> dict[str, Any]:
    """`temperature` divides the evaluation's logits."""

    def predicted(rows: np.ndarray, logits: Tensor) -> Predicted:
        return Predicted(rows, (logits / temperature).softmax(1).numpy(), dataset.labels[rows])

    parts = {split: predicted(dataset.held_out[split], logits) for split, logits in evaluation.held_out_logits.items()}
    scored = parts.get("test") or parts.get("val")
    parts["sample"] = sample = predicted(evaluation.sample, evaluation.sample_logits)
    arrays: dict[str, Any] = {"classes": checkpoint.classes, "temperature": checkpoint.temperature}
    if dataset.catalog.untrained:
        arrays["untrained_classes"] = dataset.catalog.untrained
    for split, part in parts.items():
        arrays |= {f"{split}_probabilities": part.probabilities, f"{split}_labels": part.labels}
        arrays[f"{split}_paths"] = dataset.catalog.names(part.rows)
    arrays |= {f"{split}_rejected": mask for split, mask in evaluation.rejected.items()}
    if not evaluation.descriptors.isfinite().all():  # the training loop is about to stop the run
        return arrays

    uncertainty = np.zeros(len(sample.rows))
    if checkpoint.plan and checkpoint.plan.uncertainty is not None:
        uncertainty = checkpoint.plan.uncertainty.numpy()[np.searchsorted(dataset.pool, sample.rows)]
    listed = checkpoint.assessment.suspects if checkpoint.assessment else []
    suspects = [(dataset.pool[at], other, wrong) for at, other, wrong in listed]
    unlabeled = {kind: dataset.pool[at] for kind, at in _groups(checkpoint.assessment).items()}
    gallery = choose_gallery(sample, scored, uncertainty, suspects, dataset.labels, unlabeled)
    rows = gallery.pop("rows")
    size = _LARGE_TILE if len(rows) <= _MOST_LARGE_TILES else _SMALL_TILE
    gallery |= {"paths": dataset.catalog.names(rows), "pixels": _tiles(dataset.images.take(rows), size, dataset)}
    arrays |= {f"gallery_{name}": values for name, values in gallery.items()}

    def read(positions: np.ndarray) -> list[Tensor]:
        return [evaluation.descriptors[positions]]

    positions = np.arange(len(sample.rows))
    projection = fit_projection(read, positions, torch.ones, _EMBEDDING_WIDTH)
    coordinates, singular = projection.coordinates(read, positions, torch.ones), projection.singular
    return arrays | {"sample_embeddings": F.normalize(coordinates / singular.sqrt(), dim=1).half().numpy()}


def _groups(assessment: Assessment | None) -> dict[str, list[int]]:
    """Positions in the pool, by the kind of their pictures."""
    if not assessment:
        return {}
    return {"foreign": assessment.foreign} | {f"missed {n}": group for n, group in enumerate(assessment.missed)}


def method_pictures(method: Method, evaluation: Evaluation, dataset: Dataset) -> dict[str, np.ndarray]:
    """What the method makes of a few images, such as their masked reconstructions."""
    images = dataset.images.take(evaluation.sample[:: math.ceil(len(evaluation.sample) / _PICTURES)])
    made = method.pictures(images.to(method.classifier.mean.device) / 255, torch.Generator().manual_seed(0))
    if not made:
        return {}
    pictures = {"input": images} | {name: (255 * tensor).round().byte().cpu() for name, tensor in made.items()}
    return {f"picture_{name}": _tiles(tensor, _LARGE_TILE, dataset) for name, tensor in pictures.items()}


def _tiles(images: Tensor, largest: int, dataset: Dataset) -> np.ndarray:
    """uint8 [N, S, S, 3]"""
    size = min(images.shape[-1], largest)
    return resize(images[:, dataset.images.preprocessing.rgb], size, size, "bilinear").movedim(1, -1).numpy()
