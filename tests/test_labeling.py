"""What the page's edits do to the labels file, and what `train` then reads. No browser is needed."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import COLOURS, fill, labels_of, loose_folder, photo_folder, pixels, rows_of, save, sets, write
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from pydantic import TypeAdapter

from maskmatch_cli.errors import UserError
from maskmatch_cli.labeling import views
from maskmatch_cli.labeling.job import plan_job
from maskmatch_cli.labeling.requests import AnyEdit, Browse
from maskmatch_cli.labeling.workbench import Workbench
from maskmatch_cli.recipe.loading import parse_overrides


class Page:
    """A workbench, with images called by their names."""

    def __init__(self, target="p", out=None, overrides=None):
        self.job = plan_job(str(target), out and Path(out), sets(overrides)[1::2])
        self.bench = Workbench(self.job)
        self.names = self.bench.collection.table.items.names

    def edit(self, kind, **fields):
        with self.bench.current():
            fields = {"kind": kind, "since": self.bench.ledger.revision} | fields
            return self.bench.edit(TypeAdapter(AnyEdit).validate_python(fields))

    def label(self, label, *names, chosen="picked", **fields):
        images = {label: [self.names.index(name) for name in names]}
        return self.edit("label", images=images, chosen=chosen, create=True, **fields)

    def mark(self, kind, *names):
        return self.edit(kind, images=[self.names.index(name) for name in names])

    def overview(self):
        with self.bench.current():
            self.bench.refresh()
            return views.overview(self.bench)

    def assert_train_agrees(self):
        """`train`, called as the page calls it, reads the labels and splits that the page shows."""
        arguments = self.job.train_arguments("quick", self.bench.has_other_tables)
        read, shown = labels_of(arguments[1], parse_overrides(arguments[5::2])), {}
        for image in np.flatnonzero(self.bench.ledger.shown):
            label, split, _ = self.bench.ledger.entry(image)
            if split != "ignore":
                used = split in ("", "test") and (label or not split)
                shown[self.names[image].rpartition("/")[2]] = (label or None, split or "train") if used else (None, "")
        assert {name: read[name] for name in shown} == shown


@pytest.mark.parametrize(
    ("before", "encoding", "after"),
    [
        ("path,label\ncat-0.png,cat\n", "utf-8", "path,label,chosen\ncat-0.png,cat,\ndog-0.png,dög,picked\n"),
        ("cat-0.png,cat", "utf-8", "path,label,chosen\ncat-0.png,cat,\ndog-0.png,dög,picked\n"),
        ("path\ndog-0.png\n", "utf-8", "path,label,chosen\ndog-0.png,dög,picked\n"),
        ("", "utf-8", "path,label,chosen\ndog-0.png,dög,picked\n"),
        (
            'Lot\r\n\r\nn;File;Class;chosen\r\n"a\nb";cat-0.png;"cat";\r\n=1;./dog-0.png;NA;\r\n;no.png;;\r\n',
            "utf-8-sig",
            'Lot\r\n\r\nn;File;Class;chosen\r\n"a\nb";cat-0.png;"cat";\r\n=1;./dog-0.png;dög;picked\r\n;no.png;;\r\n',
        ),
        ("id\tspecies\ndog-0\t\n", "utf-16", "id\tspecies\tchosen\ndog-0\tdög\tpicked\n"),
    ],
)
def test_an_edit_keeps_the_file_as_it_was_saved(before, encoding, after):
    (file := loose_folder("p", 2) / "labels.csv").write_bytes(before.encode(encoding))
    Page().label("dög", "dog-0.png")
    assert file.read_bytes() == after.encode(encoding)


def class_folders_and_a_pool():
    return photo_folder(Path("p"), unlabeled=2, test=1), None


def class_folders_alone():
    return photo_folder(Path("p"), labeled=4, unlabeled=0), None


def class_folders_beside_loose_places():
    for index in range(25):
        save(Path(f"p/dump/{index}.png"))
    return photo_folder(Path("p"), unlabeled=0), None


def another_table():
    write(
        loose_folder("p", 4) / "train.csv",
        "path,label,split",
        "cat-0.png,cat,",
        "dog-0.png,dog,",
        "fox-0.png,fox,ignore",
    )
    return "p", None


def a_file_elsewhere():
    write(loose_folder("p", 4) / "labels.csv", "path,label", "cat-0.png,cat", "dog-0.png,dog")
    return "p", "mine/new.csv"


def an_archive():
    return shutil.make_archive("p", "zip", photo_folder(Path("p"), unlabeled=2)), "new.csv"


def arrays():
    images = np.stack([pixels(str(index)) for index in range(12)])
    np.savez("p.npz", train_images=images, train_labels=np.arange(12) % 3)
    return "p.npz", "new.csv"


def a_table_as_the_source():
    return write(loose_folder("p", 4) / "mine.csv", "path,label", "cat-0.png,cat", "dog-0.png,dog"), None


EDITS = st.tuples(
    st.sampled_from(["picked", "bulk", "random", "ignore", "unknown", "clear", "merge", "delete", "undo"]),
    st.integers(0, 99),
    st.sampled_from(["cat", "dog", "=new"]),
)


@pytest.mark.parametrize(
    "source",
    [
        class_folders_and_a_pool, class_folders_alone, class_folders_beside_loose_places, another_table,
        a_file_elsewhere, an_archive, arrays, a_table_as_the_source,
    ],
)  # fmt: skip
def test_train_reads_what_the_page_shows_after_any_edits(source):
    page = Page(*source())
    ledger = page.bench.ledger
    shown = [page.names[image] for image in np.flatnonzero(ledger.shown)]
    page.label("cat", shown[-1])
    page.label("dog", shown[-2])

    @settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.lists(EDITS, max_size=6))
    def check(edits):
        start, actions = [ledger.entry(image)[:2] for image in range(len(page.names))], []
        for kind, number, label in edits:
            name = shown[number % (len(shown) - 2)]
            if kind == "undo":
                actions and page.edit("undo", action=actions.pop())
            elif kind in ("merge", "delete"):
                if "=new" in ledger.classes:
                    actions.append(page.edit(kind, name="=new", to="cat"))
            else:
                actions.append(
                    page.mark(kind, name)
                    if kind in ("ignore", "unknown", "clear")
                    else page.label(label, name, chosen=kind)
                )
        if all(one["labels"] for one in page.overview()["classes"] if one["tests"]):
            page.assert_train_agrees()
        while actions:
            page.edit("undo", action=actions.pop())
        assert [ledger.entry(image)[:2] for image in range(len(page.names))] == start

    check()


def test_renaming_a_class_that_a_folder_gives():
    page = Page(photo_folder(Path("p"), unlabeled=1))
    page.edit("rename", name="cat", to="Kitten")
    assert [one["name"] for one in page.overview()["classes"]] == ["Kitten", "dog", "fox"]
    assert labels_of("p")["l-cat-0.png"] == ("Kitten", "train") and labels_of("p")["l-dog-0.png"] == ("dog", "train")


def test_deleting_a_class_that_a_folder_gives_leaves_none_of_it():
    page = Page(photo_folder(Path("p"), labeled=3, unlabeled=1))
    page.mark("ignore", "cat/l-cat-0.png")
    page.label("cat", "cat/l-cat-1.png", chosen="random")
    page.edit("delete", name="cat")
    assert [one["name"] for one in page.overview()["classes"]] == ["dog", "fox"]
    assert {name: read for name, read in labels_of("p").items() if name[:5] == "l-cat"} == {
        "l-cat-2.png": (None, "train")
    }


def test_labelling_the_pool_writes_no_rows_for_class_folders():
    Page(photo_folder(Path("p"))).label("cat", "unlabeled/u-cat-0.png")
    assert list(rows_of("p/labels.csv")) == ["unlabeled/u-cat-0.png"]


@pytest.mark.parametrize("name", ["", "  ", "NA", "1.0", "CAT", "a\x1bb", "x" * 201, '["a", "b"]', "'=a"])
def test_a_class_name_that_train_would_misread_is_refused(name):
    page = Page(loose_folder("p", 2))
    page.label("cat", "cat-0.png")
    with pytest.raises(UserError):
        page.label(name, "dog-0.png")
    assert list(rows_of("p/labels.csv")) == ["cat-0.png"]


def test_a_spreadsheet_that_saves_an_old_copy_loses_nothing():
    page, file = Page(loose_folder("p", 4)), Path("p/labels.csv")
    page.label("cat", "cat-0.png", "cat-1.png")
    opened = file.read_text()
    page.label("dog", "dog-0.png")
    page.label("fox", "cat-1.png")
    for _ in range(2):  # it still has its old copy when it saves again
        file.write_text(opened.replace("cat-0.png,cat", "cat-0.png,lynx") + "fox-0.png,fox,\n")
        restored = page.overview()["restored"]
    labels = {path: row["label"] for path, row in rows_of(file).items()}
    assert labels == {"cat-0.png": "lynx", "cat-1.png": "fox", "dog-0.png": "dog", "fox-0.png": "fox"}
    page.edit("undo", action=restored[0])
    assert "dog-0.png" not in rows_of(file)


def test_an_old_copy_without_the_rows_for_class_folders_loses_nothing():
    page = Page(photo_folder(Path("p"), labeled=4, unlabeled=0))
    page.label("dog", "cat/l-cat-0.png")
    write("p/labels.csv", "path,label")
    assert page.overview()["restored"] and labels_of("p")["l-cat-0.png"] == ("dog", "train")
    page.assert_train_agrees()


def test_rows_that_were_removed_on_purpose_stay_away():
    page, file = Page(loose_folder("p", 4)), Path("p/labels.csv")
    for name in ("cat-0.png", "cat-1.png", "dog-0.png"):
        page.label(name[:3], name)
    file.write_text(file.read_text().replace("cat-1.png,cat,picked\n", ""))
    assert page.overview()["counts"]["labeled"] == 2 and list(rows_of(file)) == ["cat-0.png", "dog-0.png"]


def test_a_tab_cannot_overwrite_or_undo_a_change_that_it_has_not_seen():
    page = Page(loose_folder("p", 2))
    first, seen = page.label("cat", "cat-0.png", "cat-1.png", tab="a"), page.bench.ledger.revision
    page.label("dog", "cat-0.png", tab="b")
    with pytest.raises(UserError, match="another tab"):
        page.label("fox", "cat-0.png", tab="a", since=seen)
    page.edit("undo", action=first, tab="a")
    assert {path: row["label"] for path, row in rows_of("p/labels.csv").items()} == {"cat-0.png": "dog"}


def test_two_commands_on_one_file_keep_each_others_labels():
    first, second = Page(loose_folder("p", 3)), Page()
    for index in range(3):
        first.label("cat", f"cat-{index}.png")
        second.label("dog", f"dog-{index}.png")
    assert len(rows_of("p/labels.csv")) == 6 == first.overview()["counts"]["labeled"]


def test_a_label_that_cannot_be_saved_is_not_shown_as_done(monkeypatch):
    page = Page(loose_folder("p", 2))
    page.label("cat", "cat-0.png")
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left on device")))
        page.label("dog", "dog-0.png")
    assert page.overview()["counts"]["labeled"] == 1
    page.label("fox", "fox-0.png")
    assert list(rows_of("p/labels.csv")) == ["cat-0.png", "fox-0.png"]


def test_the_notes_outlast_a_restart_and_are_safe_to_delete_or_damage():
    page = Page(loose_folder("p", 3))
    page.label("dog", "dog-0.png")
    page.edit("add", name="bird")
    page.mark("skip", "cat-0.png")
    again = Page().overview()
    assert [one["name"] for one in again["classes"]] == ["dog", "bird"] and again["counts"]["skipped"] == 1
    assert "cat-0.png" not in [card["name"] for card in again["queue"]]
    (notes,) = Path("p").glob(".*.json")
    for spoil in (lambda: notes.write_bytes(b"\xff{"), notes.unlink):
        spoil()
        assert Page().overview()["classes"] == [{"name": "dog", "labels": 1, "tests": 0}]


def test_test_labels_change_no_suggestion_and_no_pick():
    outcomes = []
    for folder, wrong in (("p", False), ("q", True)):
        page = Page(loose_folder(folder))
        for name in COLOURS:
            page.label(name, f"{name}-0.png")
        for name in page.names:
            if (name[4] in "123456" and name[5] == ".") or name.endswith("-10.png"):
                page.label("fox" if wrong else name[:3], name, chosen="random")
        overview = page.overview()
        outcomes.append((overview["queue"], page.bench.suggestions.probabilities.tolist()))
        assert overview["measured"][0] == pytest.approx(200 / 3 if wrong else 0)
    assert outcomes[0] == outcomes[1]


def test_measuring_draws_from_all_images_and_holds_out_whole_groups():
    names = sorted(path.name for path in loose_folder("p", 4).iterdir())
    write("p/labels.csv", "path,label,group", *(f"{name},{name[:3]},lot {name[4]}" for name in names))
    page = Page()
    image = page.overview()["measure"][0]
    page.label("cat", page.names[image], chosen="random")
    held_out = {path for path, row in rows_of("p/labels.csv").items() if row["split"] == "test"}
    assert held_out == {name for name in names if name[4] == page.names[image][4]}
    overview = page.overview()
    assert overview["counts"]["measured"] == 1 and {page.names[i] for i in overview["measure"][:2]} < held_out


def test_images_that_are_held_out_elsewhere_and_their_copies_are_not_shown():
    root = photo_folder(Path("p"), test=1)
    shutil.copy(root / "test/cat/t-cat-0.png", root / "unlabeled/copy.png")
    (root / "unlabeled/broken.png").write_text("no image")
    page = Page()
    listed = {page.names[image] for image in views.browse(page.bench, Browse(show="all"))["images"]}
    assert len(listed) == 42 and not any("test" in name or "copy" in name or "broken" in name for name in listed)
    with pytest.raises(UserError, match="no such image"):
        page.label("cat", "test/cat/t-cat-0.png")


@pytest.mark.parametrize("bands", [1, 5])
def test_deep_and_multi_band_images_are_shown_as_the_model_sees_them(bands):
    Path("p").mkdir()
    for index in range(4):
        noise = np.random.default_rng(index).integers(0, 20, (20, 30, bands))
        tifffile.imwrite(
            f"p/{index}.tif",
            (1000 + 300 * index + noise).astype(np.uint16).squeeze(),
            photometric="minisblack",
            planarconfig="contig" if bands > 1 else None,
        )
    collection = Page().bench.collection
    pictures = [np.asarray(Image.open(io.BytesIO(collection.jpeg(image, 192)))) for image in range(4)]
    assert pictures[0].shape == (20, 30, 3) and pictures[0].mean() < 10 and pictures[3].mean() > 245


def test_a_run_tells_picked_labels_from_random_ones(cli):
    names = [path.name for path in loose_folder("p").glob("*-[0-4].png")]
    estimates = set()
    for chosen in ("picked", "random"):
        write("p/labels.csv", "path,label,chosen", *(f"{name},{name[:3]},{chosen}" for name in names))
        estimates.add(cli("train", "p", "--effort", "quick", *sets(), "--json").json["estimated_error"]["value"])
    assert len(estimates) == 2


@pytest.mark.parametrize(
    ("arguments", "table", "message"),
    [
        (["p.zip"], None, "--out labels.csv"),
        (["p", "--out", "labels.xlsx"], None, "as CSV"),
        (["read-only"], None, "read-only, so the labels cannot be saved there. Name another place with --out"),
        (["p", "--out", "p/test.csv"], None, "named like held-out"),
        (["p"], ["path,cat,dog", "cat-0.png,1,0"], "one-hot"),
        (["p"], ["path,label", "gone.png,cat"], "do not exist"),
        (["p"], ["some,notes"], "no header row"),
        (["empty"], None, "holds no images"),
        (["nowhere"], None, "no such file"),
    ],
)
def test_what_cannot_be_labelled_is_refused_before_embedding(cli, arguments, table, message):
    shutil.make_archive("p", "zip", loose_folder("p", 1))
    fill("read-only", images=2).chmod(0o555)
    Path("empty").mkdir()
    content = table and write("p/labels.csv", *table).read_bytes()
    assert message in cli("label", *arguments, "--no-browser", *sets(), code=2).err
    assert not Path(".cache/embeddings").exists() and (not table or Path("p/labels.csv").read_bytes() == content)
