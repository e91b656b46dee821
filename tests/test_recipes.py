import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import tomli
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from maskmatch_cli.errors import UserError
from maskmatch_cli.recipe.bundled import bundled_recipes
from maskmatch_cli.recipe.identity import identity
from maskmatch_cli.recipe.loading import load_recipe, parse_overrides, validate


@pytest.mark.parametrize("name", [name for name in bundled_recipes() if not name.startswith("sweeps/")])
def test_bundled_recipes_validate_and_survive_toml(name):
    recipe = load_recipe(name)
    assert recipe.warm_start.enabled != name.startswith("paper/")
    assert f"maskmatch train {name}\n" in bundled_recipes()[name].read_text()
    assert validate(tomli.loads(tomli_w.dumps(recipe.tables())), name) == recipe


def test_extends_and_where_paths_are_relative_to(tmp_path):
    Path("a/b").mkdir(parents=True)
    Path("a/base.toml").write_text('extends = "paper/eurosat_20"\n[data]\nsource = "photos"\n[train]\nsteps = 7')
    Path("a/b/mine.toml").write_bytes('\ufeffextends = "../base.toml"\r\n[data]\r\ntest = "held"'.encode())
    recipe = load_recipe("a/b/mine.toml", parse_overrides(["data.unlabeled=2024", "data.labels_per_class=none"]))
    paths = recipe.data.source, recipe.data.test, recipe.data.unlabeled
    assert paths == tuple(str(tmp_path / name) for name in ("a/photos", "a/b/held", "2024"))
    assert (recipe.train.steps, recipe.train.labeled_batch, recipe.data.labels_per_class) == (7, 8, None)


def test_a_new_method_or_preset_discards_its_inherited_table():
    assert load_recipe("paper/eurosat_20", {"method.name": "maskmatch"}).method.normalize_pixels
    method = load_recipe("paper/eurosat_20", {"method.threshold": 0.5, "method.name": "fixmatch"}).method
    assert (method.name, method.threshold) == ("fixmatch", 0.5)
    assert not load_recipe("eurosat_20", {"augment.preset": "natural"}).augment.transpose


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.stpes=5", "train.stpes: unknown key. Did you mean 'steps'?"),
        ("steps=5", "Did you mean 'train.steps'?"),
        ("method.lamda_u=1", "method.lamda_u: unknown key. Did you mean 'lambda_u'?"),
        ("method.name=fixmach", "Did you mean 'fixmatch'?"),
        ("train.steps=many", "train.steps: is 'many', but should be a valid integer or be 'auto'."),
        ("train.steps=0", "train.steps: is 0, but should be greater than or equal to 1"),
        ("method.mask_ratio=1.5", "method.mask_ratio: is 1.5, but should be less than 1 or be 'auto'."),
        ("optimizer.lr=nan", "finite"),
        ("model.patch_size=5", "multiple of patch_size"),
        ("warm_start.encoders=[{nmae='x'}]", "warm_start.encoders.nmae: unknown key. Did you mean 'name'?"),
        ("train=3", "should be a table"),
        ("train.device=gpu", "should be auto, cpu"),
        ("train.steps", "expected key=value"),
        ("model.name=vit_smal_patch16_224", "Did you mean 'vit_small_patch16_224'?"),
        ("model.image_size=60", "Try 56"),
        ("data.source=nowhere", "nowhere does not exist"),
        ("data.labels_per_class=999", "Lower it"),
    ],
)
def test_a_mistake_gets_its_cause_and_fix(cli, assignment, message):
    assert message in cli("train", "digits_20", "--set", "model.pretrained=false", "--set", assignment, code=2).err
    assert not list(Path().glob("runs/*/*.*[lt]"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[data\nsource = 1", "line 1"),
        (b"seed = 1", "data.source: missing"),
        (b'extends = "r.toml"', "leads back"),
        (b'extends = "digit_20"', "Did you mean 'digits_20'?"),
        ("seed = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_broken_file(cli, content, message):
    Path("r.toml").write_bytes(content)
    assert message in cli("train", "r.toml", code=2).err


def test_recipes_command(cli):
    assert [entry["name"] for entry in cli("recipes", "--json").json] == list(bundled_recipes())
    cli("recipes", "copy", "digits_20")
    assert Path("digits_20.toml").read_text() == cli("recipes", "show", "digits_20").out
    assert "exists" in cli("recipes", "copy", "digits_20", code=2).err
    assert {"extends", "data", "method"} <= json.loads(cli("recipes", "schema").out)["properties"].keys()


@pytest.mark.parametrize("arguments", [["--help"], ["train", "digits_20", "--set", "sed=1"], ["recipes"]])
def test_help_and_recipe_errors_import_no_torch(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "maskmatch_cli", *arguments], capture_output=True
    )
    assert result.returncode == 2 * ("train" in arguments)
    assert b"typer" in result.stderr and b"torch" not in result.stderr and b"numpy" not in result.stderr


KEYS = [*identity(load_recipe("digits_20")), "data", "data.source", "method", "model.weights", "warm_start.encoders"]
VALUES = st.one_of(
    st.text(max_size=8), st.from_regex(r"-?\d{1,4}(\.\d)?|true|none|auto|\[\d?\]|\[?\{(a=1)?\}\]?", fullmatch=True)
)


@given(st.lists(st.tuples(st.sampled_from(KEYS) | st.text(max_size=6), VALUES), max_size=3))
def test_any_override_gives_a_recipe_or_a_message(pairs):
    with suppress(UserError):
        recipe = load_recipe("digits_20", parse_overrides(f"{key}={value}" for key, value in pairs))
        assert validate(tomli.loads(tomli_w.dumps(recipe.tables())), "") == recipe
