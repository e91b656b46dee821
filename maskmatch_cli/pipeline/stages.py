"""A run as a list of stages on the one engine."""

import numpy as np

from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.engine.loader import BatchLoader
from maskmatch_cli.engine.loop import Stage
from maskmatch_cli.errors import UserError
from maskmatch_cli.methods import build_method
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.models.vit import ViTClassifier
from maskmatch_cli.recipe.methods import MethodSettings, SupervisedSettings
from maskmatch_cli.recipe.schema import OptimizerSettings, ResolvedRecipe


def build_stages(
    recipe: ResolvedRecipe, dataset: Dataset, classifier: Classifier, rows: np.ndarray, labels: np.ndarray
) -> list[Stage]:
    """`rows` and `labels` fill the labelled batches: the given ones, and any that the warm start added.

    `dataset` has the images at the size to train at.
    """
    if recipe.frozen:
        return []
    if recipe.train.image_size and isinstance(classifier, ViTClassifier):
        classifier.accept_size(recipe.train.image_size)
    # The filters of further bands start at zero, so with such bands the patch embedding has to learn.
    if recipe.train.frozen_blocks and dataset.images.preprocessing.channels <= 3:
        if not isinstance(classifier, ViTClassifier):
            raise UserError(f"train.frozen_blocks needs a plain ViT, which {recipe.model.name} is not. Remove it.")
        classifier.freeze(int(recipe.train.frozen_blocks))

    def stage(name: str, method: MethodSettings, steps: int, batch: int, optimizer: OptimizerSettings) -> Stage:
        loader = BatchLoader(
            images=dataset.images,
            labeled=rows,
            labels=labels,
            unlabeled=dataset.unlabeled,
            hidden=dataset.catalog.hidden[dataset.unlabeled],
            labeled_batch=batch,
            unlabeled_batch=recipe.train.unlabeled_batch if method.uses_unlabeled else 0,
            augment=recipe.augment,
            seed=recipe.seed,
            name=name,
        )
        # A method that is defined with an EMA of the weights has its own setting for it.
        optimizer = optimizer.model_copy(update={"ema": getattr(method, "ema", optimizer.ema)})
        return Stage(name, build_method(classifier, method, loader.task), loader, steps, optimizer)

    train, warm = recipe.train, recipe.warm_start
    stages = [stage("train", recipe.method, train.steps, train.labeled_batch, recipe.optimizer)]
    if recipe.warm_started and warm.steps:
        optimizer = recipe.optimizer.model_copy(update={"lr": warm.lr})
        stages.insert(0, stage("warm_start", SupervisedSettings(), warm.steps, warm.batch, optimizer))
    return stages


def trial_stages(recipe: ResolvedRecipe, dataset: Dataset, classifier: Classifier) -> list[Stage]:
    """The stages on made-up labels, to see that they can be built and what a step costs."""
    rows = dataset.labeled if len(dataset.labeled) else dataset.pool
    labels: np.ndarray = np.arange(len(rows)) % classifier.classes
    if recipe.method.name == "distill":
        labels = np.eye(classifier.classes, dtype=np.float32)[labels]
    return build_stages(recipe, dataset.at_size(recipe.train.image_size), classifier, rows, labels)
