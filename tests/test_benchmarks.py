import hashlib
import io
import os
import pickle
import shutil
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from helpers import dataset_of, labels_of, save, sets
from sklearn.datasets import load_digits

from maskmatch_cli.data.sources import benchmarks
from maskmatch_cli.errors import UserError

EUROSAT = {
    "AnnualCrop": 3000, "Forest": 3000, "HerbaceousVegetation": 3000, "Highway": 2500, "Industrial": 2500,
    "Pasture": 2000, "PermanentCrop": 2500, "Residential": 3000, "River": 2500, "SeaLake": 3000,
}  # fmt: skip
# The numbers of the files that USB labels, two a class in the order above.
USB_DRAWS = [
    [2214, 275, 1721, 2876, 1571, 226, 1355, 1995, 1210, 471,
     1460, 1527, 1896, 2374, 2117, 2795, 1191, 1875, 1053, 2652],
    [1151, 2694, 2023, 2389, 1434, 1794, 2148, 2463, 1, 2229,
     1361, 1511, 1066, 2349, 1243, 1334, 2102, 2216, 125, 1429],
    [1144, 2490, 1395, 1465, 1465, 2810, 1869, 368, 1353, 1927,
     1458, 1511, 121, 2490, 1360, 2307, 1126, 333, 199, 2338],
]  # fmt: skip


def test_eurosat_split_and_draw_are_usbs(monkeypatch, tmp_path):
    with zipfile.ZipFile("EuroSAT_RGB.zip", "w") as archive:
        for name, count in EUROSAT.items():
            for number in range(1, count + 1):
                archive.writestr(f"EuroSAT_RGB/{name}/{name}_{number}.jpg", b"")
    monkeypatch.setenv("MASKMATCH_DATA", str(tmp_path))
    for seed, numbers in enumerate(USB_DRAWS):
        found = labels_of("eurosat_20", {"seed": seed})
        labeled = sorted(name for name, (label, split) in found.items() if label and split == "train")
        assert labeled == [f"{name}_{n}.jpg" for name, n in zip(np.repeat(list(EUROSAT), 2), numbers, strict=True)]
        assert sum(split == "test" for _, split in found.values()) == 5400
    assert (found["Forest_999.jpg"][1], found["Forest_3000.jpg"][1]) == ("test", "train")


def test_digits_are_scikit_learns():
    dataset, digits = dataset_of("digits_20", {"model.image_size": 8}), load_digits()
    test = dataset.held_out["test"]
    assert test.tolist() == list(range(0, 1797, 5)) and len(dataset.labeled) == 20
    assert np.array_equal(dataset.labels[test], digits.target[::5])
    assert np.array_equal(dataset.images.take(test)[:, 0], (digits.images[::5] * 255 / 16).round())


def test_a_validation_part_hides_the_test_split():
    first, second = (dataset_of("digits_20", {"data.validation": 0.2, "seed": seed}) for seed in (10, 11))
    assert list(first.held_out) == ["val"] and np.array_equal(first.held_out["val"], second.held_out["val"])
    assert (first.held_out["val"] % 5).all() and not np.isin(first.held_out["val"], first.pool).any()


@pytest.fixture
def publisher(monkeypatch):
    """A local server with a miniature EuroSAT. Yields a function that points the benchmark at it."""
    for name in EUROSAT:
        for number in range(5):
            save(Path(f"site/EuroSAT_RGB/{name}/{name}_{number}.jpg"))
    checksum = hashlib.md5(Path(shutil.make_archive("site/e", "zip", "site", "EuroSAT_RGB")).read_bytes()).hexdigest()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=os.path.abspath("site")))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(file="e.zip", checksum=checksum):
        changes = {"url": f"http://127.0.0.1:{server.server_port}/{file}", "checksum": f"md5:{checksum}"}
        monkeypatch.setitem(benchmarks.PUBLISHED, "eurosat", benchmarks.PUBLISHED["eurosat"]._replace(**changes))
        return server

    yield publish
    server.shutdown()
    server.server_close()


def test_a_download_is_checked_and_kept(publisher):
    publisher()
    assert len(dataset_of("eurosat_20").held_out["test"]) == 10
    Path("site/e.zip").unlink()
    assert len(dataset_of("eurosat_20").pool) == 40


@pytest.mark.parametrize("failure", ["checksum", "missing", "unreachable"])
def test_a_failed_download_says_what_to_do(cli, publisher, failure):
    server = publisher(**{"checksum": {"checksum": "0" * 32}, "missing": {"file": "gone.zip"}}.get(failure, {}))
    if failure == "unreachable":
        server.shutdown(), server.server_close()
    message = cli("train", "eurosat_20", *sets(), code=2).err
    assert "Could not download" in message and "put EuroSAT_RGB.zip in a folder and set MASKMATCH_DATA" in message
    assert not list(Path(".cache").rglob("*.zip"))


def write_cifar(parts):
    with tarfile.open("cifar-100-python.tar.gz", "w:gz") as archive:
        for name, content in parts.items():
            info = tarfile.TarInfo(f"cifar-100-python/{name}")
            info.size = len(data := pickle.dumps(content, 2))
            archive.addfile(info, io.BytesIO(data))


def test_cifar_archive(monkeypatch, tmp_path):
    monkeypatch.setenv("MASKMATCH_DATA", str(tmp_path))
    data = np.random.default_rng(0).integers(256, size=(8, 3072), dtype=np.uint8)
    parts = {"train": {"data": data[:6], "fine_labels": [0, 1] * 3}, "test": {"data": data[6:], "fine_labels": [1, 0]}}
    write_cifar(parts | {"meta": {"fine_label_names": ["pear", "apple"]}})
    dataset = dataset_of("cifar100", {"model.image_size": 32, "data.labels_per_class": 2})
    assert dataset.catalog.classes == ["pear", "apple"] and len(dataset.labeled) == 4
    assert np.array_equal(dataset.images.take(dataset.held_out["test"]).flatten(1), data[6:])

    write_cifar(parts | {"meta": print})
    with pytest.raises(UserError, match="asks to run"):
        dataset_of("cifar100")


def test_a_broken_download_goes_on_where_it_ended(cli, publisher, monkeypatch):
    publisher()
    content, ranges = Path("site/e.zip").read_bytes(), []

    def serve(handler):
        ranges.append(start := int(handler.headers.get("Range", "bytes=0-")[6:-1]))
        handler.send_response(206 if start else 200)
        handler.send_header("Content-Length", str(len(content) - start))
        handler.end_headers()
        handler.wfile.write(content[start:] if len(ranges) > 1 else content[:30_000])

    monkeypatch.setattr(SimpleHTTPRequestHandler, "do_GET", serve)
    assert "Could not download" in cli("train", "eurosat_20", *sets(), code=2).err
    assert len(dataset_of("eurosat_20").pool) == 40 and ranges[-1] > 0
