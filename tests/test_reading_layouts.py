"""Folders, splits and several sources of labels at once. p/ holds cat/ and dog/ (3 images each) and unlabeled/ (10)."""

import io
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import dataset_of, fill, pixels, sets, summary_of, write
from PIL import Image

from maskmatch_cli.errors import UserError

BASE = {"cat": 3, "dog": 3, None: 10}


@pytest.fixture
def p():
    return fill("p", cat=3, dog=3, unlabeled=10)


def folders(*names):
    return fill("q", **dict.fromkeys(names, 2))


def refusal(target, overrides=None):
    with pytest.raises(UserError) as error:
        dataset_of(target, overrides)
    return str(error.value)


CLASSES, TESTED = {"cat": 2, "dog": 2}, {"cat": 2, "dog": 2, "test cat": 2, "test dog": 2}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("seg_train/seg_train/{} seg_test/seg_test/{} seg_pred/seg_pred", TESTED | {None: 2}),
        ("TrainSet/{} TestSet/{}", TESTED),
        ("train/{} holdout/{}", TESTED),
        ("train/images/{} Evaluation/images/{}", TESTED),
        ("{} test_set/{}", TESTED),
        ("{}/train {}/test", TESTED),
        ("train2017/{} dev/{}", CLASSES | {"val cat": 2, "val dog": 2}),
        ("train/{} test", CLASSES),
        ("{} _unlabeled no_label cat/Unlabeled", CLASSES | {None: 6}),
        ("{} _ignore _unknown cat/_ignore", CLASSES),
        ("{} unlabeled/test", CLASSES),
        ("{} freight_train valid", CLASSES | {"freight_train": 2, "valid": 2}),
        ("train/{} train/train train/test_tube", CLASSES | {"train": 2, "test_tube": 2}),
        ("2023 2024", {"2023": 2, "2024": 2}),
    ],
)
def test_names_of_splits_are_understood(names, expected):
    assert summary_of(folders(*(name.format(c) for name in names.split() for c in ("cat", "dog")))) == expected


@pytest.mark.parametrize(
    ("names", "named"),
    [
        ("{} test_images", "test_images/"),
        ("{} cat/my_test", "cat/my_test/"),
        ("train/{} extra", "extra/"),
        ("train/{} other/{}", "other/"),
        ("train/{} train/test", "train/test/"),
        ("day1/train/{} day1/test/{} day2/train/{}", "day1/"),
        ("{} batch1", "batch1/"),
    ],
)
def test_an_unclear_folder_is_refused_by_name(names, named):
    message = refusal(folders(*(name.format(c) for name in names.split() for c in ("cat", "dog"))))
    assert message.startswith(named) and "data.classes" in message


def test_large_folders_beside_small_classes(p):
    fill(p, monday=60, tuesday=60)
    assert "data.classes" in refusal(p)
    assert summary_of(p, {"data.classes": ["cat", "dog"]}) == BASE | {None: 130}
    assert summary_of(p, {"data.classes": ["monday", "tuesday"]}) == BASE | {"monday": 60, "tuesday": 60}


@pytest.mark.parametrize(
    ("layout", "rows", "expected"),
    [
        ({"cat": 3, "dog": 3}, ["cat/0.png,dog"], {"cat": 2, "dog": 4}),
        ({"cat": 3, "dog": 3, ".": 3}, ["0.png,fox", "1.png,owl"], {"cat": 3, "dog": 3, "fox": 1, "owl": 1, None: 1}),
        ({"cat": 3, "dog": 3}, ["cat/0.png,cat", "cat/1.png,", "cat/2.png,cat"], {"cat": 3, "dog": 3}),
        ({"mon": 3, "tue": 3}, ["mon/0.png,a", "mon/1.png,b", "tue/0.png,b", "tue/1.png,a"], {"a": 2, "b": 2, None: 2}),
        ({"batch1": 3, "batch2": 3}, ["batch1/0.png,a", "batch1/1.png,b"], {"a": 1, "b": 1, None: 4}),
        ({"cat": 3, "dog": 3, "new": 4}, ["new/0.png,cat", "new/1.png,dog"], {"cat": 4, "dog": 4, None: 2}),
        ({"cat": 3, "dog": 3}, ["cat/0.png,cat,unlabeled", "dog/0.png,,ignore"], {"cat": 2, "dog": 2, None: 1}),
        ({"cat": 3, "dog": 3}, ["cat/0.png,,unknown", "dog/0.png,,test"], {"cat": 2, "dog": 2, "test dog": 1}),
    ],
)
def test_a_row_corrects_its_own_image_alone(layout, rows, expected):
    write(fill("q", **layout) / "labels.csv", "path,label,split", *rows)
    assert summary_of("q") == expected


