"""Class names as supervision. A tiny image tower and texts that mean colours stand in for SigLIP 2."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import COLOURS, TINY, assert_same_run, loose_folder, photo_folder, rows_of, sets, write
from safetensors.torch import save_file
from test_label_inference import blobs, drawn, error, index_of
from test_labeling import Page
from tokenizers import Tokenizer, models, pre_tokenizers

from maskmatch_cli.labeling import views
from maskmatch_cli.labeling.requests import Browse
from maskmatch_cli.models import text
from maskmatch_cli.pipeline import embed
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.pool.names import Names, prompt
from maskmatch_cli.recipe.schema import NamesSettings

USE = {"names.use": True}
CLASSES = USE | {"names.classes": list(COLOURS)}


@pytest.fixture
def siglip(monkeypatch):
    """An image's vector is its mean colour, and a text's is that of the animal that it mentions."""

    class Tower(Embeddings):
        def __init__(self, classifier, images, rows, hardware):
            super().__init__(classifier, images, rows, hardware)
            self.features = lambda: images.take(rows).float().mean((2, 3))

    def encode(_, texts):
        colours = [next((colour for name, colour in COLOURS.items() if name in one), (1, 1, 1)) for one in texts]
        return F.normalize(torch.tensor(colours).float(), dim=1)

    tiny = {key.removeprefix("model."): value for key, value in TINY.items() if key.startswith("model.")}
    monkeypatch.setattr(embed, "SIGLIP", tiny | {"image_size": 8})
    monkeypatch.setattr(embed, "Embeddings", Tower)
    monkeypatch.setattr(text.TextEncoder, "encode", encode)


@pytest.mark.parametrize("name", ["0", "017", "class_3", "Class3", "label-12", "A", "n01440764", "type B", "c1"])
def test_a_placeholder_says_nothing_unless_it_is_described(name):
    assert prompt(NamesSettings(), name) is None
    assert prompt(NamesSettings(classes={name: "a crack"}, about="tiles"), name) == "a crack, tiles"


@pytest.mark.parametrize("name", ["ox", "猫", "classroom", "grouper", "type_2_diabetes", "SeaLake"])
def test_a_word_says_something(name):
    assert prompt(NamesSettings(), name) == name


@pytest.mark.parametrize(("meaning", "helps"), [([0, 1, 2, 3], True), ([1, 2, 3, 0], False)])
def test_the_given_labels_decide_what_names_weigh(meaning, helps):
    descriptors, truth = blobs([150] * 4, 1.5)
    index, classes, labels = index_of(descriptors), ["ash", "elm", "fir", "oak"], drawn(truth, 40)
    vectors = torch.eye(4)[truth] + 0.25 * torch.randn(600, 4)
    names = Names(NamesSettings(), vectors, [index.spaces["all"].graph], lambda _: torch.eye(4)[meaning])
    without, with_names = (embed.Pool([], index, one).infer(classes, labels) for one in (None, names))
    assert error(with_names.logits, truth) < (0.3 if helps else 1.1) * error(without.logits, truth)


@pytest.mark.parametrize("effort", ["quick", "normal"])
def test_names_alone_train_a_model_that_needs_them_no_longer(cli, siglip, monkeypatch, effort):
    loose_folder("p")
    write("p/test.csv", "path,label", *(f"{name}-0.png,{name}" for name in COLOURS))
    summary = cli("train", "p", "--effort", effort, "--out", "run", *sets(CLASSES), "--json").json
    assert (summary["test_error"], summary["labeled"], summary["estimated_error"]) == (0, [], None)
    assert cli("check", "p", *sets(CLASSES), "--json").json["labeled"] == 0
    monkeypatch.setattr(text.TextEncoder, "encode", None)
    assert all(row["label"] in row["path"] for row in cli("predict", "run", "p", "--json").json)
    assert cli("eval", "run", "--json").json["error"] == 0
    cli("report", "run", "--html", "r.html")
    cli("distill", "run", "--student", "test_vit", "--out", "student", *sets())
    assert cli("eval", "student", "--json").json["count"] == 3


def test_a_class_without_labels_is_learnt_from_its_description(cli, siglip):
    write(loose_folder("p") / "labels.csv", "path,label", "cat-0.png,cat", "dog-0.png,dog")
    write("r.toml", 'data.source = "p"', "[names]", "use = true", 'classes = { class_3 = "a fox" }')
    cli("train", "r.toml", "--effort", "quick", "--out", "run", *sets())
    assert {row["label"] for row in cli("predict", "run", "p", "--json").json if "fox" in row["path"]} == {"class_3"}


def test_nothing_is_downloaded_unless_names_are_asked_for_and_say_something(cli, monkeypatch):
    monkeypatch.setattr("maskmatch_cli.data.download._from_hub", None)
    root = photo_folder(Path("p"), labeled=3)
    for number, name in enumerate(COLOURS):
        (root / name).rename(root / f"class_{number}")
    plain = cli("train", root, "--effort", "quick", *sets(), "--json").json["run"]
    assert cli("train", root, "--effort", "quick", *sets({"names.about": "pets"}), "--json").json["run"] == plain
    assert "say nothing" in cli("train", root, "--effort", "quick", "--out", "named", *sets(USE)).err
    assert_same_run(plain, "named")
    assert "does not say what it looks like" in cli("train", root, *sets(USE | {"names.classes": ["7"]}), code=2).err
    assert "needs the warm start" in cli("train", root, *sets(USE | {"method.name": "supervised"}), code=2).err


def test_names_give_pick_and_the_page_their_first_suggestions(cli, siglip):
    loose_folder("p")
    cli("pick", "p", "--count", 3, "--out", "first.csv", *sets(CLASSES))
    assert len(rows_of("first.csv")) == 3
    page = Page(overrides=CLASSES)
    overview = page.overview()
    assert overview["trainable"] and overview["estimate"] is None and len(overview["queue"]) == 9
    assert all(card["suggested"][0][0] == card["name"][:3] for card in overview["queue"])
    page.label("cat", "cat-0.png")
    assert all(card["suggested"][0][0] == card["name"][:3] for card in page.overview()["queue"])
    assert list(rows_of("p/labels.csv")) == ["cat-0.png"]

    request = Browse(search="a red fox", search_in="pictures")
    found = views.browse(page.bench, request, views.fit_to_words(page.bench, request))["images"]
    assert len(found) == 35 and {page.names[image][:3] for image in found[:12]} == {"fox"}


def test_the_text_tower_reads_open_clips_weights_and_caches_each_text(monkeypatch):
    for name, value in (("_WIDTH", 24), ("_DEPTH", 1)):
        monkeypatch.setattr(text, name, value)
    block = {"attn.in_proj_weight": (72, 24), "attn.in_proj_bias": (72,)}
    layers = {"attn.out_proj": (24, 24), "mlp.c_fc": (96, 24), "mlp.c_proj": (24, 96), "ln_1": (24,), "ln_2": (24,)}
    shapes = {"token_embedding.weight": (5, 24), "positional_embedding": (64, 24)}
    shapes |= {f"transformer.resblocks.0.{name}": shape for name, shape in block.items()}
    layers = {f"transformer.resblocks.0.{name}": shape for name, shape in layers.items()}
    for name, shape in (layers | {"ln_final": (24,), "text_projection": (24, 24)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    torch.manual_seed(0)
    save_file({f"text.{name}": torch.randn(shape) / 3 for name, shape in shapes.items()}, "open_clip_model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({"<pad>": 0, "<eos>": 1, "sea": 2, "lake": 3, "?": 4}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    monkeypatch.setattr(text, "download", lambda url, advice: Path(url.rpartition("/")[2]))

    vectors = text.TextEncoder().encode(["SeaLake", "sea_lake", "lake", "sea " * 100])
    assert torch.equal(vectors[0], vectors[1]) and not torch.allclose(vectors[0], vectors[2])
    assert np.allclose(vectors.norm(dim=1), 1)
    monkeypatch.setattr(text, "download", None)
    assert torch.equal(text.TextEncoder().encode(["Lake"])[0], vectors[2])
