import math

import pytest
import timm
import torch
from helpers import method_of, rgb_preprocessing, tiny_classifier
from torch.testing import assert_close

from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.engine.optimizer import Optimizer, lr_factor
from maskmatch_cli.errors import UserError
from maskmatch_cli.inference import batches
from maskmatch_cli.models.build import empty_classifier, pretrained_classifier
from maskmatch_cli.models.vit import ViTClassifier
from maskmatch_cli.recipe.loading import load_recipe
from maskmatch_cli.recipe.schema import ModelSettings


@pytest.mark.parametrize("name", ["test_vit", "test_vit2", "test_vit3", "vit_small_patch14_reg4_dinov2"])
def test_our_forward_pass_is_timms(name):
    net = tiny_classifier(name).double()
    images = torch.rand(2, 3, 12, 12, dtype=torch.float64)
    assert isinstance(net, ViTClassifier)
    assert_close(net(images), net.backbone(net.normalize(images)))
    assert_close(net.descriptors(images)[:, -1], net.features(images))


def test_drop_path_drops_and_rescales_branches():
    net = tiny_classifier(drop_path=0.5).double()
    images, draws = torch.rand(1, 3, 12, 12, dtype=torch.float64), torch.rand(1, 6, 2, dtype=torch.float64)
    for index, block in enumerate(net.backbone.blocks):
        rate = 0.5 * index / 5
        for path, draw in zip((block.drop_path1, block.drop_path2), draws[0, index], strict=True):
            path.register_forward_hook(lambda _, x, out, scale=float(draw >= rate) / (1 - rate): out * scale)
    assert_close(net(images, draws), net.backbone(net.normalize(images)))


def test_weights_from_a_file_are_resampled(tmp_path):
    source = timm.create_model("test_vit", img_size=32, patch_size=8)
    torch.nn.init.constant_(source.pos_embed[:, 1:], 0.25)
    torch.save({"model": {f"module.{key}": value for key, value in source.state_dict().items()}}, "w.pth")
    settings = ModelSettings(name="test_vit", patch_size=4, weights="w.pth")
    vit = pretrained_classifier(settings, rgb_preprocessing(24), 7).backbone
    assert vit.patch_embed.proj.weight.shape[2:] == (4, 4) and vit.head.out_features == 7
    assert_close(vit.pos_embed[:, 1:], torch.full((1, 36, 64), 0.25))
    assert torch.equal(vit.pos_embed[:, 0], source.pos_embed[:, 0])
    assert torch.equal(vit.blocks[3].attn.qkv.weight, source.blocks[3].attn.qkv.weight)


@pytest.mark.parametrize("name", ["test_convnext", "test_efficientnet", "test_vit3"])
def test_weights_keep_all_of_a_head_but_its_last_layer(name):
    source = timm.create_model(name).state_dict()
    torch.save({key: value + 1 for key, value in source.items()}, "w.pth")
    net = pretrained_classifier(ModelSettings(name=name, weights="w.pth"), rgb_preprocessing(160), 2)
    kept = {key: value for key, value in net.backbone.named_parameters() if value.shape == source[key].shape}
    assert len(kept) == len([*net.parameters()]) - 2
    assert_close(kept, {key: source[key] + 1 for key in kept})


@pytest.mark.parametrize("arguments", [{"depth": 3}, {"depth": 8}, {"embed_dim": 32}])
def test_weights_that_do_not_fit_are_refused(arguments):
    torch.save(timm.create_model("test_vit", **arguments).state_dict(), "w.pth")
    with pytest.raises(UserError, match=r"model\.weights"):
        pretrained_classifier(ModelSettings(name="test_vit", weights="w.pth"), rgb_preprocessing(32), 2)


def test_layer_decay_and_schedule_are_usbs():
    settings = load_recipe("paper/eurosat_20", {"optimizer.layer_decay": 0.5}).optimizer
    method = method_of("maskmatch")
    groups = {id(p): g for g in Optimizer(method, 6, settings, False).param_groups for p in g["params"]}
    found = {name.removeprefix("classifier.backbone."): groups[id(p)] for name, p in method.named_parameters()}
    for name, levels, decayed in [
        ("pos_embed", 7, False),
        ("patch_embed.proj.weight", 7, True),
        ("blocks.0.attn.qkv.weight", 6, True),
        ("blocks.5.attn.qkv.bias", 1, False),
        ("norm.weight", 1, False),
        ("head.weight", 0, True),
        ("mae.decoder.blocks.0.attn.qkv.weight", 0, True),
    ]:
        assert (found[name]["lr"].item(), found[name]["weight_decay"]) == pytest.approx(
            (5e-5 * 0.5**levels, 5e-4 * decayed)
        )
    for step in (0, 100, 5120, 100_000, 204_799):
        expected = step / 5120 if step < 5120 else math.cos(7 * math.pi / 16 * (step - 5120) / (204_800 - 5120))
        assert lr_factor(step, 204_800, settings) == pytest.approx(expected)


@pytest.mark.parametrize("threads, count", [(2, 3), (2, 41), (3, 7)])
def test_threads_that_take_their_own_images_give_one_threads_descriptors(threads, count, monkeypatch):
    monkeypatch.setitem(batches._PIXELS_A_BATCH, "cpu", 4 * 64**2)
    classifier = empty_classifier(ModelSettings(name="vit_speck"), rgb_preprocessing(16), 3)
    images = torch.randint(256, (count, 3, 16, 16), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    inference, results, before = batches.Inference(classifier, Hardware.choose("cpu")), [], torch.get_num_threads()
    try:
        for number in (1, threads):
            torch.set_num_threads(number)
            results.append(inference.descriptors(images))
            assert torch.get_num_threads() == number
    finally:
        torch.set_num_threads(before)
    assert_close(*results, atol=0.02, rtol=0)
    assert not results[1].requires_grad