def test_a_folder_that_its_rows_leave_open_is_refused_until_the_classes_are_named():
    write(fill("q", mon=3, tue=3) / "labels.csv", "path,label", "mon/0.png,a", "tue/0.png,b")
    assert "mon/" in refusal("q")
    assert summary_of("q", {"data.classes": ["a", "b"]}) == {"a": 1, "b": 1, None: 4}
    write(fill("r", cat=3, dog=3, new=3) / "labels.csv", "path,label", "new/0.png,cat")
    assert "new/" in refusal("r")
    assert summary_of("r", {"data.classes": ["cat", "dog"]}) == {"cat": 4, "dog": 3, None: 2}


def test_tables_add_up_and_the_named_one_replaces_the_others(p, cli):
    write(p / "labels.csv", "path,label,split", "unlabeled/0.png,cat", "unlabeled/9.png,cat,test")
    write(p / "round2.csv", "path,label", "unlabeled/1.png,dog")
    assert summary_of(p) == {"cat": 4, "dog": 4, None: 7, "test cat": 1}
    write(p / "round3.csv", "path,label", "unlabeled/1.png,cat")
    assert all(part in refusal(p) for part in ("round2.csv", "round3.csv", "line 2", "data.labels"))
    assert summary_of(p, {"data.labels": "p/round3.csv"}) == {"cat": 4, "dog": 3, None: 8, "test cat": 1}
    shown = cli("check", p, *sets({"data.labels": "p/round3.csv"})).out
    assert "round3.csv (columns path, label), 1" in shown and "round2.csv are not read" in shown
    assert "class folders, 6" in shown and "Held out by: " in shown


HELD = [f"unlabeled/{n}.png,{'cat' if n % 2 else ''}" for n in range(4)]


@pytest.mark.parametrize(
    "name", ["test.csv", "test_labels.csv", "splits/test.csv", "holdout.tsv", "val_test.csv", "test/list.csv"]
)
@pytest.mark.parametrize("overrides", [{}, {"data.unlabeled": "p/unlabeled"}, {"data.validation": 0.3}])
def test_a_test_table_holds_its_images_out(p, name, overrides):
    write(p / name, "path,label,confidence", *(f"{'../' * name.count('/')}{row},0.9" for row in HELD))
    assert summary_of(p, overrides)[None] == 6


def test_a_list_of_paths_holds_them_out_under_any_name_with_a_split(p):
    write(p / "test_second_batch.txt", "unlabeled/0.png", "cat/0.png")
    assert summary_of(p) == {"cat": 2, "dog": 3, None: 9, "test cat": 1}


def test_data_test_is_what_is_scored_and_the_source_keeps_its_own_out(p):
    write(p / "test.csv", "path,label", *HELD)
    fill(p, **{"val/dog": 2, "test/dog": 2})
    write("other.csv", "path,label", "p/val/dog/0.png,dog")
    assert summary_of(p, {"data.test": "other.csv"}) == BASE | {None: 6, "test dog": 1, "val dog": 1}
    shutil.copy(p / "test/dog/0.png", p / "unlabeled/copy.png")
    fill("held", cat=2)
    assert summary_of(p, {"data.test": "held"}) == BASE | {None: 6, "test cat": 2, "val dog": 2}
    assert summary_of(p, {"data.validation": 0.2}) == {"cat": 2, "dog": 2, None: 6, "val cat": 1, "val dog": 3}


def test_all_of_a_test_folder_inside_the_source_stays_out(p):
    write(fill(p / "later", **{".": 4}) / "labels.csv", "path,label", "0.png,cat", "1.png,")
    assert summary_of(p, {"data.test": "p/later"}) == BASE | {"test cat": 1}


def test_a_pool_keeps_its_own_test_images_out(p):
    write(fill("big", **{"train/x": 2, "test/x": 3, "more": 2}) / "val.csv", "path", "more/0.png")
    write("big/labels.csv", "path,label", "more/1.png,owl", "gone.png,owl")
    assert summary_of(p, {"data.unlabeled": "big"}) == BASE | {None: 13}


