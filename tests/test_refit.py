"""`normal` and `thorough`: steps at few pixels, a new head, and the comparison with the start."""

import signal
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import TINY, assert_same_run, dataset_of, metrics, photo_folder, sets, weights
from timm.layers import resample_abs_pos_embed
from torch.testing import assert_close

import maskmatch_cli
from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.data.images import MIRRORS, Images
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.inference.batches import Inference
from maskmatch_cli.models.build import empty_classifier
from maskmatch_cli.models.vit import ViTClassifier
from maskmatch_cli.pipeline import refit, training
from maskmatch_cli.pipeline.resolve import resolve
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.recipe.loading import load_recipe
from maskmatch_cli.runs.checkpoint import HeadTargets

SMALLER = {"train.image_size": 8, "warm_start.steps": "auto"}


def encoder_of(run):
    return {name: tensor for name, tensor in weights(run).items() if not name.startswith("head.")}


@pytest.mark.parametrize("options", [{}, {"no_embed_class": True, "reg_tokens": 2}, {"dynamic_img_size": True}])
def test_a_vit_takes_smaller_images_as_timm_would_with_resampled_positions(options):
    torch.manual_seed(0)
    large, small = (timm.create_model("test_vit", img_size=size, patch_size=4, **options).eval() for size in (20, 12))
    prefix = 0 if large.no_embed_class else large.num_prefix_tokens
    positions = resample_abs_pos_embed(large.pos_embed, [3, 3], num_prefix_tokens=prefix)
    small.load_state_dict(large.state_dict() | {"pos_embed": positions})
    classifier, images = ViTClassifier(large, [0.0] * 3, [1.0] * 3), torch.rand(2, 3, 12, 12)
    classifier.accept_size(12)
    assert_close(classifier(images), small(images), rtol=0, atol=1e-5)
    assert "resampling" not in classifier.state_dict()


def test_normal_trains_all_four_losses_at_few_pixels_and_ships_a_model_at_full_size(cli, monkeypatch):
    drawn, take_to = set(), Images.take_to
    monkeypatch.setattr(
        Images, "take_to", lambda *arguments: drawn.update(arguments[2].tolist()) or take_to(*arguments)
    )
    root = photo_folder(Path("p"), labeled=4, test=3)
    result = cli("train", root, "--out", "run", *sets(SMALLER | {"train.steps": 30}), "--json")
    assert "30 maskmatch steps of 4 + 4 images at 8 px, then a new head" in result.err
    assert {record["stage"] for record in metrics("run")} == {"train"}
    assert all(
        any(record[f"loss_{term}"] for record in metrics("run"))
        for term in ("supervised", "unsupervised", "mae", "sdt")
    )
    assert result.json["fine_tuning"]["kept"] and len(drawn) == 48 - 16  # a third of so small a pool is withheld
    model = maskmatch_cli.load("run")
    assert model.preprocessing.image_size == 16 and model.checkpoint.head
    assert cli("eval", "run", "--json").json["error"] == result.json["test_error"] == 0
    assert "picture_reconstructed" in np.load("run/diagnostics.npz")


def test_a_ruinous_rate_ships_the_start_and_says_so(cli):
    digits = {"data.labels_per_class": 10, "model.image_size": 8, "model.patch_size": 2, "train.steps": 20}
    quick = cli("train", "digits", "--effort", "quick", "--out", "quick", *sets(digits), "--json").json
    ruinous = digits | {"optimizer.lr": 1.0, "optimizer.ema": 0.0, "warm_start.steps": 0}
    assert "Fine-tuning made the model worse" in cli("train", "digits", "--out", "run", *sets(ruinous)).out
    (run,) = cli("report", "run", "--html", "r.html", "--json").json["runs"]
    assert (
        run["fine_tuning"]["broken"] > run["fine_tuning"]["mended"]
        and "made the model worse" in Path("r.html").read_text()
    )
    assert run["test_error"] == quick["test_error"]
    assert_close(encoder_of("run"), encoder_of("quick"), rtol=0, atol=0)


def test_a_pool_with_too_few_withheld_images_to_tell_is_judged_on_all(monkeypatch):
    def with_blank_encoder(checkpoint, plan, tuned, *others):
        tuned.backbone.patch_embed.proj.weight.data.zero_()
        return refit.refit(checkpoint, plan, tuned, *others)

    monkeypatch.setattr(training, "refit", with_blank_encoder)
    summary = maskmatch_cli.train(photo_folder(Path("p"), unlabeled=2, test=2), "run", TINY).summary
    assert not summary["fine_tuning"]["kept"] and summary["fine_tuning"]["images"] > 4 and summary["test_error"] == 0


@pytest.mark.parametrize(("broken", "mended", "kept"), [(0, 0, True), (4, 0, True), (5, 0, False), (12, 6, True)])
def test_only_a_clear_loss_counts(broken, mended, kept):
    labels = torch.zeros(40, dtype=torch.long)
    before, after = torch.tensor([1.0, 0.0]).repeat(2, 40, 1)
    before[:mended, 1], after[40 - broken :, 1] = 2, 2
    comparison = refit.compare(HeadTargets(torch.zeros(40, 2), labels, 0.1), np.arange(40), before, after)
    assert (comparison.images, comparison.broken, comparison.mended, comparison.kept) == (40, broken, mended, kept)


