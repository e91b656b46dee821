"""Everything that `train` would do before its first step, then a few timed steps and a picture."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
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
from maskmatch_cli.data.images import Images
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.engine.acceleration import EAGER_STEPS, Acceleration
from maskmatch_cli.engine.learner import Learner
from maskmatch_cli.engine.loop import Stage
from maskmatch_cli.inference.batches import Inference, batch_size
from maskmatch_cli.models.build import empty_classifier, pretrained_classifier
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.outputs import Output
from maskmatch_cli.pipeline.cost import pool_seconds, seconds_a_call
from maskmatch_cli.pipeline.describe import data_facts, describe_plan
from maskmatch_cli.pipeline.embed import encoder_and_images, mirrored_views
from maskmatch_cli.pipeline.evaluation import sample_rows
from maskmatch_cli.pipeline.heads import HEAD_IMAGES
from maskmatch_cli.pipeline.open_data import open_dataset
from maskmatch_cli.pipeline.provenance import inherited_images
from maskmatch_cli.pipeline.rejection import EMBEDDED_FOR_REJECTION
from maskmatch_cli.pipeline.resolve import resolve
from maskmatch_cli.pipeline.sizing import refuse_oversized
from maskmatch_cli.pipeline.stages import trial_stages
from maskmatch_cli.pool.embeddings import count_missing
from maskmatch_cli.recipe.loading import load_recipe
from maskmatch_cli.recipe.schema import SIGLIP, EncoderSettings, ResolvedRecipe
from maskmatch_cli.report.sheet import draw_sheet, sheet_output

_SHEET_COLUMNS = 8
_LONGEST_STARTUP = 10  # seconds, besides the listing; a Python program may have been running for long


def check(target: str | Path, sheet: Path, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    requested, output = load_recipe(target, overrides), sheet_output(sheet)
    hardware = Hardware.choose(requested.train.device, requested.train.precision)
    catalog = build_catalog(requested.data, requested.seed, requested.named_classes)
    recipe = resolve(requested, catalog, hardware)
    startup = min(time.time() - psutil.Process().create_time(), _LONGEST_STARTUP + len(catalog.items) / 50_000)
    refuse_oversized(recipe, int(recipe.train.image_size or recipe.model.image_size), hardware)
    dataset = open_dataset(catalog, recipe, inherited_images(recipe))
    torch.manual_seed(recipe.seed)  # as a run does, so that random weights find their embeddings in the cache
    classifier = pretrained_classifier(recipe.model, dataset.images.preprocessing, len(catalog.classes))
    # A run takes as long to get this far, less the decoding, which is now done. It builds its model three times.
    seconds = startup + 3 * seconds_a_call(lambda: empty_classifier(recipe.model, dataset.images.preprocessing, 0))
    seconds += _frozen_seconds(recipe, dataset, classifier.place(hardware.device), hardware)

    # A threshold that follows each batch from 1/C accepts images from the first step on, as a run does later.
    accepting = {"initial_threshold": "uniform", "momentum": 0.999, "threshold": 0.0}
    timed = recipe.model_copy(update={"method": recipe.method.model_copy(update=accepting)})
    stages = trial_stages(timed, dataset, classifier)
    resident = [psutil.Process().memory_info().rss]  # memory peaks between the forward and the backward pass
    for stage in stages:
        stage.method.register_forward_hook(lambda *_: resident.append(psutil.Process().memory_info().rss))
    if stages:
        seconds += sum(stage.steps * _step_seconds(stage, hardware) for stage in stages)
        evaluations = sum(math.ceil(stage.steps / recipe.train.eval_every) for stage in stages)
        evaluated = sum(map(len, dataset.held_out.values())) + len(sample_rows(dataset))
        images = dataset.at_size(recipe.train.image_size).images
        seconds += evaluations * evaluated * _image_seconds(classifier, images, replace(hardware, int8=False))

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


def _frozen_seconds(recipe: ResolvedRecipe, dataset: Dataset, classifier: Classifier, hardware: Hardware) -> float:
    """Of all but the steps: embedding what the cache lacks, label inference, and the heads."""
    pool = dataset.pool if recipe.warm_started else dataset.labeled
    held_out = np.concatenate([pool[:0], *dataset.held_out.values()])
    own = pool[:0] if recipe.warm_started and recipe.warm_start.encoders else pool
    if recipe.frozen:
        images = count_missing(classifier, dataset.images, np.union1d(own, held_out), hardware)
    else:
        images = count_missing(classifier, dataset.images, own, hardware)
        if recipe.refits or recipe.rejects:  # the fine-tuned model embeds a sample of the pool
            images += len(held_out) + min(len(dataset.pool), HEAD_IMAGES if recipe.refits else EMBEDDED_FOR_REJECTION)
    seconds = images * _image_seconds(classifier, dataset.images, hardware) if images else 0.0
    encoders = [*recipe.warm_start.encoders, *([EncoderSettings(**SIGLIP)] if recipe.named else ())]
    views = mirrored_views(recipe, dataset.catalog, hardware) if recipe.warm_start.mirrors else []
    if recipe.warm_started:
        views += [encoder_and_images(recipe, encoder, dataset.catalog, hardware) for encoder in encoders]
    for embedder, pictures in views:
        if missing := count_missing(embedder, pictures, pool, hardware):
            seconds += missing * _image_seconds(embedder, pictures, hardware)
    if not len(pool) or (recipe.model.head == "random" and not recipe.frozen):
        return seconds
    one = dataset.images.take(pool[:1])
    features = Inference(classifier, replace(hardware, int8=False)).descriptors(one).numel() * max(len(encoders), 1)
    heads = 3 if recipe.refits else 1
    return seconds + pool_seconds(len(pool), len(dataset.labeled), classifier.classes, features, heads)


def _step_seconds(stage: Stage, hardware: Hardware) -> float:
    acceleration = Acceleration(captured=hardware.device.type == "cuda")
    learner = Learner(stage.method, stage.optimizer, stage.steps, hardware, acceleration)
    batches = stage.loader.batches(stage.method, hardware.device, 0, EAGER_STEPS + 2)
    for _ in range(EAGER_STEPS * acceleration.captured):
        learner.step(next(batches), 0)

    def step() -> None:
        learner.step(next(batches), 0)
        learner.parameters[0].sum().item()  # waits for the device

    return seconds_a_call(step)


def _image_seconds(classifier: Classifier, images: Images, hardware: Hardware) -> float:
    p, inference = images.preprocessing, Inference(classifier, hardware)
    batch = torch.zeros(batch_size(p.image_size, hardware), p.channels, p.image_size, p.image_size, dtype=torch.uint8)
    return seconds_a_call(lambda: inference.descriptors(batch)) / len(batch)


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
