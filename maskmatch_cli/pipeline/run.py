"""Start a run, or resume it, and take it to its end."""

import json
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from maskmatch_cli.console import notice
from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.devices import ranks
from maskmatch_cli.devices.exhaustion import explained_exhaustion
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.errors import UserError
from maskmatch_cli.pipeline.describe import data_facts, describe_data, describe_labels, describe_plan
from maskmatch_cli.pipeline.open_data import open_dataset
from maskmatch_cli.pipeline.planning import first_checkpoint
from maskmatch_cli.pipeline.provenance import inherited_images, provenance_of, reopen, stored_inheritance
from maskmatch_cli.pipeline.resolve import resolve
from maskmatch_cli.pipeline.sizing import refuse_oversized
from maskmatch_cli.pipeline.summary import write_summary
from maskmatch_cli.pipeline.training import finish_run
from maskmatch_cli.recipe.effort import without_refit
from maskmatch_cli.recipe.fields import AUTO
from maskmatch_cli.recipe.identity import identity
from maskmatch_cli.recipe.schema import Recipe, ResolvedRecipe
from maskmatch_cli.runs.checkpoint import Provenance, load_checkpoint
from maskmatch_cli.runs.folder import RUNS, RunFolder
from maskmatch_cli.runs.tensorboard import require_tensorboard


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    checkpoint: Path
    summary: dict[str, Any]


def train_recipe(requested: Recipe, name: str, out: str | Path | None) -> Run:
    """Without `out`, the run folder is runs/`name`-<hash>."""
    if requested.train.tensorboard:
        require_tensorboard()
    if requested.frozen and {requested.train.steps, requested.warm_start.steps} - {AUTO, 0} and ranks.leads():
        notice("Effort quick takes no gradient steps, so the recipe's train.steps and warm_start.steps are ignored.")
    with explained_exhaustion():
        hardware = Hardware.of_rank(requested.train.device, requested.train.precision)
        if not ranks.leads():
            _follow(requested, hardware)
        with ranks.others_waiting():
            run = ranks.from_leader(_lead(requested, name, out, hardware) if ranks.leads() else None)
    ranks.leave_at_exit()
    return run


def _lead(requested: Recipe, name: str, out: str | Path | None, hardware: Hardware) -> Run:
    began = time.monotonic()
    catalog = build_catalog(requested.data, requested.seed, requested.named_classes)

    @cache
    def prepare() -> tuple[ResolvedRecipe, Dataset, Provenance]:
        recipe, inherited = resolve(requested, catalog, hardware), inherited_images(requested)
        refuse_oversized(recipe, int(recipe.train.image_size or recipe.model.image_size), hardware)
        return recipe, open_dataset(catalog, recipe, inherited), provenance_of(requested, inherited)

    if out is None:
        out = _default_folder(name, requested, *prepare()[1:])
    folder = RunFolder(Path(out))
    folder.refuse_foreign_files()
    if not folder.checkpoint.exists():
        prepare()  # before the folder exists, so that bad data leaves none

    with folder.claim():
        checkpoint = load_checkpoint(folder.checkpoint) if folder.checkpoint.exists() else None
        recipe, dataset = reopen(folder.path, checkpoint, requested, catalog, hardware) if checkpoint else prepare()[:2]
        if checkpoint and checkpoint.finished:
            notice(f"{folder.path} is already finished.")
            ranks.from_leader()
        else:
            facts = data_facts(dataset)
            first, *rest = describe_data(facts)
            for line in (first, describe_labels(facts), *rest, describe_plan(recipe, hardware)):
                notice(line)
            if checkpoint:
                checkpoint.recipe = recipe
                notice(f"Resuming {folder.path} at step {checkpoint.step:,} of {checkpoint.stage}.")
            checkpoint = checkpoint or first_checkpoint(recipe, dataset, hardware, prepare()[2])
            ranks.from_leader(checkpoint)
            finish_run(folder, checkpoint, dataset, hardware, began)
        summary = folder.read_summary() or write_summary(folder, checkpoint, dataset, hardware)
    return Run(folder.path, folder.checkpoint, summary)


def _default_folder(name: str, requested: Recipe, dataset: Dataset, provenance: Provenance) -> Path:
    """Named by all that decides the result. A run that a release up to 0.4.0 began is found under its name of then."""

    def named(recipe: Recipe, *more: int, with_unknown: bool = True) -> Path:
        key = [identity(recipe), dataset.fingerprint(with_unknown), *filter(None, provenance.weights), *more]
        return RUNS / f"{name}-{xxh3_64_hexdigest(json.dumps(key, sort_keys=True).encode())[:8]}"

    if requested.train.refit == AUTO:
        earlier = RunFolder(named(without_refit(requested), with_unknown=False))
        if earlier.recipe.exists() and earlier.read_recipe().train.refit is None:
            return earlier.path
    chosen = dataset.catalog.images.chosen[dataset.labeled].tolist()
    return named(requested, *(chosen if any(chosen) else ()))


def _follow(requested: Recipe, hardware: Hardware) -> None:
    """The other ranks get the state from the first, so they need neither the run folder nor pretrained weights."""
    if checkpoint := ranks.from_leader():
        checkpoint.recipe = checkpoint.recipe.model_copy(update={"data": requested.data})
        catalog = build_catalog(requested.data, requested.seed, requested.named_classes)
        dataset = open_dataset(catalog, checkpoint.recipe, stored_inheritance(checkpoint))
        if dataset.fingerprint(checkpoint.uses_unknown) != checkpoint.fingerprint:
            raise UserError(f"Rank {ranks.rank()} has other data than rank 0. Give every machine the same files.")
        finish_run(RunFolder(Path()), checkpoint, dataset, hardware, time.monotonic())
