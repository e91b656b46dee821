"""Images of no class: in the pool, in `predict`, in exports and students; and classes that nobody labelled."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import COLOURS, TINY, photo_folder, save, sets
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import maskmatch_cli
from maskmatch_cli.engine.loader import BatchLoader
from maskmatch_cli.inference.rejection import unknown_scores
from maskmatch_cli.pool import outliers
from maskmatch_cli.pool.index import PoolIndex
from maskmatch_cli.pool.missed import Hierarchy
from maskmatch_cli.pool.outliers import find_foreign, fit_rejection
from maskmatch_cli.runs.checkpoint import load_checkpoint

YELLOW, NONE = (250, 250, 30), torch.empty(0, 32)
QUICK = TINY | {"train.effort": "quick"}


def cluster(axis, count, noise=0.06, seed=0):
    generator = torch.Generator().manual_seed(1000 * seed + count)
    return torch.eye(32)[axis] + noise * torch.randn(count, 32, generator=generator)


def rejected(rejection, features):
    return float((unknown_scores(features, *rejection.references()) > rejection.threshold).float().mean())


def fitted(features, classes=None, groups=None, unknown=NONE):
    classes = np.zeros(len(features), int) if classes is None else classes
    return fit_rejection(features, classes, np.full(len(features), -1) if groups is None else groups, unknown, 0)


def junk(folder, colour=YELLOW, count=6):
    return [save(Path(folder, f"junk-{colour[0]}-{index}.png"), colour, f"{folder}{index}") for index in range(count)]


@pytest.mark.parametrize("sample", [4000, 150])
def test_a_foreign_cluster_is_found_although_its_images_are_near_each_other(monkeypatch, sample):
    monkeypatch.setattr(outliers, "_SAMPLE", sample)
    features = torch.cat([cluster(0, 300), cluster(1, 200), cluster(2, 6), cluster(9, 60)])
    found = find_foreign(lambda at: features[at], len(features), np.array([0, 1, 300, 500]), NONE)
    assert set(found) - set(range(500, 506)) == set(range(506, 566))
    assert sample == 150 or len(found) == 60  # the rare class has a label, so it stays


def test_a_rare_class_keeps_its_place_in_a_small_description(monkeypatch):
    monkeypatch.setattr(outliers, "_STORED_BYTES", 2 * 32 * 100)
    rejection = fitted(torch.cat([cluster(0, 3000), cluster(1, 8)]), np.repeat([0, 1], [3000, 8]))
    assert len(rejection.known) == 100 and rejected(rejection, cluster(5, 100)) == 1
    assert rejected(rejection, cluster(0, 500, seed=1)) < 0.03 and rejected(rejection, cluster(1, 200, seed=1)) < 0.15


def test_a_groups_near_copies_do_not_tighten_the_threshold():
    frames = cluster(0, 40).repeat_interleave(10, 0) + 0.002 * torch.randn(400, 32)
    new = cluster(0, 200, seed=1)
    assert rejected(fitted(frames, groups=np.arange(400) // 10), new) < 0.05 < 0.9 < rejected(fitted(frames), new)


def test_images_marked_unknown_catch_their_like_where_distance_alone_does_not():
    known, close = cluster(0, 400), cluster(0, 230, seed=1) + 0.3 * torch.eye(32)[7]
    plain, sharpened = fitted(known), fitted(known, unknown=close[:30])
    assert rejected(sharpened, close[30:]) > rejected(plain, close[30:]) + 0.15
    assert rejected(sharpened, cluster(0, 300, seed=2)) < 0.04


@given(st.integers(0, 100), st.integers(1, 60), st.sampled_from([0, 0.01, 0.3]))
def test_labelled_images_are_never_foreign(seed, count, noise):
    features, labeled = cluster(0, count, noise, seed), np.arange(0, count, 1 + seed % 9)
    assert not np.isin(find_foreign(lambda at: features[at], count, labeled, NONE), labeled).any()


def test_the_class_without_labels_is_offered_first():
    features = torch.cat([cluster(axis, count, 0.15) for axis, count in enumerate((200, 150, 90))])
    hierarchy = Hierarchy(PoolIndex.build(lambda at: [features[at, None]], len(features)))
    answered = np.isin(np.arange(440), np.arange(0, 350, 15))
    assert set(hierarchy.missed(answered)[0]) == set(range(350, 440))
    answered[350::15] = True
    assert all(len(group) < 90 and not answered[group].any() for group in hierarchy.missed(answered))


def test_predict_says_unknown_unless_it_must_answer(cli, trained):
    junk("new"), save(Path("new/z.png"), COLOURS["dog"]), Path("new/zz.jpg").write_text("x")
    result = cli("predict", trained.checkpoint, "new")
    rows = list(csv.DictReader(io.StringIO(result.out)))
    assert [(r["label"], r["status"]) for r in rows] == [*[("", "unknown")] * 6, ("dog", "ok"), ("", "unreadable")]
    assert (
        float(rows[0]["confidence"]) > 0 and "By class: dog (1)" in result.err and "unlike the training" in result.err
    )
    first = cli("predict", trained.checkpoint, "new", "--json").json[0]
    forced = cli("predict", trained.checkpoint, "new", "--json", "--always-answer").json[0]
    assert (forced["label"], forced["status"]) == (first["top"][0]["label"], "ok") and first["label"] is None
    assert "unlike" not in cli("predict", trained.checkpoint, trained.photos / "test").err


def test_a_minimum_confidence(cli, trained):
    predictions = maskmatch_cli.predict(trained.checkpoint, trained.photos / "test", exact=True)
    least = sorted(prediction.confidence for prediction in predictions)[10]
    strict = cli(
        "predict", trained.checkpoint, trained.photos / "test", "--min-confidence", least, "--exact", "--json"
    ).json
    assert [one["status"] == "ok" for one in strict] == [
        p.status == "ok" and p.confidence >= least for p in predictions
    ]
    assert "from 0 to 1" in cli("predict", trained.checkpoint, trained.photos, "--min-confidence", 90, code=2).err


@pytest.mark.parametrize("effort", ["quick", "normal"])
def test_junk_in_the_pool_is_counted_and_not_learnt(cli, monkeypatch, effort):
    root, drawn, take = photo_folder(Path("p"), 3, 25, 4), set(), BatchLoader.batches
    planted = sorted(f"unlabeled/{path.name}" for path in junk("p/unlabeled", count=12))

    def batches(loader, *arguments):
        drawn.update(loader.labeled, loader.unlabeled)
        return take(loader, *arguments)

    monkeypatch.setattr(BatchLoader, "batches", batches)
    result = cli("train", root, "--out", "run", "--effort", effort, *sets())
    summary = json.loads(Path("run/summary.json").read_text())
    assert sorted(summary["foreign_images"]) == planted and "no class, not learnt from: 12" in result.out
    assert len(drawn) <= 84 and summary["test_error"] == 0 and summary["test_rejected"] < 20
    assert {p.status for p in maskmatch_cli.predict("run", junk("new"))} == {"unknown"}
    cli("report", "run", "--html", "r.html")
    assert "Images that seem to be of no class" in Path("r.html").read_text()


def test_a_missed_class_is_in_the_summary_and_the_report(cli):
    root = photo_folder(Path("p"), 4, 20)
    shutil.rmtree(root / "fox")
    assert "a class that you missed" in cli("train", root, "--out", "run", *sets(QUICK)).out
    assert {path[:15] for path in json.loads(Path("run/summary.json").read_text())["missed_classes"][0]} == {
        "unlabeled/u-fox"
    }
    cli("report", "run", "--html", "r.html")
    assert "Classes that you may have missed" in Path("r.html").read_text()


def test_marking_images_unknown_is_a_new_run_that_stores_them():
    root = photo_folder(Path("p"))
    first = maskmatch_cli.train(root, overrides=QUICK)
    junk("p/_unknown", count=3)
    second = maskmatch_cli.train(root, overrides=QUICK)
    assert [len(load_checkpoint(run.checkpoint).rejection.unknown) for run in (first, second)] == [0, 3]


def test_benchmarks_and_the_papers_protocol_always_answer():
    digits = maskmatch_cli.train("digits", "digits", QUICK | {"data.labels_per_class": 2})
    paper = maskmatch_cli.train(photo_folder(Path("p")), "paper", TINY | {"model.head": "random"})
    assert not digits.summary["rejects"] and not paper.summary["rejects"]


def test_a_run_without_a_warm_start_and_a_student_reject_too(cli, trained):
    supervised = maskmatch_cli.train(trained.photos, "run", TINY | {"method.name": "supervised"})
    settings = ["--set", "model.pretrained=false", "--set", "train.steps=3", "--set", "model.image_size=32"]
    cli("distill", trained.checkpoint, "--student", "test_resnet", "--out", "student", *settings)
    for run in (supervised.folder, "student"):
        assert {p.status for p in maskmatch_cli.predict(run, junk("new"))} == {"unknown"}
    assert cli("export", "student", "--out", "m.onnx", "--precision", "int8", "--json").json["agreement"] >= 0.9


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_an_onnx_export_rejects(cli, trained, precision):
    for _ in range(2 if precision == "fp32" else 1):  # the second replaces the first
        result = cli("export", trained.checkpoint, "--out", "m.onnx", "--precision", precision, "--json").json
    session, model = onnxruntime.InferenceSession("m.onnx"), maskmatch_cli.load(trained.checkpoint)
    pixels = [np.asarray(Image.open(p)) for p in (*junk("new"), *trained.photos.glob("cat/*"))]
    images = model.classifier.normalize(torch.stack([model.prepared(one) for one in pixels]) / 255)
    logits, scores = session.run(None, {"images": images.numpy()})
    threshold = float(session.get_modelmeta().custom_metadata_map["unknown_threshold"])
    assert [one.name for one in session.get_outputs()] == ["logits", "unknown_score"]
    assert (scores > threshold).tolist() == [True] * 6 + [False] * 2 and logits[6:].argmax(1).tolist() == [0, 0]
    assert precision == "fp32" or (result["checked"] == 66 and b"MatMulInteger" in Path("m.onnx").read_bytes())


def test_an_int8_export_that_disagrees_is_not_written(cli, trained, monkeypatch):
    monkeypatch.setattr("maskmatch_cli.inference.export_int8.as_int8_onnx", lambda *_: b"")
    monkeypatch.setattr("maskmatch_cli.inference.export_int8.agreement", lambda *_: 0.5)
    assert "50.0%" in cli("export", trained.checkpoint, "--out", "m.onnx", "--precision", "int8", code=1).err
    assert not Path("m.onnx").exists()
    assert "Only the ONNX export rejects" in cli("export", trained.checkpoint, "--format", "timm", "--out", "m").out


def test_a_fine_tuned_model_rejects_junk_that_lies_along_its_class_axes():
    def images(count, seed):
        features = cluster(0, count, 0.02, seed)
        features[:, 1:6] += torch.randn(count, 5, generator=torch.Generator().manual_seed(seed))
        return features

    foreign, groups = images(200, 1) + 0.3 * torch.eye(32)[20], np.full(800, -1)
    plain, whitened = (fit_rejection(images(800, 0), groups, groups, NONE, 0, tuned) for tuned in (False, True))
    assert rejected(whitened, foreign) > rejected(plain, foreign) + 0.1 and rejected(whitened, images(500, 2)) < 0.05


def test_a_whitened_export_gives_the_checkpoints_statuses(cli):
    run = maskmatch_cli.train(photo_folder(Path("p"), unlabeled=70), "run", TINY)
    assert load_checkpoint(run.checkpoint).rejection.whitening is not None
    junk("p/unlabeled", count=40)
    assert cli("export", "run", "--out", "m.onnx", "--precision", "int8", "--json").json["agreement"] > 0.9
    assert {p.status for p in maskmatch_cli.predict("run", junk("new"))} == {"unknown"}
