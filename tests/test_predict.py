"""`predict --sort`, images in memory, and what `eval` says of one model and of two."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import COLOURS, TINY, pixels, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import maskmatch_cli
from maskmatch_cli.inference.scores import compare, score
from maskmatch_cli.inference.sorting import folder_names


def files(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def test_sorting_copies_keeps_names_apart_and_can_be_repeated(cli, trained):
    for folder in ("a", "b"):
        save(Path("new", folder, "x.png"), COLOURS["dog"], like=folder)
    save(Path("new/junk.png"), (250, 250, 30)), Path("new/broken.jpg").write_text("x")
    Path("new/sorted/dog").mkdir(parents=True), Path("new/sorted/dog/x.png").write_text("mine")
    before = files("new")
    rows = [cli("predict", trained.checkpoint, "new", "--sort", "new/sorted").out for _ in range(2)]
    after, copies = files("new"), files("new/sorted")
    assert before.items() <= after.items() and rows[0] == rows[1] and len(after) == len(before) + 3
    assert copies["_unknown/junk.png"] == before["junk.png"]
    assert {data for name, data in copies.items() if name.startswith("dog/")} == {
        b"mine",
        before["a/x.png"],
        before["b/x.png"],
    }
    assert "is to be sorted" in cli("predict", trained.checkpoint, "new/a", "--sort", "new", code=2).err


def test_sorting_archives_and_arrays(cli, trained):
    save(Path("new/a.png"), COLOURS["fox"]), shutil.make_archive("more", "zip", "new")
    np.savez("arrays.npz", train_images=pixels("cat", COLOURS["cat"])[None], train_labels=[0])
    cli("predict", trained.checkpoint, "more.zip", "arrays.npz", "--sort", "out")
    (cat,) = Path("out/cat").iterdir()
    assert Path("out/fox/a.png").read_bytes() == Path("new/a.png").read_bytes()
    assert np.array_equal(Image.open(cat), pixels("cat", COLOURS["cat"]))


@given(
    st.lists(st.text() | st.sampled_from(["..", "a/b", "a_b", "CON", "_unknown", "Cat", "cat", "é" * 300]), unique=True)
)
def test_every_class_gets_a_folder_of_its_own(classes):
    names = list(folder_names(classes).values())
    assert len({name.casefold() for name in [*names, "_unknown"]}) == len(classes) + 1
    for name in names:
        assert Path("out", name).parent == Path("out") and name[0] != "." and name[-1] not in ". "
        assert len(name.encode()) < 255 and name != "CON" and not set(name) & set('\0\\:*?"<>|')


def test_images_in_memory_give_their_files_answer(trained):
    model, path = maskmatch_cli.load(trained.checkpoint, exact=True), save(Path("a.png"), COLOURS["dog"])
    image, exif = Image.open(path), Image.Exif()
    exif[274] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(turned := io.BytesIO(), "PNG", exif=exif)
    (expected,) = model.predict(path)
    assert list(expected.probabilities) == model.classes and sum(expected.probabilities.values()) == pytest.approx(1)
    inputs = [
        image,
        image.convert("RGBA"),
        Image.open(turned),
        np.asarray(image),
        np.asarray(image.convert("RGBA")),
        path.read_bytes(),
    ]
    for prediction in (
        *(next(model.predict(one)) for one in inputs),
        *model.predict(inputs),
        *model.predict(np.stack([image] * 2)),
    ):
        assert prediction.label == "dog" and prediction.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
    assert [p.status for p in model.predict([b"no image", image])] == ["unreadable", "ok"]
    for wrong, cause in ((np.asarray(image) / 255, "uint8"), (np.zeros((3, 24, 20), np.uint8), "height"), (3, "int")):
        with pytest.raises(maskmatch_cli.UserError, match=cause):
            list(model.predict(wrong))


def test_frames_that_share_a_buffer_stay_apart(trained):
    def frames(buffer):
        for name, colour in COLOURS.items():
            buffer[:] = pixels(name, colour)
            yield buffer

    assert [p.label for p in maskmatch_cli.predict(trained.checkpoint, frames(pixels("")))] == list(COLOURS)


def test_precision_recall_and_coverage():
    probabilities = np.array([[0.95, 0.05], [0.85, 0.15], [0.55, 0.45], [0.25, 0.75]])
    scores = score(probabilities, np.array([0, 0, 1, 1]), ["a", "b"], np.array([False, True, False, False]))
    assert [(round(e["precision"]), e["recall"], e["rejected"]) for e in scores["per_class"]] == [
        (67, 100, 50),
        (100, 50, 0),
    ]
    by_confidence = {e["min_confidence"]: (e["answered"], e["error"]) for e in scores["coverage"]}
    assert by_confidence[0] == (75, pytest.approx(100 / 3)) and by_confidence[0.6] == (50, 0)
    assert by_confidence[0.99] == (0, None) and (scores["error"], scores["rejected"]) == (25, 25)


def test_a_small_gap_is_no_verdict():
    first = np.arange(100) >= 10
    assert compare(first, np.arange(100) >= 7)["better"] is None and compare(first, first)["p_value"] == 1
    assert compare(first, np.arange(100) >= 2) == {"difference": -8, "p_value": pytest.approx(2 / 256), "better": "B"}


def test_eval_compares_two_models_by_class_name_on_images_new_to_both(cli, trained):
    shutil.copytree(trained.photos, "p", ignore=shutil.ignore_patterns("test", "fox"))
    shutil.copy(trained.photos / "test/cat/t-cat-0.png", "p/cat")
    maskmatch_cli.train("p", "two", TINY | {"train.effort": "quick"})
    result = cli("eval", trained.checkpoint, "two", "--sheet", "changed.sheet.png", "--json").json
    assert (result["count"], result["better"], result["mended"], result["a"]["error"]) == (23, "A", [], 0)
    assert [entry["label"] for entry in result["broken"]] == ["fox"] * 8 and Path("changed.sheet.png").exists()
    assert "B is better" in cli("eval", "two", trained.checkpoint, "--data", trained.photos / "test").out
    shown = cli("eval", "two", "--data", trained.photos / "test", "--sheet", "worst.sheet.png").out
    assert "fox, taken for" in shown and "Precision" in shown and Image.open("worst.sheet.png").width > 1000


def test_the_program_ends_with_its_whole_output_and_its_status(trained):
    def predict(run):
        command = [sys.executable, "-m", "maskmatch_cli", "predict", run, trained.photos / "test", "--json"]
        return subprocess.run(command, capture_output=True, text=True)

    done, refused = predict(trained.folder), predict("nowhere")
    assert done.returncode == 0 and len(json.loads(done.stdout)) == 24 and "leaked" not in done.stderr
    assert refused.returncode == 2 and refused.stderr.splitlines()[-1].endswith("run folder.")
