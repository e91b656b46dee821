"""A trained run's probabilities for the pool, which a student then learns."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.data.images import Images
from maskmatch_cli.data.store import open_store
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.errors import UserError
from maskmatch_cli.inference.model import Model
from maskmatch_cli.inference.rejection import unknown_scores
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.pool.reduction import chunks
from maskmatch_cli.recipe.methods import DistillSettings
from maskmatch_cli.runs.checkpoint import open_checkpoint


def teacher_labels(settings: DistillSettings, dataset: Dataset, hardware: Hardware) -> tuple[Tensor, Tensor | None]:
    """Probabilities [pool, C], and the positions that it rejects, if it can. A labelled image keeps its label."""
    teacher, catalog = Model(open_checkpoint(Path(settings.teacher)), hardware), dataset.catalog
    if settings.teacher_hash != teacher.checkpoint.weights_hash():
        raise UserError(f"method.teacher: {settings.teacher} has other weights now. Set method.teacher_hash=auto.")
    p = teacher.preprocessing
    if teacher.classes != catalog.classes or p.file_bands != dataset.images.preprocessing.file_bands:
        raise UserError(f"method.teacher: {settings.teacher} has other classes or bands. Name the data it learnt from.")
    images = Images(open_store(catalog.source, catalog.items, p.decoding), p)
    embeddings = Embeddings(teacher.classifier, images, dataset.pool, hardware)
    probabilities, given = embeddings.logits(teacher.classifier).softmax(1).numpy(), dataset.labels[dataset.pool]
    probabilities[given >= 0] = np.eye(len(catalog.classes))[given[given >= 0]]
    if not (rejection := teacher.checkpoint.rejection):
        return torch.from_numpy(probabilities), None
    scores = [unknown_scores(embeddings.features(at), *rejection.references()) for at in chunks(len(given))]
    rejected = (torch.cat(scores) > rejection.threshold) & torch.from_numpy(given < 0)
    return torch.from_numpy(probabilities), rejected.nonzero()[:, 0]