def test_rows_hold_out_images_of_a_zipped_pool(p):
    shutil.make_archive("pool", "zip", fill("more", **{".": 4}))
    write(p / "test.csv", "path,label", "../pool.zip/0.png,", "../pool.zip/1.png,cat")
    assert summary_of(p, {"data.unlabeled": "pool.zip"}) == BASE | {None: 12, "test cat": 1}


def test_validation_needs_something_to_hold_out():
    assert "data.validation" in refusal(fill("q", cat=1, dog=1), {"data.validation": 0.2})


def test_a_held_out_class_without_training_labels_counts_as_wrong(cli, p):
    fill(p / "test", cat=2, zebra=2)
    for effort in ("quick", "normal"):
        result = cli("train", p, "--effort", effort, "--out", effort, *sets(), "--json")
        assert "count as wrong: zebra" in result.err and result.json["test_error"] >= 50
    scores = cli("eval", "normal", "--json").json
    assert scores["per_class"][-1].items() >= {"class": "zebra", "count": 2, "error": 100, "recall": 0}.items()
    assert scores["error"] == result.json["test_error"] and "zebra" in cli("eval", "normal").out
    cli("report", "normal", "--html", "r.html")
    assert "zebra" in Path("r.html").read_text()


def test_groups_stay_on_one_side_of_a_drawn_split_and_are_reported_in_a_given_one(cli):
    rows = [f"{n}.png,{('cat', 'dog', '')[n % 3]},patient{n // 4}" for n in range(40)]
    write(fill("q", **{".": 40}) / "labels.csv", "path,label,group", *rows)
    dataset = dataset_of("q", {"data.validation": 0.3})
    groups = dataset.catalog.images.group
    assert len(dataset.held_out["val"]) >= 6 and not set(groups[dataset.pool]) & set(groups[dataset.held_out["val"]])
    write("q/test.csv", "path", "5.png")
    assert cli("check", "q", *sets(), "--json").json["groups_on_both_sides"] == ["patient1"]


@pytest.mark.parametrize("kind", ["tar", "gztar", "xztar"])
def test_tar_archives(cli, p, trained, kind):
    archive = shutil.make_archive("p", kind, ".", "p")
    assert summary_of(archive) == BASE and len(cli("predict", trained.folder, archive, "--json").json) == 16
    Path(archive).write_bytes(Path(archive).read_bytes()[:3000])
    assert "not a whole tar archive" in refusal(archive)


