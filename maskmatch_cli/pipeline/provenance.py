"""What a run begins from, and whether a stored run is the one that a recipe asks for now."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from maskmatch_cli.cache import checksum
from maskmatch_cli.data.catalog import Catalog
from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.data.reading import Decoding
from maskmatch_cli.data.seen import SeenImages
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.errors import UserError, listing
from maskmatch_cli.pipeline.describe import data_facts, describe_data
from maskmatch_cli.pipeline.open_data import open_dataset
from maskmatch_cli.pipeline.resolve import resolve
from maskmatch_cli.recipe.identity import auto_keys, differences, with_stored_autos
from maskmatch_cli.recipe.methods import DistillSettings
from maskmatch_cli.recipe.schema import DataSettings, Recipe, ResolvedRecipe
from maskmatch_cli.runs.checkpoint import Checkpoint, Provenance, load_checkpoint, open_checkpoint

_ADVICE = "Train into a new folder with --out, or undo the change to resume."


def weights_checksums(recipe: Recipe) -> list[str | None]:
    files = (encoder.weights for encoder in (recipe.model, *recipe.warm_start.encoders))
    return [checksum(Path(file)) if file and os.path.isfile(file) else None for file in files]


def inherited_images(recipe: Recipe) -> list[SeenImages]:
    """What the teacher was trained on, and any run whose checkpoint serves as weights."""
    seen = []
    for weights in dict.fromkeys(encoder.weights for encoder in (recipe.model, *recipe.warm_start.encoders)):
        with suppress(UserError):  # most weights files are no checkpoints of ours
            seen += training_images(open_checkpoint(Path(weights))) if weights else []
    if isinstance(recipe.method, DistillSettings):
        seen += training_images(load_checkpoint(Path(recipe.method.teacher)))
    return seen


def training_images(checkpoint: Checkpoint) -> list[SeenImages]:
    """The model's own, and those of the models that it learnt from."""
    digests = checkpoint.trained.numpy().view(np.uint64)
    return [
        SeenImages(checkpoint.preprocessing.decoding, digests, checkpoint.recipe.data),
        *stored_inheritance(checkpoint),
    ]


def stored_inheritance(checkpoint: Checkpoint) -> list[SeenImages]:
    return [
        SeenImages(Decoding(*one["decoding"]), one["digests"].numpy().view(np.uint64), DataSettings(**one["data"]))
        for one in (checkpoint.provenance.inherited if checkpoint.provenance else ())
    ]


def provenance_of(requested: Recipe, inherited: list[SeenImages]) -> Provenance:
    stored = [
        {
            "decoding": tuple(one.decoding),
            "digests": torch.from_numpy(one.digests.view(np.int64)),
            "data": one.data.model_dump(exclude_none=True),
        }
        for one in inherited
    ]
    return Provenance(auto_keys(requested), weights_checksums(requested), stored, uses_unknown=True)


def reopen(
    folder: Path, stored: Checkpoint, requested: Recipe, catalog: Catalog, hardware: Hardware
) -> tuple[ResolvedRecipe, Dataset]:
    """The recipe and data to go on with. Refuses unless they and the weights are those that the run began with."""
    recipe = resolve(as_begun(requested, stored), catalog, hardware)
    if changed := differences(recipe, stored.recipe):
        raise UserError(f"{folder} holds a run of another recipe. {_ADVICE}{listing(changed)}")
    if has_other_weights(requested, stored):
        raise UserError(f"{folder} holds a run that began from other weights: their file has changed. {_ADVICE}")
    dataset = open_dataset(catalog, recipe, stored_inheritance(stored))
    if dataset.fingerprint(stored.uses_unknown) != stored.fingerprint:
        raise UserError(f"{folder} holds a run on other data: {_data_change(stored, dataset)}")
    return recipe, dataset


def as_begun(requested: Recipe, stored: Checkpoint) -> Recipe:
    """With the values that `auto` got when the run began."""
    return with_stored_autos(requested, stored.recipe, stored.provenance.auto_keys if stored.provenance else None)


def has_other_weights(requested: Recipe, stored: Checkpoint) -> bool:
    """A file that is gone does not count, as the checkpoint no longer needs it."""
    then = stored.provenance.weights if stored.provenance else []
    return any(now and now != old for now, old in zip(weights_checksums(requested), then, strict=False))


def _data_change(stored: Checkpoint, dataset: Dataset) -> str:
    now, then = dataset.images.digests(dataset.pool), stored.trained.numpy().view(np.uint64)
    added, removed = len(np.setdiff1d(now, then)), len(np.setdiff1d(then, now))
    change = f"{added:,} training images are new and {removed:,} are gone"
    if not (added or removed):
        change = "labels, file names, held-out images or those marked unknown differ"
    if stored.provenance:
        return f"{change}. {_ADVICE}"
    return (
        f"{change}. An earlier release began it. If your files are unchanged, this release reads them "
        "differently, as below. The run still predicts, reports and exports; train into a new folder with --out."
        + listing(describe_data(data_facts(dataset)))
    )
