"""Cards, drivers, operating systems and libraries that differ from the usual ones."""

import io
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import timm
import torch
from helpers import TINY, at_step, photo_folder, sets
from timm.models import register_model
from timm.models.vision_transformer import VisionTransformer

import maskmatch_cli
from maskmatch_cli import files
from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.devices import nvidia
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.engine.acceleration import same_step
from maskmatch_cli.errors import UserError
from maskmatch_cli.inference.batches import Inference
from maskmatch_cli.pipeline.resolve import resolve
from maskmatch_cli.pipeline.sizing import refuse_oversized
from maskmatch_cli.recipe.identity import auto_keys, with_stored_autos
from maskmatch_cli.recipe.loading import load_recipe

__all__ = []


@register_model
def vit_without_config(pretrained=False, num_classes=0, in_chans=3, **_):
    return VisionTransformer(224, 8, in_chans, num_classes, embed_dim=16, depth=2, num_heads=1)


def on_card(monkeypatch, gibibytes, recipe, precision="bf16"):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (0, gibibytes * 2**30))
    hardware = Hardware(torch.device("cuda"), precision)
    return resolve(recipe, build_catalog(recipe.data, 0), hardware), hardware


def test_auto_fits_the_card_and_a_resume_keeps_its_sizes(monkeypatch):
    recipe = load_recipe(photo_folder(Path("p")), {"model.image_size": 224})
    resolved = {size: on_card(monkeypatch, size, recipe)[0] for size in (80, 8, 6, 2)}
    sizes = {size: (one.train.labeled_batch, one.train.image_size) for size, one in resolved.items()}
    assert sizes == {80: (32, None), 8: (16, None), 6: (8, None), 2: (8, 140)}
    for begun, now in ((2, 80), (80, 2)):
        again = on_card(monkeypatch, now, with_stored_autos(recipe, resolved[begun], auto_keys(recipe)))[0]
        assert again.train == resolved[begun].train


def test_a_stated_batch_that_cannot_fit_is_refused(monkeypatch):
    overrides = {"model.image_size": 224, "train.labeled_batch": 64, "train.unlabeled_batch": 64}
    recipe, hardware = on_card(monkeypatch, 6, load_recipe(photo_folder(Path("p")), overrides))
    with pytest.raises(UserError, match=r"64 \+ 64 images .* the GPU has 6"):
        refuse_oversized(recipe, 224, hardware)


@pytest.mark.parametrize(
    ("cuda", "card", "words"),
    [
        (None, ("RTX 4070", 581, 8.9), ("without CUDA", "cu130")),
        ("13.0", ("RTX 3060", 550, 8.6), ("driver, 550", "cu126")),
        (None, ("GTX 1080", 581, 6.1), ("cu126",)),
        ("13.0", ("RTX 5090", 570, 12.0), ("Update the driver", "cu130")),
    ],
)
def test_an_unusable_gpu_is_named_with_its_remedy(monkeypatch, capsys, cuda, card, words):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(nvidia, "_listed_card", lambda: card)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert Hardware.choose("auto").device.type != "cuda"
    told = capsys.readouterr().err
    assert all(word in told for word in (card[0], *words))
    with pytest.raises(UserError, match=card[0]):
        Hardware.choose("cuda")


def test_a_gpu_without_kernels_is_passed_over(monkeypatch, capsys):
    answers = {"is_available": True, "get_device_capability": (6, 1), "get_arch_list": ["sm_75", "sm_90a"]}
    for name, answer in (answers | {"get_device_name": "GTX 1080"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    assert Hardware.choose("auto").device.type != "cuda" and "no kernels for the GTX 1080" in capsys.readouterr().err


def test_a_replay_may_differ_by_rounding_but_not_by_a_lost_update():
    before = [torch.randn(50) for _ in range(30)]
    eager = [tensor + 0.01 * torch.randn(50) for tensor in before]
    assert same_step(before, eager, [tensor + 1e-5 for tensor in eager])
    assert not same_step(before, eager, before[:5] + eager[5:])
    assert not same_step(before, eager, [tensor * torch.nan for tensor in eager])


def test_running_out_of_memory_in_predict_is_explained(cli, trained, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(Inference, "answers", fail)
    assert "Out of memory" in cli("predict", trained.checkpoint, trained.photos, code=1).err


def test_check_loads_the_weights(cli):
    assert "nope.pth" in cli("check", photo_folder(Path("p")), *sets({"model.weights": "nope.pth"}), code=2).err


@pytest.mark.parametrize("refusals", [2, 100])
def test_a_file_that_another_program_holds_open_loses_nothing(monkeypatch, refusals):
    replace, left = Path.replace, iter(range(refusals))

    def held_open(source, target):
        if next(left, None) is not None:
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held_open)
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    try:
        with files.replacing(Path("out.csv")) as file:
            file.write(b"new")
    except PermissionError as error:
        assert refusals == 100 and ".out.csv.partial" in error.strerror
    assert Path("out.csv" if refusals == 2 else ".out.csv.partial").read_bytes() == b"new"


def test_redirected_output_is_utf_8(trained, monkeypatch):
    Path("猫.png").write_bytes(next(trained.photos.glob("cat/*")).read_bytes())
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(raw := io.BytesIO(), "cp1252", write_through=True))
    monkeypatch.setattr(sys, "argv", ["maskmatch", "predict", str(trained.checkpoint), "猫.png"])
    with pytest.raises(SystemExit):
        maskmatch_cli.cli.main()
    assert "猫.png,cat" in raw.getvalue().decode()


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs SIGHUP")
@pytest.mark.parametrize(("handler", "code"), [(signal.SIG_DFL, 129), (signal.SIG_IGN, 0)])
def test_closing_the_terminal_saves_unless_under_nohup(cli, monkeypatch, handler, code):
    before = signal.signal(signal.SIGHUP, handler)
    at_step(monkeypatch, 2, lambda _: signal.raise_signal(signal.SIGHUP))
    try:
        cli("train", photo_folder(Path("p")), "--out", "run", *sets(), code=code)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert Path("run/ckpt.pt").exists()


def test_the_hubs_refusals_are_told_apart(monkeypatch):
    root, create = photo_folder(Path("p")), timm.create_model
    with pytest.raises(UserError, match="no pretrained weights"):
        maskmatch_cli.train(root, "run", TINY | {"model.name": "vit_speck", "model.pretrained": True})

    def limited(name, pretrained, **arguments):
        if pretrained:
            error = OSError("Too Many Requests")
            error.response = SimpleNamespace(status_code=429)
            raise RuntimeError("cannot find the files") from error
        return create(name, **arguments)

    monkeypatch.setattr(timm, "create_model", limited)
    with pytest.raises(UserError, match="limiting the rate"):
        maskmatch_cli.train(root, "run", TINY | {"model.pretrained": True})


def test_a_registered_vit_without_a_config_trains_and_exports_at_any_size(cli):
    overrides = TINY | {"model.name": "vit_without_config", "model.patch_size": None, "model.image_size": 24}
    run = maskmatch_cli.train(photo_folder(Path("p"), test=2), "run", overrides)
    assert cli("eval", "run", "--json").json["error"] == run.summary["test_error"]
    cli("export", "run", "--format", "timm", "--out", "model")
    assert Path("model/model.safetensors").exists()
