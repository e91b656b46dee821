"""A trained model's scores on held-out images."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from maskmatch_cli.console import notice, progress
from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.data.dataset import refuse_unreadable
from maskmatch_cli.data.duplicates import unscorable
from maskmatch_cli.data.image_table import ImageTable
from maskmatch_cli.data.items import Items, Unreadable
from maskmatch_cli.data.labels import untrained_classes
from maskmatch_cli.data.near_copies import find_copies
from maskmatch_cli.data.resolver import images_to_score
from maskmatch_cli.data.seen import seen_before
from maskmatch_cli.data.store import Store, open_store
from maskmatch_cli.errors import UserError
from maskmatch_cli.inference.model import Model
from maskmatch_cli.inference.scores import score
from maskmatch_cli.pipeline.describe import describe_duplicates, describe_untrained
from maskmatch_cli.pipeline.provenance import training_images
from maskmatch_cli.recipe.loading import data_source
from maskmatch_cli.recipe.schema import BENCHMARKS, DataSettings, Recipe


def evaluate(model: Model, data: str | Path | None = None) -> dict[str, Any]:
    """On the run's own held-out images, or on `data`, whose classes are matched by name."""
    recipe = model.checkpoint.recipe
    source = recipe.data.source if data is None else data_source(data)
    split, images, rows = _own_images(recipe) if data is None else _given_images(source, recipe, model.classes)
    names = [str(images.label_of(row)) for row in rows]
    if untrained := untrained_classes(set(names), model.classes, recipe.data.classes, source):
        notice(describe_untrained(untrained))
    numbers = {name: number for number, name in enumerate([*model.classes, *untrained])}
    items, labels = images.items.select(rows), np.array([numbers[name] for name in names])

    store = open_store(source, items, model.preprocessing.decoding, quiet=True)
    probabilities = _probabilities(model, items, store)
    scored, left_out = np.ones(len(items), bool), {}
    if not (data is None and source in BENCHMARKS):  # a benchmark is scored as published
        seen = seen_before(source, items, training_images(model.checkpoint))
        for reason, mask in unscorable(find_copies(source, items, store.index), labels, seen).items():
            if mask.any():
                left_out[reason] = [items.names[row] for row in np.flatnonzero(mask)]
                scored &= ~mask
    for line in describe_duplicates(left_out):
        notice(line)
    if not scored.any():
        raise UserError(
            f"No image of {source} is left to score. Name images that the model was not trained on, "
            "or train again with these held out."
        )
    return score(probabilities[scored], labels[scored], list(numbers)) | {"split": split, "left_out": left_out}


def _probabilities(model: Model, items: Items, store: Store) -> np.ndarray:
    def pixels(row: int) -> np.ndarray | Unreadable:
        return Unreadable(store.unreadable[row]) if row in store.unreadable else store.pixels(row)

    results = []
    with progress("Evaluating", len(items)) as advance:
        for _, result in model.probabilities(range(len(items)), pixels):
            results.append(result)
            advance(len(results))
    causes = zip(items.names, results, strict=True)
    refuse_unreadable([f"{name}: {result}" for name, result in causes if isinstance(result, Unreadable)])
    return np.array(results)


def _own_images(recipe: Recipe) -> tuple[str, ImageTable, np.ndarray]:
    if recipe.data.source not in BENCHMARKS and not os.path.exists(recipe.data.source):
        raise UserError(f"The run's data is no longer at {recipe.data.source}. Name labelled images with --data.")
    catalog = build_catalog(recipe.data, recipe.seed, recipe.named_classes)
    for split in ("test", "val"):
        if len(rows := catalog.rows(split)):
            return split, catalog.images, rows
    raise UserError(
        "This run has no test set, so there is no error to report. Name held-out labelled images with --data."
    )


def _given_images(source: str, recipe: Recipe, classes: list[str]) -> tuple[str, ImageTable, np.ndarray]:
    if source not in BENCHMARKS and not os.path.exists(source):
        raise UserError(f"--data: {source} does not exist. Correct the path.")
    images = images_to_score(
        DataSettings(source=source, classes=[*classes, *recipe.data.classes], columns=recipe.data.columns)
    )
    if not len(rows := np.flatnonzero(images.scored & (images.label >= 0))):
        raise UserError(f"--data: {source} has no labelled images. Use class folders, or a CSV of path,label.")
    return "data", images, rows
