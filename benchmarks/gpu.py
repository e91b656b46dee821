"""The default model on a CUDA card, with random weights and 2,000 generated photos. It has never run on one.

python benchmarks/gpu.py [commands] [steps] [predict] [cards]
"""

import os
import sys
import tempfile
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from common import maskmatch
from PIL import Image
from speed import timed
from torchvision import datasets, transforms

import maskmatch_cli
from maskmatch_cli.console import stderr
from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.engine.acceleration import Acceleration
from maskmatch_cli.engine.learner import Learner
from maskmatch_cli.models.build import empty_classifier
from maskmatch_cli.pipeline.open_data import open_dataset
from maskmatch_cli.pipeline.resolve import resolve
from maskmatch_cli.pipeline.stages import trial_stages
from maskmatch_cli.recipe.loading import load_recipe

# Mirror images are what `auto` gives a pretrained model.
DEFAULT = {"model.pretrained": False, "data.labels_per_class": 10, "warm_start.mirrors": True}
QUICK = {"model.pretrained": False, "data.labels_per_class": 10, "train.effort": "quick"}
IMAGES, CLASSES, GIB = 2000, 5, 2**30


def generate(photos: Path) -> None:
    """JPEGs of 400 px. Each class has a colour of its own."""
    random = np.random.default_rng(0)
    colours = random.integers(128, size=(CLASSES, 3))
    for index in range(IMAGES):
        pixels = colours[index % CLASSES] + random.integers(128, size=(50, 50, 3))
        (photos / str(index % CLASSES)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).resize((400, 400)).save(photos / f"{index % CLASSES}/{index}.jpg")


def commands(photos: Path) -> None:
    """Each in a new process. `check` decodes the images, and `train` embeds them."""
    for name, settings in (("quick", QUICK), ("normal", DEFAULT)):
        scratch = photos.with_name(name)
        options = {"overrides": settings, "cache": scratch / "cache"}
        estimate = maskmatch("check", photos, "--out", photos.with_name(f"{name}.sheet.png"), **options).result
        run = maskmatch("train", photos, "--out", scratch / "run", **options)
        print(f"train, {name}: {run.seconds:.1f} s; check estimated {estimate['estimated_seconds']} s")
    predicted = maskmatch("predict", scratch / "run", photos, "--out", scratch / "predictions.csv")
    print(f"predict: {predicted.seconds:.1f} s")


def steps(photos: Path) -> None:
    hardware, requested = Hardware.choose("cuda"), load_recipe(photos, DEFAULT)
    catalog = build_catalog(requested.data, 0)
    recipe = resolve(requested, catalog, hardware)
    dataset = open_dataset(catalog, recipe)
    dataset.images.keep_on(hardware.device, dataset.pool, hardware.memory_for_images())
    kinds = {"eager": Acceleration(), "graph": Acceleration(captured=True), "compiled": Acceleration(True, True)}
    for name, acceleration in kinds.items():
        (stage,) = trial_stages(recipe, dataset, empty_classifier(recipe.model, dataset.images.preprocessing, CLASSES))
        learner = Learner(stage.method, stage.optimizer, 1000, hardware, acceleration)
        batches = enumerate(stage.loader.batches(stage.method, hardware.device, 0, 1000))

        def take(count, learner=learner, batches=batches):
            return timed(lambda: [learner.step(batch, step) for step, batch in islice(batches, count)], "cuda")

        start = take(13)
        print(f"{name}: {take(104) / 104 * 1000:.1f} ms a step with augmentation, after {start:.1f} s for the first 13")


def predict(photos: Path) -> None:
    """From files to labels, against timm in bf16 behind torchvision's loader with a worker for each core."""
    model = maskmatch_cli.load(maskmatch_cli.train(photos, photos.with_name("frozen"), QUICK).folder)
    prepare = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    folder = datasets.ImageFolder(photos, prepare)
    paths, folder.samples = [path for path, _ in folder.samples], folder.samples * 5

    @torch.no_grad()
    @torch.autocast("cuda", torch.bfloat16)
    def plain():
        for images, _ in torch.utils.data.DataLoader(folder, 128, num_workers=os.cpu_count(), pin_memory=True):
            model.classifier.backbone(images.to("cuda", non_blocking=True)).argmax(1).cpu()

    def ours():
        return list(model.predict(paths * 5))

    assert len(ours()) == len(folder)
    for name, work in (("predict", ours), ("timm", plain)):
        print(f"{name}: {len(folder) / min(timed(work, 'cuda') for _ in range(2)):,.0f} images/s")


def cards(photos: Path) -> None:
    """Whole default runs, sized for smaller cards and kept from taking more than such a card has."""
    total = torch.cuda.mem_get_info()[1]
    for size in (6, 8, 24):
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.set_per_process_memory_fraction(size * GIB / total)
        os.environ["MASKMATCH_CACHE"] = str(photos.with_name(f"cache-{size}"))
        with patch("torch.cuda.mem_get_info", lambda _, size=size: (size * GIB,) * 2):
            run = maskmatch_cli.train(photos, photos.with_name(f"card-{size}"), DEFAULT | {"train.steps": 30})
        batch = maskmatch_cli.load(run.folder, "cpu").checkpoint.recipe.train.labeled_batch
        print(f"{size} GiB: {batch} + {batch}, at most {torch.cuda.max_memory_reserved() / GIB:.1f} GiB reserved")


if __name__ == "__main__":
    stderr.quiet = True
    with tempfile.TemporaryDirectory() as root:
        os.environ["MASKMATCH_CACHE"] = f"{root}/cache"
        generate(Path(root, "photos"))
        for part in sys.argv[1:] or ("commands", "steps", "predict", "cards"):
            globals()[part](Path(root, "photos"))
