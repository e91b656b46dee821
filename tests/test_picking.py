from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from helpers import COLOURS, labels_of, loose_folder, photo_folder, rows_of, sets, write
from hypothesis import given, settings
from hypothesis import strategies as st

from maskmatch_cli.pool import embeddings
from maskmatch_cli.pool.index import PoolIndex
from maskmatch_cli.pool.picking import Picker


def clusters(sizes, noise=0.1):
    torch.manual_seed(0)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    vectors = F.normalize(torch.eye(16)[truth] + noise * torch.randn(len(truth), 16), dim=1)
    return Picker(PoolIndex.build(lambda positions: [vectors[positions, None]], len(truth))), truth


def test_picks_cover_the_clusters_that_lack_a_label():
    picker, truth = clusters([200, 100, 40, 40])
    everything, labeled = np.ones(380, bool), np.isin(np.arange(380), [0, 200])
    assert sorted(truth[picker.choose(4, ~everything, everything)]) == [0, 1, 2, 3]
    assert {2, 3} <= set(truth[picker.choose(3, labeled, everything)])


def test_picks_go_where_the_model_is_unsure():
    picker, truth = clusters([150, 150, 150])
    probabilities = torch.eye(3)[truth]
    probabilities[truth == 1] = torch.tensor([0.45, 0.5, 0.05])
    picked = picker.choose(12, np.arange(450) % 50 == 0, np.ones(450, bool), probabilities)
    assert (truth[picked] == 1).sum() >= 9


def test_a_rare_class_is_found_although_the_model_is_sure_of_it():
    picker, truth = clusters([1500, 1500, 8])
    labeled = (np.arange(3008) % 300 == 0) & (truth < 2)
    probabilities = torch.tensor([[0.6, 0.4], [0.4, 0.6], [1.0, 0.0]])[truth]
    assert 2 in truth[picker.choose(4, labeled, np.ones(3008, bool), probabilities)]


@settings(max_examples=25)
@given(st.integers(2, 130), st.integers(0, 140), st.floats(0, 1), st.floats(0, 1), st.sampled_from([0.0, 0.1]))
def test_picks_are_distinct_free_and_as_many_as_asked(size, count, labeled_share, free_share, noise):
    picker, _ = clusters([size], noise)
    labeled, free = np.random.default_rng(size).random((2, size)) < [[labeled_share], [free_share]]
    picked = picker.choose(count, labeled, free)
    assert len(set(picked)) == len(picked) == min(count, (free & ~labeled).sum())
    assert (free & ~labeled)[picked].all()


def test_from_pick_to_train_and_back(cli, monkeypatch):
    embedded, describe = [], embeddings._save_shard
    monkeypatch.setattr(embeddings, "_save_shard", lambda *a: embedded.append(len(a[1])) or describe(*a))
    loose_folder("p", 15)

    result = cli("pick", "p", "--count", 3, "--out", "p/labels.csv", *sets(), "--json").json
    assert sorted(path[:3] for path in rows_of("p/labels.csv")) == list(COLOURS) and Path(result["sheet"]).exists()
    rows = "\r\n".join(f"é;{path[:3]};{path};picked" for path in result["paths"])
    Path("p/labels.csv").write_bytes(filled := f"\ufeffnote;label;path;chosen\r\n{rows}".encode())
    cli("train", "p", "--out", "run", "--effort", "quick", *sets())
    assert sum(embedded) == 45

    cli("pick", "p", "--count", 6, "--out", "p/test.csv", "--random", *sets())
    cli("pick", "p", "--count", 36, "--out", "p/labels.csv", "--run", "run", *sets())
    assert Path("p/labels.csv").read_bytes().startswith(filled + b"\r\n;;")
    assert len(rows_of("p/labels.csv", ";") | rows_of("p/test.csv")) == 45
    assert {row["chosen"] for row in rows_of("p/labels.csv", ";").values()} == {"picked"}
    assert {row["chosen"] for row in rows_of("p/test.csv").values()} == {"random"}
    assert "only 0 images are left" in cli("pick", "p", "--count", 1, "--out", "p/labels.csv", *sets(), code=2).err

    write("p/test.csv", "path,label", *(f"{path},{path[:3]}" for path in rows_of("p/test.csv")))
    assert sum(split == "test" for _, split in labels_of("p").values()) == 6


def test_pick_learns_from_the_labels_so_far_wherever_their_file_lies(cli, monkeypatch):
    asked, choose = [], Picker.choose
    monkeypatch.setattr(Picker, "choose", lambda *arguments: asked.append(arguments[4]) or choose(*arguments))
    loose_folder("p")
    for out, prefix in (("elsewhere.csv", "p/"), ("p/labels.csv", "")):
        write(out, "path,label", f"{prefix}cat-0.png,cat", f"{prefix}dog-0.png,dog")
        cli("pick", "p", "--count", 2, "--out", out, *sets())
        assert asked[-1].shape == (36, 2) and asked[-1][:24].argmax(1).tolist() == [0] * 12 + [1] * 12
        assert len(rows_of(out)) == 4


def test_pick_beside_class_folders_takes_unlabelled_images_only(cli):
    root = photo_folder(Path("p"), test=2)
    cli("pick", root, "--count", 5, "--out", "more.csv", *sets())
    assert all(path.startswith("p/unlabeled/") for path in rows_of("more.csv"))
    Path("notes.csv").write_text("just,notes\n")
    cli("pick", root, "--count", 5, "--out", "notes.csv", *sets(), code=2)
    assert Path("notes.csv").read_text() == "just,notes\n"
