"""What was found in the data and what was chosen for it, for `train` and `check` to show."""

from collections import Counter
from typing import Any

import numpy as np

from maskmatch_cli.data.catalog import Catalog
from maskmatch_cli.data.dataset import Dataset, class_counts
from maskmatch_cli.data.items import describe_ignored
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.errors import listing
from maskmatch_cli.recipe.schema import ResolvedRecipe

_NAMES_SHOWN = 10


def data_facts(dataset: Dataset) -> dict[str, Any]:
    catalog = dataset.catalog
    return {
        "classes": catalog.classes,
        "labeled": len(dataset.labeled),
        "unlabeled": len(dataset.pool) - len(dataset.labeled),
        "unknown": len(dataset.unknown),
        **{split: len(dataset.held_out.get(split, ())) for split in ("val", "test")},
        "class_counts": class_counts(dataset),
        "untrained_classes": catalog.untrained,
        "labels_from": _by_origin(catalog, catalog.images.label_origin[dataset.labeled]),
        "held_out_by": _by_origin(catalog, catalog.images.held_out_by[catalog.held_out]),
        "groups_on_both_sides": _groups_on_both_sides(dataset),
        "notes": catalog.images.notes,
        "ignored": dict(+catalog.ignored),
        "unreadable": dataset.skipped,
        "duplicates": dataset.duplicates,
    }


def _by_origin(catalog: Catalog, origins: np.ndarray) -> dict[str, int]:
    """Only the split that data.validation draws has no origin."""
    names = [*(origin.name for origin in catalog.images.origins), "data.validation"]
    return {names[origin]: int(count) for origin, count in zip(*np.unique(origins, return_counts=True), strict=True)}


def _groups_on_both_sides(dataset: Dataset) -> list[str]:
    groups, names = dataset.catalog.images.group, dataset.catalog.images.group_names()
    shared = np.intersect1d(groups[dataset.pool], groups[dataset.catalog.held_out])
    return [names[group] for group in shared if group >= 0]


def describe_data(facts: dict[str, Any]) -> list[str]:
    parts = {"labelled": "labeled", "unlabelled": "unlabeled", "unknown": "unknown", "val": "val", "test": "test"}
    totals = ", ".join(f"{facts[key]:,} {word}" for word, key in parts.items() if facts[key])
    lines = [f"{len(facts['classes'])} classes; {totals} images."]
    for title, key in (("Labels come from", "labels_from"), ("Held out by", "held_out_by")):
        if facts[key]:
            lines.append(f"{title}: {'; '.join(f'{name}, {count:,}' for name, count in facts[key].items())}.")
    if untrained := facts["untrained_classes"]:
        lines.append(describe_untrained(untrained))
    if groups := facts["groups_on_both_sides"]:
        lines.append(
            f"Groups with both training and held-out images, which flatters the score ({len(groups):,}):"
            + listing(groups, _NAMES_SHOWN)
        )
    lines += facts["notes"]
    if facts["ignored"]:
        lines.append(describe_ignored(facts["ignored"]))
    if facts["unreadable"]:
        lines.append(
            f"Unreadable unlabelled images, skipped ({len(facts['unreadable']):,}):{listing(facts['unreadable'], 50)}"
        )
    lines += describe_duplicates(facts["duplicates"])
    if not facts["unlabeled"]:
        lines.append("No unlabelled images: training learns from the labelled ones alone. Add some under unlabeled/.")
    if not facts["test"]:
        outcome = "errors are measured on the val images" if facts["val"] else "no error will be measured"
        lines.append(f"No test set: {outcome}.")
    return lines


def describe_labels(facts: dict[str, Any]) -> str:
    counts = {name: facts["class_counts"]["labeled"][name] for name in facts["classes"]}
    if len(counts) > 30 and len(Counter(counts.values())) == 1:
        return f"Labels: {next(iter(counts.values())):,} for each class."
    return f"Labels: {', '.join(f'{name} ({count:,})' for name, count in counts.items())}."


def describe_unusable(names: list[str], unusable: dict[int, str]) -> str:
    causes = (f"{names[row]}: {why}" for row, why in unusable.items())
    return f"Unreadable images, skipped ({len(unusable):,}):{listing(causes, _NAMES_SHOWN)}"


def describe_untrained(classes: list[str]) -> str:
    return f"Held-out classes without a training label, whose images count as wrong: {', '.join(classes)}."


def describe_duplicates(duplicates: dict[str, list[str]]) -> list[str]:
    return [f"{reason} ({len(names):,}):{listing(names, _NAMES_SHOWN)}" for reason, names in duplicates.items()]


def describe_plan(recipe: ResolvedRecipe, hardware: Hardware) -> str:
    train, warm = recipe.train, recipe.warm_start
    model = f"Plan: {recipe.model.name} at {recipe.model.image_size} px on {hardware}"
    if recipe.frozen:
        return f"{model}; a head fitted to the frozen model, with no gradient steps."
    batch = f"{train.labeled_batch} + {train.unlabeled_batch}" if recipe.method.uses_unlabeled else train.labeled_batch
    first = ""
    if recipe.warm_started and warm.steps:
        first = f"a warm start with {warm.steps:,} steps of {warm.batch} images, then "
    steps = f"{train.steps:,} {recipe.method.name} steps of {batch} images"
    if train.image_size not in (None, recipe.model.image_size):
        steps += f" at {train.image_size} px"
    last = ", then a new head" if recipe.refits else ""
    return f"{model}; {first}{steps}{last}; {recipe.augment.preset} augmentation."