def test_a_tar_archive_stays_inside_and_within_limits(p, monkeypatch):
    with tarfile.open("p.tgz", "w:gz") as archive:
        archive.add(p, ".")
        archive.add(p / "cat/0.png", "../outside.png")
        link = tarfile.TarInfo("cat/link.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(p.absolute() / "dog/0.png")
        archive.addfile(link)
    assert summary_of("p.tgz") == BASE and not list(Path().rglob("outside.png"))
    (p / "cat/zeros.png").write_bytes(bytes(2**23))
    monkeypatch.setattr("maskmatch_cli.data.limits.MAX_FILE_BYTES", 2**20)
    assert "100 times its size" in refusal(shutil.make_archive("large", "gztar", "p"))


def test_masks_avif_and_formats_that_are_not_read():
    root = fill("q", cat=2, dog=2)
    for name in ("cat/0", "dog/1"):
        Image.open(root / f"{name}.png").save(root / f"{name}.jpg")
        Image.fromarray(np.tri(24, 20, dtype=np.uint8) * 255).save(root / f"{name}.png")
    shutil.copy(root / "cat/0.png", root / "cat/1_mask.png")
    (root / "cow").mkdir()
    Image.fromarray(pixels("cow")).save(root / "cow/0.avif")
    assert summary_of(root) == {"cat": 2, "dog": 2, "cow": 1}
    write(root / "owl/0.jxl", "x")
    assert "owl holds only .jxl files" in refusal(root)


def shard(path, count=4, **columns):
    def encoded(name):
        Image.fromarray(pixels(name)).save(buffer := io.BytesIO(), "PNG")
        return {"bytes": buffer.getvalue()}

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    images = [encoded(f"{path}{n}") for n in range(count)]
    pq.write_table(pa.table({"image": images, "label": ["cat", "dog"] * (count // 2)} | columns), path)


@pytest.mark.parametrize("name", ["eval-0", "holdout", "train_test_split-test", "test/part/1", "train/test-0"])
def test_held_out_parquet_shards(name):
    shard("q/train-0.parquet"), shard(f"q/{name}.parquet")
    Image.fromarray(pixels("cover")).save("q/cover.png")
    assert summary_of("q") == TESTED


def test_parquet_columns_tables_and_shards_of_one_name():
    shard("q/en/train-00000-of-00001.parquet", split=["train", "train", "test", "validation"])
    shard("q/fr/train-00000-of-00001.parquet", label=[None] * 4)
    write("q/labels.csv", "path,label", "fr/train-00000-of-00001.parquet/0,dog")
    write("q/test.csv", "path,label", "fr/train-00000-of-00001.parquet/1,")
    assert summary_of("q") == {"cat": 1, "dog": 2, None: 2, "test cat": 1, "val dog": 1}
    shard("q/extra.parquet")
    assert "extra.parquet" in refusal("q") and summary_of("q", {"data.unlabeled": "q/extra.parquet"})[None] == 6
    shard("r/train-00000-of-00003.parquet"), shard("r/train-00002-of-00003.parquet")
    assert "train-00001-of-00003" in refusal("r")


def test_picked_labels_add_to_those_of_folders_and_arrays(cli):
    fill("q", cat=3, dog=3, pool=10)
    np.savez("d.npz", train_images=[pixels(str(n)) for n in range(16)], train_labels=[0, 1] * 3 + [-1] * 10)
    for source, overrides in (("q", {"data.unlabeled": "q/pool"}), ("d.npz", {"data.labels": "d.csv"})):
        out = overrides.get("data.labels", "q/labels.csv")
        picking = sets({key: value for key, value in overrides.items() if key != "data.labels"})
        paths = cli("pick", source, "--count", 2, "--out", out, *picking, "--json").json["paths"]
        assert len(dataset_of(source, overrides).labeled) == 6
        write(out, "path,label", *(f"{path},new" for path in paths))
        assert len(dataset_of(source, overrides).labeled) == 8


def test_pick_never_repeats_and_draws_from_every_unlabelled_image(cli):
    fill("q", **{".": 6, "2024": 40})
    picked = [
        cli("pick", "q", "--count", 12, "--out", f"q/{name}.csv", *option, *sets(), "--json").json["paths"]
        for name, option in (("test", ["--random"]), ("labels", []), ("round2", []))
    ]
    assert max(Counter(path for paths in picked for path in paths).values()) == 1
    assert sum(path.startswith("2024/") for path in picked[0]) > 6
    for name, paths in zip(("labels", "round2"), picked[1:], strict=True):
        write(f"q/{name}.csv", "path,label", *(f"{path},{name}" for path in paths))
    assert summary_of("q") == {"labels": 12, "round2": 12, None: 10}


def test_a_random_test_set_takes_whole_groups_without_labels(cli):
    rows = [f"{n}.png,{('cat', 'dog')[n] if n < 2 else ''},lot{n // 4}" for n in range(24)]
    write(fill("q", **{".": 24}) / "labels.csv", "path,label", *(row.rpartition(",")[0] for row in rows[:2]))
    write("q/lots.csv", "path,group", *(f"{n}.png,lot{n // 4}" for n in range(24)))
    paths = cli("pick", "q", "--count", 6, "--random", "--out", "q/test.csv", *sets(), "--json").json["paths"]
    lots = Counter(int(Path(path).stem) // 4 for path in paths)
    assert list(lots.values()) == [4, 4] and 0 not in lots


def test_eval_scores_the_file_that_is_named(cli, trained):
    fill("e", **{".": 6, "cat": 2, "test/dog": 2})
    write("e/test.csv", "path,label", "0.png,cat", "1.png,dog", "2.png,fox")
    write("e/val.csv", "path,label", "3.png,cat")
    write("e/mine.csv", "path,label", "4.png,cat", "5.png,cat")
    for name, count in (("test", 3), ("val", 1), ("mine", 2)):
        assert cli("eval", trained.folder, "--data", f"e/{name}.csv", "--json").json["count"] == count
