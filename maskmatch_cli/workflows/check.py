"""Everything that `train` would do before its first step, then a few timed steps and a picture."""

import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from maskmatch_cli.augment.mixup import mixup
from maskmatch_cli.augment.strong import strong_draws, strong_view
from maskmatch_cli.augment.weak import WEAK_DRAWS, weak_view
from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.data.draws import generator, uniform
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.engine.acceleration import EAGER_STEPS, Acceleration
from maskmatch_cli.engine.learner import Learner
from maskmatch_cli.engine.loop import Stage
from maskmatch_cli.inference.batches import Inference, batch_size
from maskmatch_cli.models.build import empty_classifier
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.outputs import Output
from maskmatch_cli.pipeline.describe import data_facts, describe_plan
from maskmatch_cli.pipeline.heads import HEAD_IMAGES
from maskmatch_cli.pipeline.open_data import open_dataset, open_images
from maskmatch_cli.pipeline.provenance import inherited_images
from maskmatch_cli.pipeline.resolve import resolve
from maskmatch_cli.pipeline.stages import trial_stages
from maskmatch_cli.recipe.loading import load_recipe
from maskmatch_cli.recipe.schema import SIGLIP, EncoderSettings, ResolvedRecipe
from maskmatch_cli.report.sheet import draw_sheet, sheet_output

_SHEET_COLUMNS = 8


def check(target: str | Path, sheet: Path, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    requested, output = load_recipe(target, overrides), sheet_output(sheet)
    hardware = Hardware.choose(requested.train.device, requested.train.precision)
    catalog = build_catalog(requested.data, requested.seed, requested.named_classes)
    recipe = resolve(requested, catalog, hardware)
    dataset = open_dataset(catalog, recipe, inherited_images(recipe))

    # Random weights cost the same as pretrained ones, and a threshold that follows each batch from 1/C
    # accepts images from the first step on, as a run does later.
    classifier = empty_classifier(recipe.model, dataset.images.preprocessing, len(catalog.classes)).place(
        hardware.device
    )
    accepting = {"initial_threshold": "uniform", "momentum": 0.999, "threshold": 0.0}
    timed = recipe.model_copy(update={"method": recipe.method.model_copy(update=accepting)})
    stages = trial_stages(timed, dataset, classifier)
    resident = [psutil.Process().memory_info().rss]  # memory peaks between the forward and the backward pass
    for stage in stages:
        stage.method.register_forward_hook(lambda *_: resident.append(psutil.Process().memory_info().rss))
    seconds = sum(stage.steps * _step_seconds(stage, hardware) for stage in stages)
    evaluations = sum(math.ceil(stage.steps / recipe.train.eval_every) for stage in stages)
    held_out, full_size = sum(map(len, dataset.held_out.values())), recipe.model.image_size
    if stages:
        size = recipe.train.image_size or full_size
        seconds += evaluations * held_out * _image_seconds(classifier, dataset, size, hardware)
    if recipe.frozen or recipe.refits:
        again = min(len(dataset.pool), HEAD_IMAGES) if recipe.refits else 0
        seconds += (held_out + again) * _image_seconds(classifier, dataset, full_size, hardware)
    encoders = [*(recipe.warm_start.encoders or [recipe.model]), *([EncoderSettings(**SIGLIP)] if recipe.named else ())]
    for encoder in encoders if recipe.warm_started else ():
        preprocessing = open_images(catalog, recipe.data, encoder)[0].preprocessing
        embedder = empty_classifier(encoder, preprocessing, 0).place(hardware.device)
        seconds += len(dataset.pool) * _image_seconds(embedder, dataset, encoder.image_size, hardware)

    _draw_views(recipe, dataset.at_size(recipe.train.image_size), stages, output)
    on_gpu = hardware.device.type == "cuda"
    memory = torch.cuda.max_memory_reserved(hardware.device) if on_gpu else max(resident)
    return data_facts(dataset) | {
        "plan": describe_plan(recipe, hardware),
        "recipe": recipe.tables(),
        "estimated_seconds": round(seconds),
        "estimated_memory_bytes": memory,
        "store_bytes": dataset.images.store.nbytes,
        "sheet": str(sheet),
    }


def _seconds_a_call(call: Callable[[], Tensor]) -> float:
    """`call` returns a tensor of its work, whose reading waits for the device."""
    call().sum().item()  # the first call pays for allocation and the choice of kernels
    began = time.perf_counter()
    call().sum().item()
    return time.perf_counter() - began


def _step_seconds(stage: Stage, hardware: Hardware) -> float:
    acceleration = Acceleration(captured=hardware.device.type == "cuda")
    learner = Learner(stage.method, stage.optimizer, stage.steps, hardware, acceleration)
    batches = stage.loader.batches(stage.method, hardware.device, 0, EAGER_STEPS + 2)
    for _ in range(EAGER_STEPS * acceleration.captured):
        learner.step(next(batches), 0)

    def step() -> Tensor:
        learner.step(next(batches), 0)
        return learner.parameters[0]

    return _seconds_a_call(step)


def _image_seconds(classifier: Classifier, dataset: Dataset, image_size: Any, hardware: Hardware) -> float:
    count = batch_size(image_size, hardware)
    images = torch.zeros(count, dataset.images.preprocessing.channels, image_size, image_size, dtype=torch.uint8)
    inference = Inference(classifier, hardware)
    return _seconds_a_call(lambda: inference.descriptors(images)) / count


def _draw_views(recipe: ResolvedRecipe, dataset: Dataset, stages: list[Stage], output: Output) -> None:
    rows = generator(recipe.seed, "sheet").permutation(dataset.pool)[:_SHEET_COLUMNS]
    images = dataset.images.take(rows, training=True).contiguous()
    size = dataset.images.preprocessing.image_size

    def draws(name: str, *shape: int) -> Tensor:
        return torch.from_numpy(uniform(recipe.seed, name, 0, (len(rows), *shape)))

    weak = weak_view(images, draws("weak", WEAK_DRAWS), recipe.augment, size)
    views = {
        "input": dataset.images.take(rows),
        "weak": weak,
        "strong": strong_view(images, draws("strong", strong_draws(recipe.augment)), recipe.augment, size),
        "mixed": mixup(weak.float(), torch.arange(len(rows)).roll(1), draws("share")).round().byte(),
    }
    for method in (stage.method for stage in stages):
        made = method.pictures(weak.to(method.classifier.mean.device) / 255, torch.Generator().manual_seed(0))
        if "masked" in made:
            views["masked"] = (255 * made["masked"]).round().byte().cpu()
    tiles = torch.cat(list(views.values()))[:, dataset.images.preprocessing.rgb]
    draw_sheet(tiles.permute(0, 2, 3, 1).numpy(), np.repeat(list(views), len(rows)).tolist(), len(rows), output)
