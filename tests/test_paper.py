"""The published protocol: its data formats, views and recipes, on miniature files in the true layouts."""

import io
import tarfile
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import TRAINABLE, dataset_of, labels_of, metrics, save, sets
from PIL import Image
from torchvision import transforms

from maskmatch_cli.augment.crop import CROP_DRAWS, resized_crop
from maskmatch_cli.augment.weak import weak_view
from maskmatch_cli.recipe.augment import AugmentSettings
from maskmatch_cli.recipe.loading import load_recipe
from maskmatch_cli.recipe.methods import METHODS

OWN_WEIGHTS = {"model.weights": None, "data.labels_per_class": 1}
RANDOM = np.random.default_rng(0)


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setenv("MASKMATCH_DATA", "data")
    Path("data").mkdir()
    return Path("data")


@pytest.mark.parametrize("packed", [False, True])
def test_stl10(cli, data, packed):
    images = RANDOM.integers(256, size=(6, 96, 96, 3), dtype=np.uint8)
    files = {
        f"{part}_X.bin": (images ^ n).transpose(0, 3, 2, 1).tobytes()
        for n, part in enumerate(("train", "unlabeled", "test"))
    }
    files |= {"train_y.bin": bytes([1, 2] * 3), "test_y.bin": bytes([2, 1] * 3), "class_names.txt": b"airplane\nbird\n"}
    with tarfile.open(data / "stl10_binary.tar.gz" if packed else "elsewhere.tar.gz", "w:gz") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(f"stl10_binary/{name}")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    if not packed:
        with tarfile.open("elsewhere.tar.gz") as archive:
            archive.extractall(data, filter="data")
    dataset = dataset_of("stl10", {"model.image_size": 96})
    assert dataset.catalog.classes == ["airplane", "bird"] and len(dataset.pool) == 12
    assert dataset.labels.tolist() == [0, 1] * 3 + [-1] * 6 + [1, 0] * 3
    assert np.array_equal(dataset.images.take(np.arange(6)).permute(0, 2, 3, 1), images)
    cli("train", "paper/stl10_40", *sets(OWN_WEIGHTS))


def test_tissuemnist(cli, data):
    parts = {"train": 16, "val": 4, "test": 8}
    arrays = {f"{part}_images": RANDOM.integers(256, size=(n, 28, 28), dtype=np.uint8) for part, n in parts.items()}
    np.savez(
        data / "tissuemnist.npz", **arrays, **{f"{part}_labels": np.arange(n)[:, None] % 8 for part, n in parts.items()}
    )
    summary = cli("train", "paper/tissuemnist_80", *sets(OWN_WEIGHTS), "--json").json
    legacy = np.random.RandomState(0)  # USB shuffles the pool, then each class
    legacy.shuffle(pool := np.arange(16))
    expected = sorted(f"train/{legacy.permutation(pool[pool % 8 == c])[0]:02}" for c in range(8))
    assert summary["labeled"] == expected and summary["val_error"] is None


@pytest.mark.parametrize(("root", "lists"), [("semi_aves", "."), ("semi_fgvc", "semi_aves")])
def test_semi_aves(cli, data, root, lists):
    assert "l_train_val.txt" in cli("train", "paper/semi_aves", code=2).err
    parts = {
        "l_train_val": {f"trainval_images/{c}/{n}.jpg": c for c in (2, 10) for n in range(2)},
        "u_train_in": {f"u_train_in/{n}.jpg": -1 for n in range(5)},
        "test": {f"test/{n}.jpg": c for n, c in enumerate((2, 10))},
    }
    (data / root / lists).mkdir(parents=True)
    for part, lines in parts.items():
        (data / root / lists / f"{part}.txt").write_text("".join(f"{name} {c}\n" for name, c in lines.items()))
    assert "incomplete" in cli("train", "paper/semi_aves", code=2).err
    for name in (name for lines in parts.values() for name in lines):
        save(data / root / name, like=name, size=(50, 70))

    overrides = {"model.weights": None, "model.image_size": 28}
    dataset = dataset_of("paper/semi_aves", overrides)
    assert dataset.catalog.classes == ["2", "10"] and dataset.catalog.names(dataset.unlabeled) == list(
        parts["u_train_in"]
    )
    assert dataset.images.take(dataset.pool, training=True).shape[2:] == (32, 32)
    image = Image.open(data / root / "test/0.jpg")
    expected = transforms.Compose([transforms.Resize(32), transforms.CenterCrop(28), transforms.PILToTensor()])(image)
    assert (dataset.images.take(dataset.held_out["test"])[0].int() - expected).abs().max() <= 2

    summary = cli("train", "paper/semi_aves", "--out", "run", *sets(overrides), "--json").json
    assert cli("eval", "run", "--json").json["error"] == summary["test_error"]
    cli("check", "paper/semi_aves", *sets(overrides)), cli("export", "run", "--format", "timm", "--out", "model")
    config = timm.create_model("local-dir:model", pretrained=True).pretrained_cfg
    assert (config["crop_pct"], config["crop_mode"]) == (0.875, "center")


