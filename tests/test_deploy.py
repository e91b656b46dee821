import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import COLOURS, TINY, save

import maskmatch_cli
from maskmatch_cli.models.classifier import Classifier

DOCS = Path(__file__).parents[1] / "docs"


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def hard(trained):
    """Labelled images between the classes' colours, so that some predictions are close and some wrong."""
    for name, colour in COLOURS.items():
        for index in range(15):
            mixed = [110 + (channel - 110) * (index - 4) / 40 for channel in colour]
            save(Path("hard", name, f"{name}{index}.{'jpg' if index % 2 else 'png'}"), mixed, size=(10 + 4 * index, 40))
    return Path("hard")


def test_predict_gives_evals_error(cli, trained, hard):
    scores = cli("eval", trained.checkpoint, "--data", hard, "--json").json
    answers = rows(cli("predict", trained.checkpoint, hard, "--always-answer").out)
    wrong = [row["label"] != Path(row["path"]).parent.name for row in answers]
    statuses = [row["status"] for row in rows(cli("predict", trained.checkpoint, hard).out)]
    assert 0 < scores["rejected"] == pytest.approx(100 * statuses.count("unknown") / 45)
    assert 0 < scores["error"] == pytest.approx(100 * sum(wrong) / 45)
    assert scores["error_interval"][0] < scores["error"] < scores["error_interval"][1]
    assert cli("eval", trained.checkpoint, "--json").json["error"] == trained.summary["test_error"]


def test_eval_matches_classes_by_name(cli, trained):
    shutil.copytree(trained.photos / "test/fox", "only/fox")
    scores = cli("eval", trained.checkpoint, "--data", "only", "--json").json
    assert (scores["error"], [entry["count"] for entry in scores["per_class"]]) == (0, [0, 0, 8])
    assert "Balanced error 0.00%" in cli("eval", trained.checkpoint, "--data", "only").out
    Path("only/fox").rename("only/Fox")
    assert "Did you mean 'fox'?" in cli("eval", trained.checkpoint, "--data", "only", code=2).err


def test_predict_takes_files_folders_and_zips(cli, trained):
    save(Path("new/a.png"), COLOURS["dog"]), save(Path("=b.png"), COLOURS["fox"])
    Path("new/broken.jpg").write_text("x")
    shutil.make_archive("more", "zip", "new")
    arguments = ("predict", trained.checkpoint, "new", "=b.png", "more.zip", "--top-k", "2")
    assert "Cannot read new/broken.jpg" in cli(*arguments, "--out", "out.csv").err
    table = rows(Path("out.csv").read_text())
    assert list(table[0]) == ["path", "label", "confidence", "label_2", "confidence_2", "status"]
    assert [(row["path"], row["label"]) for row in table] == [
        ("new/a.png", "dog"),
        ("new/broken.jpg", ""),
        ("./=b.png", "fox"),
        ("more.zip/a.png", "dog"),
        ("more.zip/broken.jpg", ""),
    ]
    cli(*arguments, "--out", "out.json")
    records = json.loads(Path("out.json").read_text())
    assert records == cli(*arguments, "--json").json and "not an image" in records[1]["error"]


def test_predict_never_replaces_labels(cli, trained):
    image = save(Path("a.png"))
    Path("labels.csv").write_text("path,label\na.png,cat\n")
    assert "may hold labels" in cli("predict", trained.checkpoint, image, "--out", "labels.csv", code=2).err
    assert Path("labels.csv").read_text() == "path,label\na.png,cat\n"
    for _ in range(2):
        cli("predict", trained.checkpoint, image, "--out", "out.csv")
    assert "CSV or JSON" in cli("predict", trained.checkpoint, image, "--out", "out.xlsx", code=2).err
    before = Path("out.csv").read_text()
    cli("predict", trained.checkpoint, "missing.png", "--out", "out.csv", code=2)
    assert Path("out.csv").read_text() == before


def test_class_names_stay_text(cli):
    names = ["=cmd()", "[bold]x", "a\x1b[2Jb"]
    for name, colour in zip(names, COLOURS.values(), strict=True):
        save(Path("p", name, "a.png"), colour), save(Path("p/test", name, "b.png"), colour)
    run = maskmatch_cli.train("p", "run", TINY)
    shown = cli("eval", run.checkpoint).out
    assert "[bold]x" in shown and "\x1b" not in shown
    assert rows(cli("predict", run.checkpoint, "p/=cmd()").out)[0]["label"] == "'=cmd()"


def test_files_that_are_no_checkpoint(cli, trained):
    Path("text.pt").write_text("hello")
    Path("cut.pt").write_bytes(trained.checkpoint.read_bytes()[:5000])
    torch.save({"weight": torch.zeros(1)}, "other.pt")
    torch.save({"format_version": 99}, "newer.pt")
    torch.save({"format_version": 1, "recipe": print}, "code.pt")
    for name, cause in [
        ("text.pt", "not a maskmatch checkpoint"),
        ("cut.pt", "cut short"),
        ("other.pt", "not a maskmatch checkpoint"),
        ("newer.pt", "Upgrade"),
        ("code.pt", "not a maskmatch checkpoint"),
        ("absent.pt", "does not exist"),
    ]:
        assert cause in cli("eval", name, code=2).err


@pytest.mark.parametrize(("kind", "out"), [("onnx", "model.onnx"), ("timm", "model")])
def test_exports_give_the_same_labels_by_the_docs_alone(cli, trained, hard, kind, out):
    images = [hard, trained.photos / "cat"]
    if kind == "timm":  # it is exact only for a head on the final features
        trained = maskmatch_cli.train(trained.photos, "run", TINY | {"train.refit": False})
    cli("export", trained.checkpoint, "--format", kind, "--out", out)
    snippets = re.findall(r"```python\n(.*?)```", (DOCS / "deploy.md").read_text(), re.DOTALL)
    loader = next(code for code in snippets if "def preprocess" in code)
    program = next(code for code in snippets if f"import {kind}" in code)
    predictions = maskmatch_cli.predict(trained.checkpoint, images, always_answer=kind == "timm")
    script = f"import sys\nsys.modules['maskmatch_cli'] = None\n{loader}\n{program}"
    command = [sys.executable, "-c", script, *(prediction.path for prediction in predictions)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines == [f"{prediction.path} {prediction.label or 'unknown'}" for prediction in predictions]
    assert b"site-packages" not in b"".join(file.read_bytes() for file in Path().rglob("model*") if file.is_file())


def test_a_model_that_onnx_cannot_hold_is_sent_to_timm(cli, trained, monkeypatch):
    monkeypatch.setattr(Classifier, "outputs", lambda _, x: (x, x) if x.sum() > 0 else (-x, x))
    assert "--format timm" in cli("export", trained.checkpoint, "--out", "m.onnx", code=1).err
    monkeypatch.setattr("maskmatch_cli.inference.export._ONNX_BYTES", 1000)
    assert "2 GB" in cli("export", trained.checkpoint, "--out", "m.onnx", code=2).err
    assert not Path("m.onnx").exists()


def test_export_replaces_nothing_else(cli, trained):
    for kind, out in (("onnx", trained.checkpoint), ("timm", trained.photos)):
        assert "exists" in cli("export", trained.checkpoint, "--format", kind, "--out", out, code=2).err
