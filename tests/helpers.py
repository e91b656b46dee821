"""A tiny model and generated images, so that tests need no download."""

import csv
import json
from collections import Counter
from pathlib import Path
from zlib import crc32

import numpy as np
import speck  # noqa: F401
import torch
from PIL import Image
from torch.testing import assert_close

from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.data.preprocessing import Preprocessing
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.engine.acceleration import Acceleration
from maskmatch_cli.engine.learner import Learner
from maskmatch_cli.methods import build_method
from maskmatch_cli.methods.base import Task
from maskmatch_cli.models.build import empty_classifier
from maskmatch_cli.pipeline.open_data import open_dataset
from maskmatch_cli.recipe.loading import load_recipe
from maskmatch_cli.recipe.methods import METHODS
from maskmatch_cli.recipe.schema import ModelSettings, OptimizerSettings
from maskmatch_cli.runs.folder import RunFolder

TINY = {
    "model.name": "test_vit",
    "model.pretrained": False,
    "model.image_size": 16,
    "model.patch_size": 4,
    "train.steps": 6,
    "train.labeled_batch": 4,
    "train.unlabeled_batch": 4,
    "train.device": "cpu",
    "warm_start.steps": 4,
    "warm_start.batch": 4,
}
TRAINABLE = [name for name in METHODS if name != "distill"]  # which needs a teacher
COLOURS = {"cat": (200, 40, 40), "dog": (40, 200, 40), "fox": (40, 40, 200)}


def sets(overrides=None):
    """`--set` arguments for the tiny model."""
    pairs = TINY | (overrides or {})
    return [
        word
        for key, value in pairs.items()
        for word in ("--set", f"{key}={'none' if value is None else json.dumps(value)}")
    ]


def pixels(name, colour=(128, 128, 128), size=(24, 20)):
    """Noise around a colour, fixed by `name`."""
    noise = np.random.default_rng(crc32(name.encode())).normal(0, 20, (*size, 3))
    return (noise + colour).clip(0, 255).astype(np.uint8)


def save(path, colour=(128, 128, 128), like=None, size=(24, 20)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels(like or path.name, colour, size)).save(path)
    return path


def photo_folder(root, labeled=2, unlabeled=12, test=0):
    """Class folders beside unlabeled/, and test/ if asked for. The counts are for each class."""
    for name, colour in COLOURS.items():
        for folder, kind, count in ((name, "l", labeled), ("unlabeled", "u", unlabeled), (f"test/{name}", "t", test)):
            for index in range(count):
                save(root / folder / f"{kind}-{name}-{index}.png", colour)
    return root


def loose_folder(root, count=12):
    """No labels at all. Each file's name begins with its class."""
    for name, colour in COLOURS.items():
        for index in range(count):
            save(Path(root, f"{name}-{index}.png"), colour)
    return Path(root)


def rows_of(path, delimiter=","):
    """A labels file's rows, by path."""
    lines = Path(path).read_text("utf-8-sig").splitlines() if Path(path).exists() else []
    return {row["path"]: row for row in csv.DictReader(lines, delimiter=delimiter)}


def fill(root, **counts):
    """Folders of grey noise images, called 0.png and so on."""
    for folder, count in counts.items():
        for index in range(count):
            save(Path(root, folder, f"{index}.png"), like=f"{root}/{folder}/{index}")
    return Path(root)


def write(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return Path(path)


def summary_of(target, overrides=None):
    """How many images are trained on under each label (None for none), and scored under each "split label"."""
    dataset = dataset_of(target, overrides)
    names = [*dataset.catalog.classes, *dataset.catalog.untrained, None]
    scored = [f"{split} {names[label]}" for split, rows in dataset.held_out.items() for label in dataset.labels[rows]]
    return dict(Counter([*(names[label] for label in dataset.labels[dataset.pool]), *scored]))


def dataset_of(target, overrides=None):
    recipe = load_recipe(target, TINY | (overrides or {}))
    return open_dataset(build_catalog(recipe.data, recipe.seed, recipe.named_classes), recipe)


def labels_of(target, overrides=None):
    """(label, split) by file name, as training would see them."""
    recipe = load_recipe(target, overrides)
    catalog = build_catalog(recipe.data, recipe.seed, recipe.named_classes)
    return {
        name.rpartition("/")[2]: ([*catalog.classes, *catalog.untrained][label] if label >= 0 else None, split)
        for name, label, split in zip(catalog.items.names, catalog.labels, catalog.splits.tolist(), strict=True)
    }


def rgb_preprocessing(size):
    return Preprocessing(size, "bicubic", [0.4, 0.5, 0.6], [0.2, 0.25, 0.3], 3, [0, 1, 2], [0, 1, 2], None, None)


def tiny_classifier(name="test_vit", classes=3, drop_path=0.0):
    torch.manual_seed(0)
    settings = ModelSettings(name=name, patch_size=4, drop_path=drop_path)
    classifier = empty_classifier(settings, rgb_preprocessing(12), classes)
    with torch.no_grad():  # timm's own start is so near the identity that it would hide mistakes
        for parameter in classifier.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return classifier


def method_of(name, model="test_vit", drop_path=0.0, drop_rows=False, labeled=3, unlabeled=5, **settings):
    settings = {key: 0.9 for key in ("momentum", "ema") if key in METHODS[name].model_fields} | settings
    classifier = tiny_classifier(model, drop_path=drop_path)
    classifier.drop_rows = drop_rows
    task = Task(torch.arange(2 * labeled) % 3, 2 * unlabeled, labeled, unlabeled, (3, 12, 12))
    return build_method(classifier, METHODS[name](**settings), task).double()


def random_batch(method, seed=0, dtype=torch.float64, progress=0.5):
    """From NumPy's generator, whose numbers are the same on every machine."""
    random, task = np.random.default_rng(seed), method.task
    shapes = {name: (task.rows(view.source), 3, 12, 12) for name, view in method.views.items()} | method.draws()
    batch = {name: torch.from_numpy(random.random(shape, np.float32)).to(dtype) for name, shape in shapes.items()}
    for name in method.views:  # a tint of its own, or all images would look alike to the model
        batch[name] = 0.3 * batch[name] + 0.7 * torch.from_numpy(random.random((len(batch[name]), 3, 1, 1), np.float32))
    for source in ("labeled", "unlabeled"):
        batch[f"{source}_index"] = torch.arange(task.rows(source)) + seed % 2 * task.rows(source)
    return batch | {"labels": task.labels[batch["labeled_index"]], "progress": torch.tensor(progress, dtype=dtype)}


def learner_of(method, device="cpu", acceleration=None):
    settings = OptimizerSettings(lr=1e-3, ema=0.9)
    return Learner(method, settings, 10, Hardware.choose(device, "fp32"), acceleration or Acceleration())


def weights(folder):
    return torch.load(Path(folder, "ckpt.pt"), weights_only=True)["model"]


def metrics(folder):
    return [{k: v for k, v in record.items() if k != "seconds"} for record in RunFolder(Path(folder)).read_metrics()]


def assert_same_run(first, second):
    assert_close(weights(first), weights(second), rtol=0, atol=0)
    assert metrics(first) == metrics(second)


def at_step(monkeypatch, count, action):
    """Calls `action(learner)` after the `count`th step from now."""
    step, calls = Learner.step, iter(range(1, 10**6))

    def wrapped(learner, *arguments):
        step(learner, *arguments)
        if next(calls) == count:
            action(learner)

    monkeypatch.setattr(Learner, "step", wrapped)
