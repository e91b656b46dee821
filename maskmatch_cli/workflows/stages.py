"""A run as a list of stages on the one engine."""

import numpy as np

from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.engine.feed import Feed
from maskmatch_cli.engine.loop import Stage
from maskmatch_cli.methods import build_method
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.recipe.fields import settled
from maskmatch_cli.recipe.methods import MethodSettings, SupervisedSettings
from maskmatch_cli.recipe.schema import OptimizerSettings, Recipe


def build_stages(
    recipe: Recipe, dataset: Dataset, classifier: Classifier, rows: np.ndarray, labels: np.ndarray
) -> list[Stage]:
    """`rows` and `labels` fill the labelled batches: the given ones, and any that the warm start added."""

    def stage(name: str, method: MethodSettings, steps: int, batch: int, optimizer: OptimizerSettings) -> Stage:
        unlabeled_batch = settled(recipe.train.unlabeled_batch) * method.uses_unlabeled
        feed = Feed(
            dataset.images,
            rows,
            labels,
            dataset.pool,
            batch,
            unlabeled_batch,
            recipe.augment,
            recipe.seed,
            name,
        )
        return Stage(name, build_method(classifier, method), feed, steps, optimizer)

    train, warm = recipe.train, recipe.warm_start
    stages = [stage("train", recipe.method, settled(train.steps), settled(train.labeled_batch), recipe.optimizer)]
    if recipe.warm_started and warm.steps:
        optimizer = recipe.optimizer.model_copy(update={"lr": warm.lr})
        stages.insert(0, stage("warm_start", SupervisedSettings(), settled(warm.steps), settled(warm.batch), optimizer))
    return stages
