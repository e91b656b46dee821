"""Signals, kills, full disks and foreign files. benchmarks/kills.py kills at many more moments."""

import os
import pickle
import random
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest
import torch
from helpers import TINY, TRAINABLE, assert_same_run, at_step, metrics, photo_folder, sets, weights
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import maskmatch_cli
from maskmatch_cli.data import store
from maskmatch_cli.engine import loop
from maskmatch_cli.inference.batches import Inference
from maskmatch_cli.report.overview import overview
from maskmatch_cli.runs.folder import RunFolder

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
LONG = sets({"train.steps": 40, "train.checkpoint_every": 7, "train.log_every": 1, "train.eval_every": 15})


def start(*arguments, **options):
    command = [sys.executable, "-m", "maskmatch_cli", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def wait_for(process, ready):
    while process.poll() is None and not ready():
        time.sleep(0.005)


def logged(folder):
    return len(metrics(folder)) if Path(folder, "metrics.jsonl").exists() else 0


def signal_at_call(monkeypatch, owner, name, number):
    function, calls = getattr(owner, name), count(1)

    def wrapped(*arguments):
        if next(calls) == number:
            os.kill(os.getpid(), signal.SIGUSR1)
        return function(*arguments)

    monkeypatch.setattr(owner, name, wrapped)


def test_kills_and_signals_at_seeded_moments(cli):
    root, moments = photo_folder(Path("p"), test=2), random.Random(0)
    lines = sorted(moments.sample(range(1, 36), 3))
    ready = [lambda: any(Path(".cache").rglob("*.pixels")), *(lambda n=n: logged("hit") >= n for n in lines)]
    for when, number in zip(ready, (signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGKILL), strict=True):
        process = start("train", root, "--out", "hit", *LONG)
        wait_for(process, when)
        time.sleep(moments.random() / 50)
        process.send_signal(number)
        message = process.communicate()[1]
        assert process.returncode == (130 if number == signal.SIGINT else -9), message
    assert "Resuming" in cli("train", root, "--out", "hit", *LONG).err
    cli("train", root, "--out", "whole", *LONG)
    assert_same_run("whole", "hit")


def test_two_processes_share_a_cache():
    root = photo_folder(Path("p"))
    processes = [start("train", root, "--out", out, *sets()) for out in "ab"]
    assert sum(process.communicate()[1].count("Decoded 42 images") for process in processes) == 1
    assert_same_run("a", "b")


def test_a_signal_during_ingest_keeps_what_was_decoded(cli, monkeypatch):
    root = photo_folder(Path("p"), unlabeled=100)
    signal_at_call(monkeypatch, store, "read_item", 250)
    assert "same command resumes" in cli("train", root, "--out", "parts", *sets(), code=138).err
    assert "were in the cache" in cli("train", root, "--out", "parts", *sets()).err
    monkeypatch.setenv("MASKMATCH_CACHE", "fresh")
    cli("train", root, "--out", "whole", *sets())
    assert_same_run("whole", "parts")


@pytest.mark.parametrize(
    ("call", "number", "message"), [("descriptors", 2, "Stopped."), ("logits", 1, "step 4 of warm")]
)
def test_a_signal_while_embedding_or_evaluating(cli, monkeypatch, call, number, message):
    root = photo_folder(Path("p"), unlabeled=45, test=2)
    monkeypatch.setattr("maskmatch_cli.pool.embeddings._BATCHES_A_PART", 1)  # so the pool takes two calls
    signal_at_call(monkeypatch, Inference, call, number)
    assert message in cli("train", root, "--out", "parts", *sets({"train.log_every": 3}), code=138).err
    cli("train", root, "--out", "parts", *sets({"train.log_every": 3}))
    monkeypatch.setenv("MASKMATCH_CACHE", "fresh")
    cli("train", root, "--out", "whole", *sets({"train.log_every": 3}))
    assert_same_run("whole", "parts")


def test_checkpoints_are_bounded_in_time_too(cli, monkeypatch):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    at_step(monkeypatch, 7, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cli("train", photo_folder(Path("p")), "--out", "run", *sets())
    assert "at step 2 of train" in cli("train", "p", "--out", "run", *sets()).err


def test_a_full_disk_leaves_the_checkpoint_whole(cli, monkeypatch):
    import resource

    root = photo_folder(Path("p"))
    cli("train", root, "--out", "whole", *sets())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    at_step(monkeypatch, 5, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1])))
    try:
        message = cli("train", root, "--out", "run", *sets(), code=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "disk is full" in message and "--out" in message and not list(Path("run").glob(".*.partial"))
    assert "at step 4 of warm_start" in cli("train", root, "--out", "run", *sets()).err
    assert_same_run("whole", "run")


def test_running_out_of_memory_names_the_setting(cli, monkeypatch):
    at_step(monkeypatch, 5, lambda _: torch.empty(2**60, dtype=torch.uint8))
    assert "train.labeled_batch" in cli("train", photo_folder(Path("p")), "--out", "run", *sets(), code=1).err
    assert "at step 4 of warm_start" in cli("train", "p", "--out", "run", *sets()).err


def test_a_non_finite_loss_with_finite_weights_is_never_saved(cli, monkeypatch):
    def spoil(learner):
        learner.meters.sums["loss"] += torch.inf

    at_step(monkeypatch, 3, spoil)
    arguments = sets({"train.checkpoint_every": 1, "train.log_every": 9})
    assert "optimizer.lr" in cli("train", photo_folder(Path("p")), "--out", "run", *arguments, code=1).err
    assert torch.load("run/ckpt.pt")["step"] == 2


def test_a_job_resumes_on_other_hardware(cli, monkeypatch):
    arguments = ["train", photo_folder(Path("p")), "--out", "run"]
    automatic = {"train.steps": "auto", "train.labeled_batch": "auto"}
    at_step(monkeypatch, 6, lambda _: signal.raise_signal(signal.SIGTERM))
    cli(*arguments, *sets(automatic | {"train.precision": "fp16"}), code=143)
    planned = torch.load("run/ckpt.pt")["recipe"]["train"]["steps"]
    monkeypatch.setattr("maskmatch_cli.pipeline.resolve._speed", lambda _: 1e-6)
    summary = cli(*arguments, *sets(automatic | {"train.precision": "fp32"}), "--json").json
    assert summary["steps"] == planned > 20 and summary["hardware"].endswith("fp32")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("write", [torch.save, lambda trap, path: Path(path).write_bytes(pickle.dumps(trap))])
def test_no_file_that_a_user_names_runs_code(cli, trained, write):
    for name in ("trap.pt", "trap.npz"):
        write({"model": Trap()}, name)
    cli("eval", "trap.pt", code=2), cli("distill", "trap.pt", "--student", "resnet18", code=2)
    cli("train", trained.photos, *sets({"model.weights": "trap.pt"}), code=2), cli("train", "trap.npz", code=2)
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "Upgrade maskmatch"),
        ({"preprocessing": {}}, "damaged"),
        ({"recipe": 3}, "not a valid recipe"),
        ({"model": {}}, "do not fit"),
        ({"model": None}, "damaged"),
        ({"classes": ["a", "b"]}, "do not fit"),
        (None, "cut short"),
    ],
)
def test_a_spoilt_checkpoint_is_named_as_such(cli, trained, change, message):
    torch.save(torch.load(trained.checkpoint) | (change or {}), "ckpt.pt")
    if not change:
        os.truncate("ckpt.pt", 5000)
    assert message in cli("predict", "ckpt.pt", trained.photos, code=2).err