def test_a_run_that_is_stopped_during_the_refit_ends_the_same(cli, monkeypatch):
    root = photo_folder(Path("p"), test=2)
    cli("train", root, "--out", "whole", *sets(SMALLER))
    with monkeypatch.context() as patch:
        patch.setattr(training, "refit", lambda *_: signal.raise_signal(signal.SIGTERM))
        cli("train", root, "--out", "parts", *sets(SMALLER), code=143)
    assert len(cli("predict", "parts", root / "test", "--json").json) == 6
    monkeypatch.setenv("MASKMATCH_CACHE", "another cache")
    cli("train", root, "--out", "parts", *sets(SMALLER))
    assert_same_run("whole", "parts")


def resolved(target, overrides=None):
    recipe = load_recipe(target, overrides)
    return resolve(recipe, build_catalog(recipe.data, 0), Hardware(torch.device("cpu"), "fp32"))


def test_an_effort_supplies_only_what_the_recipe_leaves_unset():
    root = photo_folder(Path("p"), unlabeled=200)
    size = {"model.image_size": 224}
    normal, thorough = resolved(root, size), resolved(root, size | {"train.effort": "thorough"})
    assert (normal.train.image_size, normal.warm_start.steps, normal.optimizer.lr) == (112, 0, 6e-5)
    assert len(thorough.warm_start.encoders) == 3 and not normal.warm_start.encoders
    assert thorough.train.steps * thorough.train.labeled_batch > 2 * normal.train.steps * normal.train.labeled_batch
    stated = resolved(root, {"train.effort": "thorough", "optimizer.lr": 1e-5, "warm_start.encoders": []})
    assert stated.optimizer.lr == 1e-5 and not stated.warm_start.encoders
    for plain in ({"train.refit": False}, {"warm_start.enabled": False}, {"model.name": "resnet18"}):
        recipe = resolved(root, plain)
        assert (recipe.refits, recipe.train.image_size, recipe.optimizer.lr, recipe.method.decoder_depth) == (
            False,
            None,
            1e-5,
            4,
        )


def test_supervised_with_a_refit_learns_the_inferred_labels():
    overrides = TINY | {"method.name": "supervised", "train.refit": True}
    summary = maskmatch_cli.train(photo_folder(Path("p")), "run", overrides).summary
    assert summary["fine_tuning"]["images"] > 0 and summary["warm_start_steps"] == 4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.image_size": 10}, "multiple of the patch size"),
        ({"train.image_size": 32}, "at most 16 px"),
        ({"train.image_size": 8, "train.refit": False}, "needs train.refit"),
        ({"train.refit": True, "warm_start.enabled": False}, "needs the warm start"),
        ({"train.refit": True, "model.name": "test_resnet", "model.patch_size": None}, "needs a plain ViT"),
    ],
)
def test_what_cannot_be_refitted_is_refused(cli, overrides, message):
    assert message in cli("train", photo_folder(Path("p")), *sets(overrides), code=2).err


def test_frozen_blocks_stay_and_mirror_images_are_embedded_once(monkeypatch):
    root, embedded, descriptors = photo_folder(Path("p"), test=2), [], Inference.descriptors
    overrides = TINY | {"train.frozen_blocks": 2, "warm_start.mirrors": True, "warm_start.steps": 0}
    start = weights(maskmatch_cli.train(root, "start", overrides | {"train.effort": "quick"}).folder)
    monkeypatch.setattr(Inference, "descriptors", lambda own, x: embedded.append(len(x)) or descriptors(own, x))
    run = maskmatch_cli.train(root, "again", overrides | {"train.effort": "quick"})
    assert not embedded and run.summary["test_error"] == 0
    tuned = weights(maskmatch_cli.train(root, "tuned", overrides).folder)
    changed = {name.split(".")[1] for name in tuned if "blocks" in name and not torch.equal(tuned[name], start[name])}
    assert changed == {"2", "3", "4", "5"} and torch.equal(tuned["pos_embed"], start["pos_embed"])


def test_each_mirror_has_embeddings_of_its_own():
    dataset, hardware = dataset_of(photo_folder(Path("p"))), Hardware.choose("cpu", "fp32")
    store, preprocessing = dataset.images.store, dataset.images.preprocessing
    classifier = empty_classifier(load_recipe("p", TINY).model, preprocessing, 3)
    views = [Images(store, preprocessing, mirror) for mirror in (None, *MIRRORS)]
    assert torch.equal(views[1].take(dataset.pool), views[0].take(dataset.pool).flip(3))
    features = [Embeddings(classifier, view, dataset.pool, hardware).features() for view in views]
    assert len(torch.stack(features).unique(dim=0)) == 4
