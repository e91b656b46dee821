"""Users' files stay, and a finished run is reused only for the same request."""

import os
import shutil
import stat
from pathlib import Path

import onnx
import pytest
import timm
import torch
from helpers import photo_folder, save, sets, write


@pytest.fixture
def predict(cli, trained):
    return lambda out, code=0: cli("predict", trained.folder, trained.photos / "cat", "--out", out, code=code).err


@pytest.mark.parametrize("forget", [False, True])
def test_predictions_that_were_added_to_stay(predict, forget):
    predict("out.csv"), predict("out.json")
    Path("out.csv").write_text(Path("out.csv").read_text().replace("\n", ",note\n"))
    Path("out.json").write_text(Path("out.json").read_text().replace('"ok"}', '"ok", "note": 1}'))
    if forget:
        shutil.rmtree(".cache")
    assert "left alone" in predict("out.csv", 2) and "left alone" in predict("out.json", 2)
    assert "note" in Path("out.csv").read_text() and "note" in Path("out.json").read_text()


def test_corrected_predictions_stay_and_untouched_ones_are_replaced_without_the_cache(predict):
    predict("out.csv")
    shutil.rmtree(".cache")
    predict("out.csv")
    Path("out.csv").write_text(Path("out.csv").read_text().replace(",cat,", ",dog,"))
    assert "was changed" in predict("out.csv", 2)


def test_links_and_permissions_stay(predict):
    Path("real.csv").touch(0o600)
    Path("link.csv").symlink_to("real.csv")
    os.link("real.csv", "hard.csv")
    predict("link.csv")
    assert Path("link.csv").is_symlink() and stat.S_IMODE(Path("real.csv").stat().st_mode) == 0o600
    assert Path("hard.csv").read_text() == Path("real.csv").read_text() != ""
    Path("real.csv").chmod(0o400)
    assert "read-only" in predict("link.csv", 2)


def test_export_leaves_other_models_alone(cli, trained):
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "other", [], [])), "other.onnx")
    write("other/config.json", "{}"), write("other/model.safetensors", "weights")
    for kind, out in (("onnx", "other.onnx"), ("timm", "other")):
        assert "left alone" in cli("export", trained.folder, "--format", kind, "--out", out, code=2).err
    for kind in ("onnx", "timm") * 2:
        cli("export", trained.folder, "--format", kind, "--out", f"ours.{kind}")


def test_another_programs_run_folder_stays(cli, trained):
    write("r/metrics.jsonl", '{"epoch": 1}')
    assert "holds files" in cli("train", trained.photos, "--out", "r", *sets(), code=2).err
    write("r/recipe.toml", "[data]", 'source = "digits"')
    assert "holds files" in cli("train", trained.photos, "--out", "r", *sets(), code=2).err
    assert Path("r/metrics.jsonl").read_text() == '{"epoch": 1}\n'


def test_a_finished_run_is_reused_only_for_the_same_recipe_and_weights(cli):
    root = photo_folder(Path("p"))

    def new_weights():
        torch.save(timm.create_model("test_vit", img_size=16, patch_size=4).state_dict(), "w.pth")

    new_weights()
    arguments = ["train", root, *sets({"model.weights": "w.pth", "train.steps": 3})]
    first = cli(*arguments, "--json").json["run"]
    assert "already finished" in cli(*arguments).err
    assert "train.steps: 3 there" in cli(*arguments, "--out", first, "--set", "train.steps=auto", code=2).err
    new_weights()
    assert "other weights" in cli(*arguments, "--out", first, code=2).err
    assert cli(*arguments, "--json").json["run"] != first


def test_a_sweep_shows_no_stale_result_and_keeps_an_edited_table(cli):
    photo_folder(Path("p"), test=1), photo_folder(Path("q"), labeled=3, test=1)
    text = 'recipes = ["r.toml"]\nseeds = [0]\n[[variants]]\nname = "a"'
    write("s.toml", text), write("r.toml", "data.source = 'p'", "train.steps = 2")
    options = sets()
    del options[options.index("train.steps=6") - 1 : options.index("train.steps=6") + 1]

    def finished(*more, code=0):
        return cli("sweep", "s.toml", "--out", "out", *options, *more, "--json", code=code)

    assert finished().json["rows"][0]["seeds_finished"] == 1
    for recipe, count in (
        (["data.source = 'q'", "train.steps = 2"], 0),
        (["data.source = 'p'"], 0),
        (["data.source = 'p'", "train.steps = 2"], 1),
    ):
        write("r.toml", *recipe)
        assert finished("--table-only").json["rows"][0]["seeds_finished"] == count
    save(Path("p/cat/new.png"))
    assert finished("--table-only").json["rows"][0]["seeds_finished"] == 0
    write("out/table.md", "my notes")
    assert "was changed" in finished("--table-only", code=2).err
