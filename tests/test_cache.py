import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import pytest
from helpers import TINY, assert_same_run, dataset_of, photo_folder, save, sets, weights, write
from torch.testing import assert_close

import maskmatch_cli
from maskmatch_cli import cache
from maskmatch_cli.pool import embeddings
from maskmatch_cli.workflows.cache import clear

QUICK = TINY | {"train.effort": "quick"}
DAMAGE = {
    "flipped": lambda data: bytes(byte ^ (at % 97 == 50) for at, byte in enumerate(data)),
    "zeroed": lambda data: bytes(len(data)),
    "cut": lambda data: data[: len(data) // 2 + 1],
    "emptied": lambda data: b"",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_any_damaged_file_is_rebuilt(damage):
    archive = shutil.make_archive("p", "tar", photo_folder(Path("p"), test=1))
    maskmatch_cli.train(archive, "clean", QUICK)
    for suffix in (".pixels", ".index", ".npy", ".npz", ".zip", ".xxh3"):
        files = list(Path(".cache").rglob(f"*{suffix}"))
        for file in files:
            file.write_bytes(DAMAGE[damage](file.read_bytes()))
        assert files
        assert_same_run(maskmatch_cli.train(archive, f"run{suffix}", QUICK).folder, "clean")


def test_new_images_are_appended(monkeypatch):
    root = photo_folder(Path("p"))
    maskmatch_cli.train(root, "a", QUICK)
    stores = {file: (file.stat().st_ino, file.read_bytes()) for file in Path(".cache/images").glob("*/*.*")}
    embedded, save_shard = [], embeddings._save_shard
    monkeypatch.setattr(embeddings, "_save_shard", lambda *a: embedded.append(len(a[1])) or save_shard(*a))
    for n in range(3):
        save(root / f"unlabeled/new{n}.png")
    maskmatch_cli.train(root, "b", QUICK)
    assert embedded == [3] and len(stores) == 2
    for file, (inode, before) in stores.items():
        assert file.stat().st_ino == inode and file.read_bytes().startswith(before)
        assert file.stat().st_size == len(before) * 45 // 42


@pytest.fixture
def embedding(monkeypatch):
    """A run on `p` that stays in its embedding until `go_on` is set. `saved` has the size of every run's shards."""
    begun, go_on, saved, save_shard = Event(), Event(), [], embeddings._save_shard

    def held_up(folder, digests, values):
        if not begun.is_set():
            begun.set()
            go_on.wait(60)
        saved.append(len(digests))
        return save_shard(folder, digests, values)

    monkeypatch.setattr(embeddings, "_save_shard", held_up)
    with ThreadPoolExecutor() as threads:
        run = threads.submit(maskmatch_cli.train, photo_folder(Path("p")), "first", QUICK)
        assert begun.wait(60)
        yield SimpleNamespace(run=run, go_on=go_on, saved=saved)
        go_on.set()


def test_other_data_does_not_wait_for_an_embedding(embedding):
    maskmatch_cli.train(shutil.copytree("p", "q"), "second", QUICK)
    assert not embedding.run.done() and len(list(Path(".cache/embeddings").iterdir())) == 1
    embedding.go_on.set()
    assert_close(weights(embedding.run.result().folder), weights("second"))


def test_the_same_data_waits_says_so_and_is_embedded_once(monkeypatch, embedding):
    said = []
    monkeypatch.setattr(cache, "notice", lambda text: said.append(text) or embedding.go_on.set())
    maskmatch_cli.train("p", "second", QUICK)
    assert said[0] == "Waiting for another maskmatch command, which is embedding the same images."
    assert embedding.run.result() and embedding.saved == [42]


def test_clearing_spares_an_embedding_under_way(embedding):
    clear()
    assert len(list(Path(".cache/embeddings").iterdir())) == 1


def test_show_prune_and_clear(cli):
    cli("train", photo_folder(Path("p")), "--effort", "quick", *sets())
    dataset_of(photo_folder(Path("gone")))
    mine = write(".cache/images/holiday/notes.txt", "MASKMATCH_CACHE may name any folder")
    before = cli("cache", "--json").json["bytes"]
    assert before["images"] > 2 * 42 * 16 * 16 * 3 and "Embeddings" in cli("cache").out

    shutil.rmtree("gone")
    os.utime(next(Path(".cache/embeddings").iterdir()), (0, 0))
    freed = cli("cache", "prune", "--json").json["freed_bytes"]
    after = cli("cache", "--json").json["bytes"]
    assert after["embeddings"] == 0 < after["images"] < 0.6 * before["images"] and after["indexes"] == before["indexes"]
    assert freed == sum(before.values()) - sum(after.values())
    assert "Freed" in cli("cache", "clear").out and not any(cli("cache", "--json").json["bytes"].values())
    assert mine.exists()
