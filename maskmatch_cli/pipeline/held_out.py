"""Trained models' answers for labelled images that they have not seen."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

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
from maskmatch_cli.inference.model import Answer, Model
from maskmatch_cli.inference.scores import score
from maskmatch_cli.pipeline.describe import describe_duplicates, describe_untrained
from maskmatch_cli.pipeline.provenance import training_images
from maskmatch_cli.recipe.loading import data_source
from maskmatch_cli.recipe.schema import BENCHMARKS, DataSettings, Recipe

_MOST_MISTAKES = 40


@dataclass
class Scored:
    """One model's answers for the images that count."""

    paths: list[str]
    labels: np.ndarray
    classes: list[str]  # the model's, then those that it lacks
    probabilities: np.ndarray
    rejected: np.ndarray
    pixels: Callable[[int], np.ndarray]  # as the model sees an image: uint8 [S, S, 3]

    @property
    def right(self) -> np.ndarray:
        return self.probabilities.argmax(1) == self.labels

    def entry(self, at: int) -> dict[str, Any]:
        label, predicted = self.classes[self.labels[at]], self.classes[self.probabilities[at].argmax()]
        return {
            "path": self.paths[at],
            "label": label,
            "predicted": predicted,
            "confidence": float(self.probabilities[at].max()),
        }

    def worst(self) -> np.ndarray:
        """The mistakes, surest first."""
        wrong = np.flatnonzero(~self.right)
        return wrong[np.argsort(-self.probabilities[wrong].max(1), kind="stable")][:_MOST_MISTAKES]

    def scores(self) -> dict[str, Any]:
        mistakes = [self.entry(at) for at in self.worst()]
        return score(self.probabilities, self.labels, self.classes, self.rejected) | {"worst_mistakes": mistakes}


def answer_held_out(models: list[Model], data: str | Path | None) -> tuple[list[Scored], dict[str, Any]]:
    """Each model's answers for the same images, and which images those are."""
    recipe, classes = models[0].checkpoint.recipe, list(dict.fromkeys(name for one in models for name in one.classes))
    source = recipe.data.source if data is None else data_source(data)
    split, images, rows = _own_images(recipe) if data is None else _given_images(source, recipe, classes)
    items, names = images.items.select(rows), [str(images.label_of(row)) for row in rows]
    lacking = [untrained_classes(set(names), model.classes, recipe.data.classes, source) for model in models]
    for untrained in filter(None, lacking):
        notice(describe_untrained(untrained))

    stores = [open_store(source, items, model.preprocessing.decoding, quiet=True) for model in models]
    answers = [_answers(model, items, store) for model, store in zip(models, stores, strict=True)]
    counts, left_out = np.ones(len(items), bool), {}
    if not (data is None and source in BENCHMARKS and len(models) == 1):  # a benchmark is scored as published
        trained = [images for model in models for images in training_images(model.checkpoint)]
        seen = seen_before(source, items, trained, near=source not in BENCHMARKS or data is not None)
        copies = find_copies(source, items, stores[0].index)
        for reason, mask in unscorable(copies, np.unique(names, return_inverse=True)[1], seen).items():
            if mask.any():
                left_out[reason] = [items.names[row] for row in np.flatnonzero(mask)]
                counts &= ~mask
    for line in describe_duplicates(left_out):
        notice(line)
    if not len(kept := np.flatnonzero(counts)):
        raise UserError(
            f"No image of {source} is left to score. Name images that the model was not trained on, "
            "or train again with these held out."
        )

    def scored(model: Model, untrained: list[str], store: Store, answers: list[Answer]) -> Scored:
        def pixels(at: int) -> np.ndarray:
            p = model.preprocessing
            return p.apply(store.pixels(int(kept[at])))[p.rgb].permute(1, 2, 0).numpy()

        numbers = {name: number for number, name in enumerate([*model.classes, *untrained])}
        labels = np.array([numbers[names[row]] for row in kept])
        probabilities, rejected = map(np.array, zip(*(answers[row] for row in kept), strict=True))
        return Scored([items.names[row] for row in kept], labels, list(numbers), probabilities, rejected, pixels)

    return list(map(scored, models, lacking, stores, answers)), {"split": split, "left_out": left_out}


def _answers(model: Model, items: Items, store: Store) -> list[Answer]:
    def prepare(row: int) -> Tensor | Unreadable:
        return Unreadable(store.unreadable[row]) if row in store.unreadable else model.prepared(store.pixels(row))

    results = []
    with progress("Evaluating", len(items)) as advance:
        for _, result in model.answers(range(len(items)), prepare):
            results.append(result)
            advance(len(results))
    causes = zip(items.names, results, strict=True)
    refuse_unreadable([f"{name}: {result}" for name, result in causes if isinstance(result, Unreadable)])
    return [result for result in results if isinstance(result, Answer)]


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
