"""What `auto` becomes, given the data and the kind of hardware. Nothing is timed, so the choice repeats."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from maskmatch_cli.data.catalog import Catalog
from maskmatch_cli.data.images import MIRRORS
from maskmatch_cli.data.reading import Decoded, Decoding, read_item
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.devices.threads import in_parallel
from maskmatch_cli.errors import UserError
from maskmatch_cli.models.build import depth_of, in_whole_patches, patch_size, published_config
from maskmatch_cli.pipeline.sizing import fitting_batch, fitting_size
from maskmatch_cli.recipe.effort import REFIT_VALUES
from maskmatch_cli.recipe.fields import AUTO
from maskmatch_cli.recipe.loading import Tables
from maskmatch_cli.recipe.schema import EncoderSettings, Recipe, ResolvedRecipe
from maskmatch_cli.runs.checkpoint import load_checkpoint

_USUAL, _LARGEST = 112, 224
_ENLARGEMENT = 3.5  # pretrained models see small images better when enlarged
# What a stage may spend, in images of 112 px through one forward pass, on hardware of speed 1.
_EMBEDDING_BUDGET, _WARM_START_BUDGET, _METHOD_BUDGET = 30_000, 30_000, 18_000
_REFIT_BUDGET = 36_000  # the method's, where a refit follows; its steps are cheaper
_MIRRORS_BUDGET = 15_000
_THOROUGH = 3  # multiplies the budget of every stage that takes steps
_STUDENT_BUDGET = 50_000  # in training images of 112 px, which cost a small CNN about as much as that pass


def resolve(recipe: Recipe, catalog: Catalog, hardware: Hardware) -> ResolvedRecipe:
    tables = recipe.tables()
    model, method, train, warm_start = (tables[name] for name in ("model", "method", "train", "warm_start"))
    train |= {"device": str(hardware.device), "precision": hardware.precision}
    encoders = zip((model, *warm_start["encoders"]), (recipe.model, *recipe.warm_start.encoders), strict=True)
    for table, encoder in encoders:
        if encoder.image_size == AUTO:
            table["image_size"] = _image_size(encoder, catalog, hardware)
    if warm_start["balanced"] == AUTO:
        del warm_start["balanced"]
    if method.get("teacher_hash") == AUTO:
        method["teacher_hash"] = load_checkpoint(Path(method["teacher"])).weights_hash()

    if recipe.frozen:
        train["steps"] = warm_start["steps"] = 0

    pool = len(catalog.rows("train"))
    _resolve_refit(recipe, tables, hardware)
    refits, size = train.get("refit") and not recipe.frozen, train.get("image_size", model["image_size"])
    speed = _speed(hardware) * (_THOROUGH if recipe.train.effort == "thorough" else 1)
    passes = speed * (_USUAL / size) ** 2  # forward passes for each unit of a budget
    if refits:  # the refit does the warm start's work, so all the time goes to the method
        _fill(warm_start, steps=0)
    if refits and (recipe.model.pretrained or recipe.model.weights):
        _fill(warm_start, mirrors=len(MIRRORS) * pool <= _MIRRORS_BUDGET * speed)
        if hardware.device.type != "cuda":  # the lower blocks hardly change in a short run, yet cost as much
            _fill(train, frozen_blocks=depth_of(recipe.model) // 3)
    _fill(warm_start, mirrors=None)
    _fill(train, frozen_blocks=None)
    # Without CUDA, large images get small batches: more steps in the same time, in half the memory.
    batch = 32 if hardware.device.type == "cuda" else 16 if size <= 140 and (speed > 1 or not refits) else 8
    if not recipe.frozen and AUTO in (train["labeled_batch"], train["unlabeled_batch"], warm_start["batch"]):
        batch = fitting_batch(recipe, size, hardware, batch)
    if recipe.method.name == "distill":
        _fill(train, labeled_batch=4 * batch)
        student_batch = train["labeled_batch"]
        _fill(train, steps=_steps(_STUDENT_BUDGET * passes / student_batch, 40 * pool / student_batch))
    _fill(train, labeled_batch=batch, unlabeled_batch=batch)
    _fill(warm_start, batch=2 * batch)
    # A backward pass costs two forward ones, and MaskMatch trains on each image about three times.
    step_cost = 9 * (train["labeled_batch"] + train["unlabeled_batch"])
    budget = _REFIT_BUDGET if refits else _METHOD_BUDGET
    _fill(train, steps=_steps(budget * passes / step_cost, 10 * pool / train["unlabeled_batch"]))
    warm_batch = warm_start["batch"]
    _fill(warm_start, steps=_steps(_WARM_START_BUDGET * passes / (3 * warm_batch), 5 * pool / warm_batch))

    steps = train["steps"]
    _fill(train, log_every=min(max(steps // 50, 1), 256), eval_every=max(steps // 2, 250))
    # Running averages span about a tenth of the run, and at most 1,000 steps as in the paper.
    _fill(method, momentum=_decay(max(steps / 10, 2)))
    # The weights' EMA spans at least 30 steps, or a short run would keep the noise of its last small batches.
    for table in (method, tables["optimizer"]):
        _fill(table, ema=_decay(max(steps / 10, min(steps, 30), 2)))
    return ResolvedRecipe.model_validate(tables)


def _resolve_refit(recipe: Recipe, tables: Tables, hardware: Hardware) -> None:
    """Settles train.refit, train.image_size and the keys that depend on them."""
    train, size = tables["train"], tables["model"]["image_size"]
    if recipe.frozen:
        train.pop("image_size", None)
    patch = patch_size(recipe.model) if {train.get("refit"), train.get("image_size")} - {None, False} else 1
    _fill(train, refit=patch > 1 and recipe.warm_started and recipe.model.head == "fitted" and not recipe.frozen)
    refits = train.get("refit")
    # Many steps at few pixels teach more than few at many. A GPU has time for both.
    if refits and patch > 1 and train.get("image_size") == AUTO:
        if hardware.device.type != "cuda":
            train["image_size"] = min(in_whole_patches(_USUAL, patch), size)
        elif (fitting := fitting_size(recipe, size, patch, hardware)) < size:
            train["image_size"] = fitting
    _fill(train, image_size=None)
    if refits and patch == 1:
        raise UserError(f"train.refit needs a plain ViT, which {recipe.model.name} is not. Set it to false.")
    if train.get("image_size") is None:
        train.pop("image_size", None)
    elif not refits or train["image_size"] % patch or train["image_size"] > size:
        raise UserError(
            f"train.image_size needs train.refit, and must be a multiple of the patch size, at most {size} px."
        )
    for name, values in REFIT_VALUES.items():
        usual = type(getattr(recipe, name)).model_fields
        for key in values.keys() & usual.keys():
            _fill(tables[name], **{key: values[key] if refits else usual[key].default})


def _image_size(encoder: EncoderSettings, catalog: Catalog, hardware: Hardware) -> int:
    patch, config = patch_size(encoder), published_config(encoder.name)
    if patch == 1 and config.fixed_input_size:
        return config.input_size[-1]
    rows = catalog.rows("train")
    useful = min(max(_typical_side(catalog, rows) * _ENLARGEMENT, _USUAL), _LARGEST)
    affordable = _USUAL * math.sqrt(_EMBEDDING_BUDGET * _speed(hardware) / len(rows))
    size = min(useful, max(affordable, _USUAL), 16 * patch if patch > 1 else _LARGEST)
    # Few distinct sizes, so that adding some images seldom changes it and with it the caches.
    unit = 2 * patch if patch > 1 else 32
    return max(round(size / unit) * unit, unit, 8)


def _speed(hardware: Hardware) -> float:
    """Rough throughput, with two CPU cores in bf16 as 1."""
    if hardware.device.type != "cpu":
        return 24 if hardware.device.type == "cuda" else 3
    return min(torch.get_num_threads(), 8) / 2 * (1 if hardware.precision == "bf16" else 0.4)


def _typical_side(catalog: Catalog, rows: np.ndarray) -> float:
    items = [catalog.items[row] for row in rows[:: math.ceil(len(rows) / 15)]]
    results = in_parallel(lambda item: read_item(item, Decoding(_LARGEST, "bilinear", None)), items)
    sides = [max(result.pixels.shape[:2]) for result in results if isinstance(result, Decoded)]
    return float(np.median(sides)) if sides else _LARGEST


def _steps(affordable: float, useful: float) -> int:
    return max(round(min(affordable, useful) / 10) * 10, 20)


def _decay(span: float) -> float:
    """The decay of an exponential moving average over about `span` steps."""
    return round(1 - 1 / min(span, 1000), 6)


def _fill(table: Tables, **values: Any) -> None:
    """Sets those of the keys that are `auto`."""
    table |= {key: value for key, value in values.items() if table.get(key) == AUTO}