def test_crops_of_a_larger_frame():
    images = torch.arange(36).view(1, 1, 6, 6).expand(400, -1, -1, -1)
    crops = weak_view(images, torch.rand(400, 5), AugmentSettings(shift=0), 4)
    assert set(crops[:, 0, 0, 0].tolist()) == {6 * top + left for top in range(3) for left in range(3)}
    assert (crops - crops[:, :, :1, :1] == images[0, 0, :4, :4]).all()


def test_resized_crops_are_distributed_like_torchvisions():
    torch.manual_seed(0)
    steps = torch.arange(0, 256, 4, dtype=torch.uint8).expand(64, 64)
    crops = resized_crop(
        torch.stack([steps, steps.T]).expand(1000, -1, -1, -1), torch.rand(1000, CROP_DRAWS), 32
    ).float()
    areas = ((crops.amax((2, 3)) - crops.amin((2, 3))) * 32 / 31 / 256).prod(1)
    boxes = torch.tensor(
        [transforms.RandomResizedCrop.get_params(steps, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1000)]
    )
    quantiles = torch.tensor([0.1, 0.5, 0.9])
    torch.testing.assert_close(
        areas.quantile(quantiles), (boxes[:, 2] * boxes[:, 3] / 64**2).quantile(quantiles), rtol=0, atol=0.06
    )


def test_a_checkpoint_in_usbs_form_is_loaded(cli):
    source = timm.create_model("test_vit", img_size=32, patch_size=4).state_dict()
    torch.save({"model": {f"module.{key}": value for key, value in source.items()}}, "usb.pth")
    arguments = sets({"model.weights": "usb.pth", "data.source": "digits", "train.steps": 1, "optimizer.lr": 1e-12})
    cli("train", "paper/eurosat_20", "--out", "run", *arguments)
    torch.testing.assert_close(
        torch.load("run/ckpt.pt")["model"]["blocks.3.mlp.fc1.weight"], source["blocks.3.mlp.fc1.weight"]
    )
    assert "model.weights" in cli("train", "paper/eurosat_20", *arguments, "--set", "model.name=test_vit2", code=2).err


@pytest.mark.parametrize("name", TRAINABLE)
def test_every_method_trains_on_real_digits(cli, name):
    """On a CNN wherever the method needs no patches."""
    cnn = {"model.name": "test_resnet", "model.patch_size": None, "model.image_size": 32} if name != "maskmatch" else {}
    overrides = {"method.name": name, "warm_start.enabled": False, "model.head": "random", "optimizer.lr": 2e-3}
    overrides |= {} if cnn else {"method.momentum": 0.999}  # or a random ViT accepts its own noise at once
    overrides |= {"data.validation": 0.05, "train.steps": 24, "train.labeled_batch": 20, "train.log_every": 6}
    cli("train", "digits_20", "--out", "run", *sets(overrides | cnn))
    first, *_, last = metrics("run")
    assert last["loss_supervised"] < first["loss_supervised"]
    assert ("class_accepted" in last) == METHODS[name].uses_unlabeled


def test_only_the_upper_bound_sees_the_pools_labels():
    known = {name: labels_of("digits_20", {"method.name": name}).values() for name in ("supervised", "fullysupervised")}
    assert [sum(bool(label) and split == "train" for label, split in one) for one in known.values()] == [20, 1437]


@pytest.mark.parametrize("name", TRAINABLE)
def test_switching_method_brings_its_own_defaults(name):
    method = load_recipe("paper/tissuemnist_80", {"method.name": name}).method
    kept = {"weak_drop_path": True} if METHODS[name].uses_unlabeled else {}
    assert method.lambda_sdt == 0.05 if name == "maskmatch" else method == METHODS[name](**kept)
