import shutil
import signal
from pathlib import Path

import onnxruntime
import pytest
import torch
from helpers import assert_same_run, at_step

SHORT = ["--set", "model.pretrained=false", "--set", "train.labeled_batch=16", "--set", "train.device=cpu"]


def test_a_student_is_an_ordinary_run(cli, trained, monkeypatch):
    shutil.copytree(trained.folder, "teacher")
    arguments = ["distill", "teacher/ckpt.pt", "--student", "test_resnet", *SHORT, "--set", "train.steps=60"]
    student = cli(*arguments, "--json").json
    assert Path(student["run"]).name.startswith("teacher-test_resnet-") and student["test_error"] == 0

    at_step(monkeypatch, 3, lambda _: signal.raise_signal(signal.SIGTERM))
    cli(*arguments, "--out", "parts", code=143)
    assert torch.load("parts/ckpt.pt")["plan"]["labels"].shape == (42, 3)  # the whole pool, in probabilities
    cli(*arguments, "--out", "parts")
    assert_same_run(student["run"], "parts")

    content = torch.load("teacher/ckpt.pt")
    content["model"]["head.bias"] += 1
    torch.save(content, "teacher/ckpt.pt")
    assert "method.teacher_hash" in cli(*arguments, "--out", "parts", code=2).err
    assert "other weights now" in cli("train", "parts/recipe.toml", "--out", "again", code=2).err

    shutil.rmtree("teacher")
    assert cli("eval", "parts", "--json").json["error"] == 0
    dogs = cli("predict", "parts", trained.photos / "test/dog", "--always-answer", "--json").json
    assert {row["label"] for row in dogs} == {"dog"}
    cli("report", "parts", "--html", "r.html"), cli("export", "parts", "--out", "m.onnx")
    assert onnxruntime.InferenceSession("m.onnx").get_inputs()[0].shape[1:] == [3, 32, 32]


@pytest.mark.parametrize(
    "student", ["mobilenetv3_small_050", "dla46_c", "test_convnext", "levit_128s", "repvit_m0_9", "repvgg_a0"]
)
def test_students_with_other_heads_and_stems(cli, trained, student):
    size = ["--set", "model.image_size=64"]
    run = cli("distill", trained.folder, "--student", student, *SHORT, *size, "--set", "train.steps=2", "--json").json
    assert cli("eval", run["run"], "--json").json["error"] == run["test_error"]


def test_an_unknown_student(cli, trained):
    assert "Did you mean 'resnet18'" in cli("distill", trained.folder, "--student", "resnet-18", code=2).err
