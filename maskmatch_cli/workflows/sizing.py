"""What `auto` becomes, given the data and the kind of hardware. Nothing is timed, so the choice repeats."""

import math
from typing import Any

import numpy as np
import torch

from maskmatch_cli.data.catalog import Catalog
from maskmatch_cli.data.reading import Decoded, Decoding, in_parallel, read_item
from maskmatch_cli.engine.hardware import Hardware
from maskmatch_cli.models.build import patch_size, published_config
from maskmatch_cli.recipe.fields import Table, settled
from maskmatch_cli.recipe.schema import EncoderSettings, Recipe

_USUAL, _LARGEST = 112, 224
_ENLARGEMENT = 1.75  # pretrained models see small images better when enlarged
# What a stage may spend, in images of 112 px through one forward pass, on hardware of speed 1.
_EMBEDDING_BUDGET, _WARM_START_BUDGET, _METHOD_BUDGET = 30_000, 30_000, 18_000
_STUDENT_BUDGET = 50_000  # in training images of 112 px, which cost a small CNN about as much as that pass


def resolve(recipe: Recipe, catalog: Catalog, hardware: Hardware) -> Recipe:
    recipe = recipe.model_copy(deep=True)
    train, warm_start = recipe.train, recipe.warm_start
    train.device, train.precision = str(hardware.device), hardware.precision  # type: ignore[assignment]
    for encoder in (recipe.model, *warm_start.encoders):
        size_encoder(encoder, catalog, hardware)

    pool = len(catalog.rows("train"))
    passes = _speed(hardware) * (_USUAL / settled(recipe.model.image_size)) ** 2  # for each image of a budget
    # Off CUDA, large images get small batches: more steps in the same time, in half the memory.
    batch = 32 if hardware.device.type == "cuda" else 16 if settled(recipe.model.image_size) <= 140 else 8
    if recipe.method.name == "distill":
        _fill(train, labeled_batch=4 * batch)
        taught = settled(train.labeled_batch)
        _fill(train, steps=_steps(_STUDENT_BUDGET * passes / taught, 40 * pool / taught))
    _fill(train, labeled_batch=batch, unlabeled_batch=batch)
    _fill(warm_start, batch=2 * batch)
    # A backward pass costs two forward ones, and MaskMatch trains on each image about three times.
    step_cost = 9 * (settled(train.labeled_batch) + settled(train.unlabeled_batch))
    _fill(train, steps=_steps(_METHOD_BUDGET * passes / step_cost, 10 * pool / settled(train.unlabeled_batch)))
    warm_batch = settled(warm_start.batch)
    _fill(warm_start, steps=_steps(_WARM_START_BUDGET * passes / (3 * warm_batch), 5 * pool / warm_batch))

    steps = settled(train.steps)
    _fill(train, log_every=min(max(steps // 50, 1), 256), eval_every=max(steps // 2, 250))
    # Running averages remember about a tenth of the run, and at most 1,000 steps as in the paper.
    _fill(recipe.method, momentum=_decay(max(steps / 10, 2)))
    # The weights' average remembers 30 at least, or a short run would keep the noise of its last small batches.
    for table in (recipe.method, recipe.optimizer):
        _fill(table, ema=_decay(max(steps / 10, min(steps, 30), 2)))
    return recipe


def size_encoder(encoder: EncoderSettings, catalog: Catalog, hardware: Hardware) -> None:
    if encoder.image_size != "auto":
        return
    patch, config = patch_size(encoder), published_config(encoder.name)
    if patch == 1 and config.fixed_input_size:
        encoder.image_size = config.input_size[-1]
        return
    rows = catalog.rows("train")
    useful = min(max(_typical_side(catalog, rows) * _ENLARGEMENT, _USUAL), _LARGEST)
    affordable = _USUAL * math.sqrt(_EMBEDDING_BUDGET * _speed(hardware) / len(rows))
    size = min(useful, max(affordable, _USUAL), 16 * patch if patch > 1 else _LARGEST)
    # Few distinct sizes, so that adding some images seldom changes it and with it the caches.
    unit = 2 * patch if patch > 1 else 32
    encoder.image_size = max(round(size / unit) * unit, unit, 8)


def _speed(hardware: Hardware) -> float:
    """Rough throughput, with two CPU cores in bf16 as 1."""
    if hardware.device.type != "cpu":
        return 24 if hardware.device.type == "cuda" else 3
    return min(torch.get_num_threads(), 8) / 2 * (1 if hardware.precision == "bf16" else 0.4)


def _typical_side(catalog: Catalog, rows: np.ndarray) -> float:
    items = [catalog.entries[row].item for row in rows[:: -(-len(rows) // 15)]]
    results = in_parallel(lambda item: read_item(item, Decoding(_LARGEST, "bilinear", None)), items)
    sides = [max(result.pixels.shape[:2]) for result in results if isinstance(result, Decoded)]
    return float(np.median(sides)) if sides else _LARGEST


def _steps(affordable: float, useful: float) -> int:
    return max(round(min(affordable, useful) / 10) * 10, 20)


def _decay(remembered: float) -> float:
    return round(1 - 1 / min(remembered, 1000), 6)


def _fill(table: Table, **values: Any) -> None:
    for key, value in values.items():
        if getattr(table, key, None) == "auto":
            setattr(table, key, value)
