"""Every test that needs a GPU."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, TRAINABLE, at_step, learner_of, method_of, metrics, random_batch, sets, weights
from torch.testing import assert_close

import maskmatch_cli
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.engine.acceleration import Acceleration

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


CUDA = {"train.device": "cuda"}
CNN = {"model.name": "test_resnet", "model.patch_size": None, "model.image_size": 32, "method.name": "fixmatch"}
CNN |= {"train.steps": 60, "optimizer.lr": 3e-3}  # its BatchNorm statistics have to settle


@pytest.mark.parametrize("precision", ["bf16", "fp16", "fp32"])
@pytest.mark.parametrize("settings", [{}, {"train.effort": "quick"}, CNN], ids=["vit", "quick", "cnn"])
def test_cuda_trains_and_the_cpu_agrees(cli, trained, precision, settings):
    result = cli(
        "train", trained.photos, "--out", "run", "--json", *sets(CUDA | settings | {"train.precision": precision})
    )
    assert result.json["test_error"] == 0 and "Running eagerly" not in result.err
    on_gpu, on_cpu = (maskmatch_cli.predict("run", trained.photos, device=device) for device in ("cuda", "cpu"))
    assert [(p.label, p.status) for p in on_gpu] == [(p.label, p.status) for p in on_cpu]


def test_exact_probabilities_are_the_cpus(trained):
    models = (maskmatch_cli.load(trained.folder, device, exact=True) for device in ("cuda", "cpu"))
    on_gpu, on_cpu = ([list(p.probabilities.values()) for p in model.predict(trained.photos)] for model in models)
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)


def test_streamed_images_train_as_resident_ones(monkeypatch, trained):
    settings = TINY | CUDA | {"train.precision": "fp32"}
    maskmatch_cli.train(trained.photos, "resident", settings)
    monkeypatch.setattr(Hardware, "memory_for_images", lambda _: 0)
    maskmatch_cli.train(trained.photos, "streamed", settings)
    assert_close(weights("streamed"), weights("resident"), rtol=0, atol=1e-4)


def test_a_stated_batch_that_cannot_fit_is_refused(cli, trained):
    huge = {"model.name": "vit_base_patch16_224", "model.patch_size": 16, "model.image_size": 224}
    result = cli("train", trained.photos, *sets(CUDA | huge | {"train.unlabeled_batch": 60_000}), code=2)
    assert "GiB" in result.err and not Path("runs").exists()


@pytest.mark.parametrize(("name", "compiled"), [*((name, False) for name in TRAINABLE), ("maskmatch", True)])
def test_the_fast_path_follows_the_eager_one(name, compiled):
    eager, fast = (
        learner_of(method_of(name, "vit_speck", drop_path=0.3).float(), "cuda", acceleration)
        for acceleration in (Acceleration(), Acceleration(compiled, captured=True))
    )
    for step in range(8):
        batch = {key: t.cuda() for key, t in random_batch(eager.method, step, torch.float32, step / 10).items()}
        eager.step(batch, step), fast.step(batch, step)
        assert fast.meters.pop_means()["loss"] == pytest.approx(eager.meters.pop_means()["loss"], abs=1e-3)
    assert fast.replay.graph is not None
    # Adam's first moment is a running mean of the gradients.
    moments = ([learner.optimizer.state[p]["exp_avg"] for p in learner.parameters] for learner in (fast, eager))
    assert_close(*moments, rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_captured_run_resumes(cli, monkeypatch, trained, device):
    def arguments(device):
        return ["train", trained.photos, *sets({"train.steps": 16, "train.precision": "fp32", "train.device": device})]

    assert "Running eagerly" not in cli(*arguments("cuda"), "--out", "whole").err
    at_step(monkeypatch, 11, lambda _: signal.raise_signal(signal.SIGTERM))
    cli(*arguments("cuda"), "--out", "parts", code=143)
    cli(*arguments(device), "--out", "parts")
    assert_close(weights("parts"), weights("whole"), rtol=0, atol=1e-4)
    assert [r["loss"] for r in metrics("parts")] == pytest.approx([r["loss"] for r in metrics("whole")], abs=1e-3)
