"""Start a run, or resume it, and take it to its end."""

import json
import platform
import time
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_64_hexdigest

from maskmatch_cli import __version__
from maskmatch_cli.console import notice
from maskmatch_cli.data.catalog import Catalog, build_catalog
from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.engine.hardware import Hardware
from maskmatch_cli.engine.loop import Loop
from maskmatch_cli.errors import UserError, listing
from maskmatch_cli.models.build import empty_classifier, pretrained_classifier
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.recipe.identity import differences, identity, with_stored_autos
from maskmatch_cli.recipe.loading import load_recipe
from maskmatch_cli.recipe.schema import Recipe
from maskmatch_cli.runs.checkpoint import Checkpoint, load_checkpoint
from maskmatch_cli.runs.folder import RUNS, Record, RunFolder
from maskmatch_cli.workflows.describe import data_facts, describe_data, describe_labels, describe_plan
from maskmatch_cli.workflows.prepare import open_dataset
from maskmatch_cli.workflows.sizing import resolve
from maskmatch_cli.workflows.stages import build_stages
from maskmatch_cli.workflows.warm_start import first_labels


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    checkpoint: Path
    summary: dict[str, Any]


def train(recipe: str | Path, out: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Run:
    """Trains from a recipe's file or name, or from images. `overrides` is `--set`: {"train.steps": 500}."""
    began = time.monotonic()
    requested = load_recipe(recipe, overrides)
    hardware = Hardware.choose(requested.train.device, requested.train.precision)
    catalog = build_catalog(requested.data, requested.seed)
    prepared = None
    if out is None:
        prepared = _prepare(requested, catalog, hardware)
        key = json.dumps([identity(requested), prepared[1].fingerprint()], sort_keys=True)
        out = RUNS / f"{Path(recipe).resolve().stem}-{xxh3_64_hexdigest(key.encode())[:8]}"
    folder = RunFolder(Path(out))
    folder.refuse_foreign_files()
    if prepared is None and not folder.checkpoint.exists():
        prepared = _prepare(requested, catalog, hardware)  # before the folder exists, so that bad data leaves none

    with folder.claim():
        stored = load_checkpoint(folder.checkpoint) if folder.checkpoint.exists() else None
        if stored:
            prepared = _resume(folder, stored, requested, catalog, hardware)
        resolved, dataset = prepared or _prepare(requested, catalog, hardware)
        if stored and stored.finished:
            notice(f"{folder.path} is already finished.")
            summary = folder.read_summary() or _summarise(folder, stored, dataset, hardware)
        else:
            facts = data_facts(dataset)
            first, *rest = describe_data(facts)
            for line in (first, describe_labels(facts), *rest, describe_plan(resolved, hardware)):
                notice(line)
            checkpoint = _learn(folder, resolved, dataset, hardware, stored, began)
            summary = _summarise(folder, checkpoint, dataset, hardware)
    return Run(folder.path, folder.checkpoint, summary)


def _prepare(requested: Recipe, catalog: Catalog, hardware: Hardware) -> tuple[Recipe, Dataset]:
    recipe = resolve(requested, catalog, hardware)
    return recipe, open_dataset(catalog, recipe)


def _resume(
    folder: RunFolder, stored: Checkpoint, requested: Recipe, catalog: Catalog, hardware: Hardware
) -> tuple[Recipe, Dataset]:
    """The recipe and data to go on with, if they are those that the run began with."""
    recipe = resolve(with_stored_autos(requested, stored.recipe), catalog, hardware)
    advice = "Train into a new folder with --out, or undo the change to resume."
    if changed := differences(recipe, stored.recipe):
        raise UserError(f"{folder.path} holds a run of another recipe. {advice}{listing(changed)}")
    dataset = open_dataset(catalog, recipe)
    if dataset.fingerprint() != stored.fingerprint:
        now, then = dataset.images.digests(dataset.pool), stored.trained.numpy().view(np.uint64)
        added, removed = len(np.setdiff1d(now, then)), len(np.setdiff1d(then, now))
        change = f"{added:,} training images are new and {removed:,} are gone"
        change = change if added or removed else "labels, file names or held-out images differ"
        raise UserError(f"{folder.path} holds a run on other data: {change}. {advice}")
    return recipe, dataset


def _learn(
    folder: RunFolder,
    recipe: Recipe,
    dataset: Dataset,
    hardware: Hardware,
    stored: Checkpoint | None,
    began: float,
) -> Checkpoint:
    torch.manual_seed(recipe.seed)
    build = empty_classifier if stored else pretrained_classifier
    classifier = hardware.place(build(recipe.model, dataset.images.preprocessing, len(dataset.catalog.classes)))
    if stored:
        checkpoint = stored
        checkpoint.recipe = recipe
        classifier.backbone.load_state_dict(checkpoint.model)
        notice(f"Resuming {folder.path} at step {checkpoint.step:,} of {checkpoint.stage}.")
    else:
        checkpoint = _begin(recipe, dataset, classifier, hardware)
    assert checkpoint.training is not None
    torch.manual_seed(recipe.seed)  # a method's own weights must not depend on how we got here
    rows, labels = (checkpoint.training[key].numpy() for key in ("rows", "labels"))
    stages = build_stages(recipe, dataset, classifier, rows, labels)
    folder.keep_metrics(checkpoint.metrics_lines)
    folder.write_recipe(recipe.tables())
    dataset.images.keep_on(hardware.device, dataset.pool, hardware.memory_for_images())

    loop = Loop(folder, checkpoint, dataset, hardware, began)
    names = [stage.name for stage in stages]
    for stage in stages[names.index(checkpoint.stage) if stored else 0 :]:
        loop.run(stage)
    checkpoint.training = None
    checkpoint.model = {name: tensor.cpu() for name, tensor in classifier.backbone.state_dict().items()}
    checkpoint.save(folder.checkpoint)
    return checkpoint


def _begin(recipe: Recipe, dataset: Dataset, classifier: Classifier, hardware: Hardware) -> Checkpoint:
    rows, labels = first_labels(recipe, dataset, classifier, hardware)
    return Checkpoint(
        recipe=recipe,
        classes=dataset.catalog.classes,
        preprocessing=dataset.images.preprocessing,
        fingerprint=dataset.fingerprint(),
        trained=torch.from_numpy(dataset.images.digests(dataset.pool).view(np.int64)),
        model={},
        stage="",
        step=0,
        seconds=0.0,
        metrics_lines=0,
        training={"rows": torch.from_numpy(rows), "labels": torch.from_numpy(labels)},
    )


def _summarise(folder: RunFolder, checkpoint: Checkpoint, dataset: Dataset, hardware: Hardware) -> Record:
    records, recipe = folder.read_metrics(), checkpoint.recipe
    summary = {
        "test_error": records[-1].get("test_error"),
        "best_test_error": min((r["test_error"] for r in records if "test_error" in r), default=None),
        "val_error": records[-1].get("val_error"),
        "method": recipe.method.name,
        "seed": recipe.seed,
        "steps": recipe.train.steps,
        "warm_start_steps": recipe.warm_start.steps if recipe.warm_started else None,
        "seconds": round(checkpoint.seconds, 1),
        "labeled": dataset.catalog.names(dataset.labeled),
        "versions": {"maskmatch": __version__, "python": platform.python_version()}
        | {name: version(name) for name in ("torch", "timm", "kornia")},
        "hardware": str(hardware),
    }
    folder.write_summary(summary)
    return summary
