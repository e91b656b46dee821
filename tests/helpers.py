"""A tiny model and generated images, so that tests need no download."""

import json
from zlib import crc32

import numpy as np
import torch
from PIL import Image

from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.data.preprocessing import Preprocessing
from maskmatch_cli.models.build import empty_classifier
from maskmatch_cli.recipe.loading import load_recipe
from maskmatch_cli.recipe.schema import ModelSettings
from maskmatch_cli.workflows.prepare import open_dataset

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
COLOURS = {"cat": (200, 40, 40), "dog": (40, 200, 40), "fox": (40, 40, 200)}


def sets(overrides=None):
    """`--set` arguments for the tiny model."""
    pairs = TINY | (overrides or {})
    return [word for key, value in pairs.items() for word in ("--set", f"{key}={json.dumps(value)}")]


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


def dataset_of(target, overrides=None):
    recipe = load_recipe(target, TINY | (overrides or {}))
    return open_dataset(build_catalog(recipe.data, recipe.seed), recipe)


def labels_of(target, overrides=None):
    """(label, split) by file name, as training would see them."""
    recipe = load_recipe(target, overrides)
    catalog = build_catalog(recipe.data, recipe.seed)
    return {
        entry.item.name.rpartition("/")[2]: (catalog.classes[label] if label >= 0 else None, split)
        for entry, label, split in zip(catalog.entries, catalog.labels, catalog.splits.tolist(), strict=True)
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


def random_batch(method, labeled=3, unlabeled=5, seed=0, dtype=torch.float64):
    torch.manual_seed(seed)
    rows = {"labeled": labeled, "unlabeled": unlabeled}
    batch = {name: torch.rand(rows[view.source], 3, 12, 12, dtype=dtype) for name, view in method.views.items()}
    batch |= {name: torch.rand(shape, dtype=dtype) for name, shape in method.draws(labeled, unlabeled).items()}
    return batch | {"labels": torch.randint(method.classifier.classes, (labeled,))}
