"""What a run learns from in its labelled batches, and the head that is fitted to it before the first step."""

from typing import NamedTuple

import numpy as np
import torch

from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.data.draws import generator
from maskmatch_cli.engine.hardware import Hardware
from maskmatch_cli.features.head import fit_head
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.recipe.methods import DistillSettings
from maskmatch_cli.recipe.schema import Recipe
from maskmatch_cli.workflows.embeddings import Embeddings
from maskmatch_cli.workflows.teacher import teacher_labels
from maskmatch_cli.workflows.warm_start import spread_labels

# The head is fitted to this many images: cheap ones that are embedded already, or ones embedded for it.
_HEAD_IMAGES_AT_HAND, _HEAD_IMAGES_A_CLASS = 50_000, 100


class FirstLabels(NamedTuple):
    """What labelled batches draw from."""

    rows: np.ndarray
    labels: np.ndarray
    doubt: np.ndarray | None = None  # of each image of the pool, where labels were spread


def first_labels(recipe: Recipe, dataset: Dataset, classifier: Classifier, hardware: Hardware) -> FirstLabels:
    """Also fits `classifier`'s head to them, and settles the one `auto` that takes the spreading to decide."""
    first = FirstLabels(dataset.labeled, dataset.labels[dataset.labeled])
    if isinstance(recipe.method, DistillSettings):
        first = FirstLabels(dataset.pool, teacher_labels(recipe.method, dataset, hardware))
    elif recipe.warm_started and len(first.rows) < len(dataset.pool):
        first = FirstLabels(*spread_labels(recipe, dataset, hardware))
    if recipe.warm_start.balanced == "auto":  # nothing was spread
        recipe.warm_start.balanced = False
    if recipe.model.head == "fitted" and (head := classifier.linear):
        encoders = recipe.warm_start.encoders or [recipe.model]
        at_hand = recipe.warm_started and any(
            dict(encoder).items() <= dict(recipe.model).items() for encoder in encoders
        )
        limit = _HEAD_IMAGES_AT_HAND if at_hand else _HEAD_IMAGES_A_CLASS * classifier.classes
        chosen = np.sort(generator(recipe.seed, "head").permutation(len(first.rows))[:limit])
        features = Embeddings(classifier, dataset.images, first.rows[chosen], hardware).features()
        targets = torch.from_numpy(first.labels[chosen])
        weight, bias = fit_head(features, targets, classifier.classes)
        head.load_state_dict({"weight": weight, "bias": bias})
    return first
