"""Two gloo ranks on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TRAINABLE, assert_same_run, metrics, photo_folder, sets
from torch.testing import assert_close

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

# Batches that two ranks cannot halve, and drop-path, which differs by row.
UNEVEN = {"train.labeled_batch": 3, "train.unlabeled_batch": 5, "train.precision": "fp32", "model.drop_path": 0.3}
CNN = {"model.name": "test_resnet", "model.patch_size": None, "model.image_size": 64, "method.name": "fixmatch"}


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *launcher, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def jobs(*entries):
    return torchrun(Path(__file__).with_name("rank.py"), json.dumps(entries))


def test_the_documented_command(cli):
    root = photo_folder(Path("p"), test=3)
    result = torchrun("-m", "maskmatch_cli", "train", root, "--out", "two", *sets(UNEVEN), "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["hardware"].startswith("2 x") and result.stderr.count("Plan:") == 1
    cli("train", root, "--out", "one", *sets(UNEVEN))
    one, two = (np.load(f"{run}/diagnostics.npz") for run in ("one", "two"))
    assert two["test_paths"].tolist() == one["test_paths"].tolist() and len(metrics("two")) == 10
    np.testing.assert_allclose(two["test_probabilities"], one["test_probabilities"], atol=1e-4)


def test_every_method_keeps_the_ranks_equal_and_follows_one_process(cli):
    root = photo_folder(Path("p"))
    shared = UNEVEN | {"train.steps": 3, "warm_start.enabled": False, "optimizer.lr": 1e-4}
    arguments = {name: [str(root), *sets(shared | {"method.name": name})] for name in TRAINABLE}
    result = jobs(*((name, None, words) for name, words in arguments.items()))
    assert result.returncode == 0, result.stderr
    for name, words in arguments.items():
        assert_close(torch.load(f"{name}.rank0.pt"), torch.load(f"{name}.rank1.pt"), rtol=0, atol=0)
        cli("train", *words, "--out", f"{name}-alone")
        for two, one in zip(metrics(name), metrics(f"{name}-alone"), strict=True):
            assert two["loss"] == pytest.approx(one["loss"], abs=1e-4), name
            assert two.get("class_threshold") == pytest.approx(one.get("class_threshold"), abs=1e-4), name


def test_a_signal_to_one_rank_stops_both_and_a_crash_ends_the_job():
    root = str(photo_folder(Path("p")))
    vit, cnn = [root, *sets(UNEVEN)], [root, *sets(CNN)]
    runs = [
        (f"{kind}-{run}", mishap, words)
        for kind, words in (("vit", vit), ("cnn", cnn))
        for run, mishap in (("whole", None), ("parts", "signal"), ("parts", None))
    ]
    result = jobs(*runs, ("crashed", "crash", vit))
    assert result.stderr.count("Stopped and saved at step 3 of train") == 2, result.stderr
    assert_same_run("vit-whole", "vit-parts"), assert_same_run("cnn-whole", "cnn-parts")
    assert result.returncode != 0 and not Path("crashed/summary.json").exists()


def test_two_ranks_each_decode_and_embed_half_and_predict_as_one(cli):
    root, settings = photo_folder(Path("p"), unlabeled=200), sets({"train.effort": "quick", "train.precision": "fp32"})
    result = torchrun(Path(__file__).with_name("rank_shares.py"), "train", root, "--out", "two", *settings)
    assert result.returncode == 0, result.stderr
    first, second = (json.loads(Path(f"share{rank}.json").read_text()) for rank in (0, 1))
    assert 0.4 < second["decoded"] / 606 < 0.6 and 0.4 < second["embedded"] / 606 < 0.6
    assert first["embedded"] + second["embedded"] == 606
    result = torchrun(Path(__file__).with_name("rank_shares.py"), "predict", "two", root, "--exact")
    assert result.stdout == cli("predict", "two", root, "--exact").out and result.stderr.count("Classified") == 1
    assert 0.4 < json.loads(Path("share1.json").read_text())["decoded"] / 606 < 0.6