EXTREMES = {
    "method.name": TRAINABLE,
    "model.image_size": [8, 12, 15],
    "model.patch_size": [2, 8, 16, None],
    "model.crop": [0.5, 0.9, 1],
    "model.drop_path": [0.99],
    "model.mean": [[0.5], [1e30, 0, 0]],
    "data.validation": [0.01, 0.5],
    "data.labels_per_class": [1, 99],
    "data.bands": [[1], [3, 1], [4]],
    "augment.shift": [0, 0.5],
    "augment.resized_crop": [True],
    "augment.ops_per_image": [0, 16],
    "augment.cutout": [0, 1],
    "optimizer.warmup": [0, 0.99],
    "optimizer.ema": [0],
    "train.steps": [1],
    "train.labeled_batch": [1, 40],
    "train.unlabeled_batch": [1, 40],
    "warm_start.keep": [1e-9],
    "warm_start.enabled": [False],
}
CHOICES = st.sampled_from([(key, value) for key, values in EXTREMES.items() for value in values])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(CHOICES, min_size=2, max_size=6).map(dict))
def test_any_extreme_recipe_trains_or_is_refused(overrides):
    root = Path("p") if Path("p").exists() else photo_folder(Path("p"), unlabeled=2, test=1)
    small = TINY | {"model.name": "vit_speck", "train.steps": 3, "warm_start.steps": 1}
    try:
        run = maskmatch_cli.train(root, overrides=small | overrides)
    except (maskmatch_cli.UserError, maskmatch_cli.RunFailed) as error:
        assert str(error).endswith(".")
    else:
        assert all(tensor.isfinite().all() for tensor in weights(run.folder).values())
        assert overview(RunFolder(run.folder), with_utilization=True)["finished"]
