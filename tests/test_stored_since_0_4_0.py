"""Runs that releases 0.4.0 and 0.5.0 wrote, in formats 2 and 3."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import weights
from torch.testing import assert_close

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(autouse=True, params=["release_0_4_0", "release_0_5_0"])
def copied(isolated, request):
    shutil.copytree(FIXTURES / request.param, ".", dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "release_0_3_0/photos", "photos")


def test_the_same_command_resumes_a_stopped_run_as_it_began(cli):
    (stopped,) = Path("runs").iterdir()
    assert f"Resuming {stopped} at step 3 of train" in cli("train", "photos.toml").err
    for name, then in weights("finished").items():
        # L-BFGS fits the head, and where it ends depends a little on torch's release.
        assert_close(weights(stopped)[name], then, rtol=0, atol=5e-3 if name.startswith("head.") else 1e-4)
    assert "already finished" in cli("train", "photos.toml").err


@pytest.mark.parametrize("run", ["finished", "quick"])
def test_a_finished_run_answers_and_reports(cli, run):
    then = json.loads(Path("predictions.json").read_text())[run]
    now = {Path(row["path"]).name: row for row in cli("predict", run, "photos/images", "--json").json}
    assert {name: row["label"] for name, row in now.items()} == {name: label for name, (label, _) in then.items()}
    assert [now[name]["confidence"] for name in then] == pytest.approx([share for _, share in then.values()], abs=0.03)
    assert "already finished" in cli("train", f"{run}/recipe.toml", "--out", run, "--set", "data.source=photos").err
    assert cli("report", run, "--html", "r.html", "--json").json["runs"][0]["finished"]
