import csv
import json
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, at_step, photo_folder, sets
from hypothesis import given
from hypothesis import strategies as st

from maskmatch_cli.errors import UserError
from maskmatch_cli.recipe.bundled import bundled_recipes
from maskmatch_cli.recipe.sweep import load_sweep

SWEEP = """
recipes = ["p"]
seeds = [0, 1]

[set]
data.labels_per_class = 1
train.steps = 4

[[variants]]
name = "=Fix|Match & 100%"
set.method.name = "fixmatch"
paper = [13.44]
paper_std = [3.53]

[[variants]]
name = "Labels only"
set = { "method.name" = "supervised" }
"""
ARGUMENTS = ["--out", "out", *sets({"train.steps": 4, "warm_start.steps": 0})]


@pytest.fixture
def file():
    photo_folder(Path("here/p"), labeled=4, test=3)
    Path("here/s.toml").write_text(SWEEP)
    return Path("here/s.toml")


def summaries():
    return {path.parent: json.loads(path.read_text()) for path in sorted(Path("out").rglob("summary.json"))}


def test_a_sweep_ends_in_tables(cli, file):
    fixmatch, _ = cli("sweep", file, *ARGUMENTS, "--json").json["rows"]
    runs = list(summaries().values())
    assert runs[0]["labeled"] == runs[2]["labeled"] != runs[1]["labeled"] == runs[3]["labeled"]
    errors = [run["test_error"] for run in runs[:2]]
    assert (fixmatch["error"], fixmatch["error_std"]) == pytest.approx((np.mean(errors), np.std(errors)))
    row = r"| =Fix\|Match \& 100% | test\_vit, patch 4, 16 px | 4 | yes | 2 of 2 |"
    assert row in Path("out/table.md").read_text() and "13.44 ± 3.53" in Path("out/table.md").read_text()
    assert r"=Fix\textbar{}Match \& 100\% & test\_vit" in Path("out/table.tex").read_text()
    first = next(csv.DictReader(Path("out/table.csv").read_text().splitlines()))
    assert first["variant"].startswith("'=") and first["paper"] == "13.44"
    assert Path("out/figure.pdf").read_bytes().startswith(b"%PDF")

    again = cli("sweep", file, *ARGUMENTS)
    assert again.err.count("already finished") == 4 and "2 of 2" in again.out and list(summaries().values()) == runs


@pytest.mark.parametrize("first", [0, 1])
def test_shards_cover_every_run_once(cli, file, first):
    for count, shard in ((1, first), (2, first + 1)):
        assert "already" not in cli("sweep", file, *ARGUMENTS, "--seed", 0, "--shard", f"{shard}/2").err
        assert len(summaries()) == count
    assert [row["seeds_finished"] for row in cli("sweep", file, *ARGUMENTS, "--table-only", "--json").json["rows"]] == [
        1,
        1,
    ]


def test_a_failure_spares_the_other_runs_and_a_signal_stops_all(cli, file, monkeypatch):
    at_step(monkeypatch, 2, lambda _: 1 / 0)
    at_step(monkeypatch, 7, lambda _: signal.raise_signal(signal.SIGTERM))
    assert "same command resumes" in cli("sweep", file, *ARGUMENTS, code=143).err
    assert [folder.name for folder in summaries()] == ["seed1"]
    at_step(monkeypatch, 1, lambda _: 1 / 0)
    result = cli("sweep", file, *ARGUMENTS, code=1)
    assert "Resuming" in result.err and "seed0: ZeroDivisionError" in result.err and "1 of 2" in result.out
    cli("sweep", file, *ARGUMENTS)
    assert len(summaries()) == 4


def test_runs_of_a_changed_variant_leave_the_table(cli, file):
    chosen = [*ARGUMENTS, "--variant", "Labels only", "--seed", 0]
    cli("sweep", file, *chosen)
    result = cli("sweep", file, *chosen, "--set", "optimizer.lr=0.1", code=1)
    assert "optimizer.lr: 1e-05 there, 0.1 now" in result.err and "0 of 1" in result.out


def test_check_builds_every_variant(cli, file):
    assert cli("check", file, *sets(), "--json").json["runs"] == 4
    cnn = sets({"model.name": "test_resnet", "model.patch_size": None, "method.name": "maskmatch"})
    assert "needs a plain ViT" in cli("check", file, *cnn, code=2).err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds =", "seed =", "Did you mean 'seeds'"),
        ("paper_std", "paperstd", "Did you mean 'paper_std'"),
        ("train.steps", "train.step", "Did you mean 'steps'"),
        ("train.steps = 4", "seed = 4", "share their seeds"),
        ("[13.44]", "[1, 2]", "one paper figure for each recipe"),
        ('"Labels only"', '"fix match 100"', "too alike"),
        ('["p"]', '["q"]', "no such file"),
        ("paper = [13.44]", 'skip = ["q"]', "names the recipe 'q'"),
    ],
)
def test_mistakes_are_told_before_any_run(cli, file, old, new, message):
    file.write_text(SWEEP.replace(old, new))
    assert message in cli("sweep", file, "--out", "out", code=2).err and not Path("out").exists()


def test_a_sweep_is_not_a_recipe(cli, file):
    assert "is a sweep" in cli("train", file, code=2).err
    assert "is a recipe" in cli("sweep", "digits_20", code=2).err
    assert "--shard" in cli("sweep", file, "--shard", "3/2", code=2).err
    assert "holds files" in cli("sweep", file, "--out", "here", code=2).err


def test_the_bundled_sweeps():
    sweeps = {name: load_sweep(name) for name in bundled_recipes() if name.startswith("sweeps/")}
    cells = {(cell.variant, cell.recipe): cell for cell in sweeps["sweeps/table2"].cells}
    assert len(sweeps) == 7 and len(cells) == 20 * 9 - 3
    assert cells["MaskMatch", "paper/eurosat_20"].paper == 3.07 and cells["CRMatch", "paper/stl10_100"].paper is None
    comatch = next(iter(cells["CoMatch", "paper/stl10_40"].runs.values())).method
    assert comatch.lambda_contrast == 5 and comatch.weak_drop_path
    (ours,) = load_sweep("sweeps/table2", TINY, ["eurosat_40"], ["MaskMatch"], [5]).cells
    assert ours.paper == 3.02 and [recipe.seed for recipe in ours.runs.values()] == [5]


VALUES = st.sampled_from(
    ["1", "-1", "[]", "[1]", "{}", '""', '"digits"', '["digits"]', "nan", "[nan]", "{ a = 1 }", "[{}]"]
)
KEYS = st.sampled_from(
    ["recipes", "seeds", "set", "set.data", "set.method.name", "name", "paper", "skip", "set_for.digits"]
)


@given(st.dictionaries(KEYS, VALUES, max_size=1), st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_sweep_file_is_valid_or_refused(tmp_path_factory, top, variant):
    tables = ({"recipes": '["digits"]'} | top, {"name": '"a"'} | variant)
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text("\n[[variants]]\n".join("\n".join(f"{k} = {v}" for k, v in table.items()) for table in tables))
    try:
        assert load_sweep(str(path)).runs
    except UserError as error:
        assert str(error)
