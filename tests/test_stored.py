"""Runs that release 0.1.0 wrote."""

import shutil
from pathlib import Path

import pytest
from helpers import metrics, weights
from torch.testing import assert_close

STORED = Path(__file__).parent / "fixtures/format1"


@pytest.fixture
def stopped():
    shutil.copytree(STORED, "runs")
    return next(Path("runs").glob("stored-*"))


def test_the_same_command_resumes_it(cli, stopped):
    assert "unfinished" in cli("eval", stopped).err
    assert f"Resuming {stopped} at step 3 of train" in cli("train", "runs/stored.toml").err
    assert_close(weights(stopped), weights("runs/finished"), rtol=0, atol=2e-3)  # Adam magnifies rounding
    for now, then in zip(metrics(stopped), metrics("runs/finished"), strict=True):
        assert now["step"] == then["step"] and now["loss"] == pytest.approx(then["loss"], abs=1e-4)


def test_training_from_its_unfinished_weights_says_so(cli, stopped):
    assert "is unfinished" in cli("train", "runs/stored.toml", "--set", f"model.weights={stopped}/ckpt.pt").err


def test_it_is_scored_reported_and_left_alone(cli, stopped):
    expected = metrics("runs/finished")[-1]["test_error"]
    assert cli("eval", "runs/finished", "--json").json["error"] == pytest.approx(expected, abs=0.3)
    assert "already finished" in cli("train", "runs/finished/recipe.toml", "--out", "runs/finished").err
    runs = cli("report", "runs/finished", stopped, "--html", "r.html", "--json").json["runs"]
    assert [run["finished"] for run in runs] == [True, False] and f"{expected:.2f}% error" in Path("r.html").read_text()
    assert Path("runs/finished/ckpt.pt").read_bytes() == (STORED / "finished/ckpt.pt").read_bytes()
