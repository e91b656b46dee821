"""The int8 forward path, which CPUs with VNNI take."""

import pytest
import torch
from helpers import rgb_preprocessing

from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.inference import batches
from maskmatch_cli.inference.batches import Inference
from maskmatch_cli.inference.int8 import Int8Block, generated_images
from maskmatch_cli.inference.packing import packed_copy
from maskmatch_cli.models.build import empty_classifier
from maskmatch_cli.pool.outliers import fit_rejection
from maskmatch_cli.recipe.schema import ModelSettings

pytestmark = pytest.mark.skipif(not Hardware.choose("cpu").int8, reason="needs a CPU with VNNI")


@pytest.fixture
def classifier():
    torch.manual_seed(0)
    classifier = empty_classifier(ModelSettings(name="vit_tiny_patch16_224"), rgb_preprocessing(32), 5).eval()
    with torch.no_grad():
        for parameter in classifier.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
        classifier.linear.weight *= 10  # logits of a trained model's size
    return classifier


@pytest.fixture
def images():
    return (255 * generated_images(200, 3, 32)).byte()


@pytest.mark.parametrize("precision", ["fp32", Hardware.choose("cpu").precision])
def test_descriptors_stay_close_and_do_not_depend_on_the_batch(classifier, images, precision):
    hardware = Hardware(torch.device("cpu"), precision, int8=True)
    fast, exact = (Inference(classifier, one).descriptors(images).float() for one in (hardware, hardware.exact()))
    assert sum(isinstance(block, Int8Block) for block in packed_copy(classifier, hardware).backbone.blocks) == 11
    assert not any(isinstance(block, Int8Block) for block in classifier.backbone.blocks)
    spread = (exact - exact.mean(0)).norm()
    assert 0 < (fast - exact).norm() < 0.1 * spread
    assert (Inference(classifier, hardware).descriptors(images[:7]) - fast[:7]).norm() < 0.01 * spread


def test_labels_and_statuses_are_those_of_fp32(classifier, images, monkeypatch):
    monkeypatch.setattr(batches, "_PIXELS_WORTH_INT8", 0)
    hardware = Hardware.choose("cpu")
    features = Inference(classifier, hardware.exact()).descriptors(images[:30])[:, -1].float()
    rejection = fit_rejection(features, *torch.full((2, 30), -1).numpy(), features[:0], 0)
    rejection.threshold /= 2
    fast, exact = (Inference(classifier, one, rejection).answers(images) for one in (hardware, hardware.exact()))
    assert torch.equal(fast.logits.argmax(1), exact.logits.argmax(1)) and not torch.equal(fast.logits, exact.logits)
    assert (fast.unknown == exact.unknown).sum() >= 199 and 0 < exact.unknown.sum() < 200
