"""Held-out images and their copies never reach training, whatever else is set."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, dataset_of, fill, photo_folder, sets, summary_of, write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from maskmatch_cli.errors import UserError
from maskmatch_cli.pipeline.describe import data_facts
from maskmatch_cli.workflows.pick import pick


def picture(seed, size=(96, 72)):
    """With structure at several scales, as photographs have."""
    random = np.random.default_rng(seed)
    layers = (Image.fromarray(random.integers(256, size=(n, n, 3), dtype=np.uint8)) for n in (3, 8, 20))
    return Image.fromarray(np.mean([layer.resize(size) for layer in layers], 0).astype(np.uint8))


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


@pytest.mark.parametrize("model_size", [16, 112])
@pytest.mark.parametrize(("size", "name"), [((1024, 768), "a.png"), ((300, 225), "a.jpg"), ((224, 224), "a.webp")])
def test_a_resized_or_recompressed_copy_leaves_training(model_size, size, name):
    root = fill("p", cat=2, dog=2)
    save(picture(0, (1024, 768)), root / "test/cat/a.jpg")
    save(Image.open(root / "test/cat/a.jpg").resize(size), root / "cat" / name, quality=60)
    assert summary_of(root, {"model.image_size": model_size}) == {"cat": 2, "dog": 2, "test cat": 1}


def test_parts_that_only_look_alike_are_not_copies():
    root, random = fill("p", cat=1, dog=1), np.random.default_rng(0)
    for n in range(12):
        part = picture(0, (400, 400))
        ImageDraw.Draw(part).line([30 * n + 10, 200, 30 * n + 18, 206], "black", 2)  # a scratch
        save(part, root / f"unlabeled/scratched{n}.jpg", quality=90)
        save(Image.fromarray(random.normal(120, 3, (200, 200)).astype(np.uint8)), root / f"unlabeled/plain{n}.png")
    assert summary_of(root)[None] == 24


def test_a_model_is_not_scored_on_what_it_or_its_teacher_learnt(cli):
    root = photo_folder(Path("p"), test=2)
    for n in range(3):
        save(picture(n), root / f"unlabeled/{n}.png")
    cli("train", root, "--out", "first", *sets())
    save(picture(2).resize((144, 108)), "new/cat/copy.jpg"), save(picture(3), "new/cat/other.jpg")
    assert cli("eval", "first", "--data", "new", "--json").json["count"] == 1

    for n in range(2):
        (root / f"unlabeled/{n}.png").rename(root / f"test/cat/{n}.png")
    student = ["distill", "first", "--student", "test_vit", *sets({"model.image_size": 8})]
    for run, command in (("student", student), ("again", ["train", root, *sets({"model.weights": "first/ckpt.pt"})])):
        assert "was trained on, not scored (2)" in cli(*command, "--out", run).err
        assert len(np.load(f"{run}/diagnostics.npz")["test_labels"]) == 6
    shutil.rmtree("first")
    assert [cli("eval", run, "--json").json["count"] for run in ("student", "again")] == [6, 6]


FOLDERS = ["p/cat", "p/dog", "p/unlabeled", "p", "p/test/cat", "p/val/dog", "p/dog/test", "big", "big/test", "held/cat"]
TABLES = ["p/labels.csv", "p/round2.tsv", "p/test.csv", "p/splits/val.csv", "mine.csv", "other.csv"]
SETTINGS = [
    ("data.unlabeled", "big"),
    ("data.unlabeled", "p/unlabeled"),
    ("data.test", "held"),
    ("data.test", "other.csv"),
    ("data.labels", "mine.csv"),
    ("data.validation", 0.3),
]
FILES = st.lists(st.tuples(st.integers(0, 11), st.sampled_from(FOLDERS), st.sampled_from(["png", "jpg"])), max_size=14)
CELLS = st.sampled_from(["cat", "dog", ""]), st.sampled_from(["", "", "test", "val", "unlabeled", "ignore"])
ROWS = st.lists(st.tuples(st.integers(0, 13), st.sampled_from(TABLES), *CELLS), max_size=6, unique_by=lambda r: r[0])


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(FILES, ROWS, st.lists(st.sampled_from(SETTINGS), max_size=3).map(dict))
def test_any_mix_of_folders_tables_settings_and_copies(monkeypatch, tmp_path, files, rows, overrides):
    monkeypatch.chdir(tempfile.mkdtemp(dir=tmp_path))
    fill("p", cat=4, dog=4, unlabeled=3), fill("big", **{".": 1}), fill("held", cat=1)
    pictures = {Path(folder, f"f{n}.{suffix}").absolute(): seed for n, (seed, folder, suffix) in enumerate(files)}
    for path, seed in pictures.items():
        save(picture(seed) if path.suffix == ".png" else picture(seed).resize((128, 96)), path, quality=85)
    rows = [(list(pictures)[n], *rest) for n, *rest in rows if n < len(pictures)]
    for table in TABLES:
        cells = [("path", "label", "split"), *((str(path), *rest) for path, name, *rest in rows if name == table)]
        if len(cells) > 1 or table in overrides.values():
            write(table, *(("\t" if table.endswith("tsv") else ",").join(row) for row in cells))

    used = {"p", *overrides.values()}
    rows = [row for row in rows if row[1].startswith("p/") or row[1] in used]
    in_use = {path: path.relative_to(Path.cwd()).parts for path in pictures}
    in_use = {path: parts for path, parts in in_use.items() if parts[0] in used}
    held = {path for path, parts in in_use.items() if {"test", "val", "held"} & set(parts)}
    held |= {path for path, table, _, split in rows if split in ("test", "val") or table in (*TABLES[2:4], "other.csv")}
    try:
        dataset = dataset_of("p", overrides)
    except UserError as error:  # two sources that contradict each other
        assert "Correct one" in str(error) or "not taken as classes" in str(error)
        return
    trained = {
        (Path("p") / name).resolve(): row
        for row, name in zip(dataset.pool, dataset.catalog.names(dataset.pool), strict=True)
    }
    assert not {pictures[path] for path in held} & {pictures.get(path) for path in trained}
    scored = [
        (Path("p") / name).resolve() for rows in dataset.held_out.values() for name in dataset.catalog.names(rows)
    ]
    assert not {pictures[path] for path in scored if path in pictures} & {pictures.get(path) for path in trained}

    facts = data_facts(dataset)
    told = {(Path("p") / name).resolve() for names in facts["duplicates"].values() for name in names}
    given = {path: parts[1] for path, parts in in_use.items() if parts[0] == "p" and parts[1] in ("cat", "dog")}
    for path, table, label, split in rows:
        if "data.labels" in overrides and table.startswith("p/") and split != "ignore":
            assert not label or split == "unlabeled" or path in held or any(table in note for note in facts["notes"])
        elif split in ("unlabeled", "ignore"):
            given.pop(path, None)
        elif label:
            given[path] = label
    places = next((note for note in facts["notes"] if "places" in note), "")
    for path, label in given.items():
        if path.parent.name in places:
            continue
        if path not in held | told and (path in trained or "data.validation" not in overrides):
            assert dataset.labels[trained[path]] == dataset.catalog.classes.index(label)

    picked = pick("p", 2, Path("p/picked.csv"), random=True, overrides=TINY | overrides)["paths"]
    write("p/picked.csv", "path,label", *(f"{path},fox" for path in picked))
    if "data.labels" not in overrides:
        after = summary_of("p", {key: value for key, value in overrides.items() if key != "data.validation"})
        assert after["fox"] == 2
