import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from scipy.stats import beta, kstest

from maskmatch_cli.augment.mixup import mixup
from maskmatch_cli.augment.ops import OPERATIONS
from maskmatch_cli.augment.strong import cutout, rand_augment, strong_draws, strong_view
from maskmatch_cli.augment.weak import weak_view
from maskmatch_cli.data.resize import resize
from maskmatch_cli.recipe.augment import PRESETS, AugmentSettings


def affine(image, *matrix):
    return image.transform(image.size, Image.Transform.AFFINE, matrix)


# Pillow's operation, and by how many grey levels the two may round apart.
PILLOW = {
    "identity": (lambda image, m: image, 0),
    "autocontrast": (lambda image, m: ImageOps.autocontrast(image), 1),
    "equalize": (lambda image, m: ImageOps.equalize(image), 0),
    "brightness": (lambda image, m: ImageEnhance.Brightness(image).enhance(m), 1),
    "color": (lambda image, m: ImageEnhance.Color(image).enhance(m), 1),
    "contrast": (lambda image, m: ImageEnhance.Contrast(image).enhance(m), 1),
    "sharpness": (lambda image, m: ImageEnhance.Sharpness(image).enhance(m), 1),
    "posterize": (lambda image, m: ImageOps.posterize(image, int(m)), 0),
    "solarize": (ImageOps.solarize, 0),
    "rotate": (lambda image, m: image.rotate(m), 0),
    "shear_x": (lambda image, m: affine(image, 1, m, 0, 0, 1, 0), 0),
    "shear_y": (lambda image, m: affine(image, 1, 0, 0, m, 1, 0), 0),
    "translate_x": (lambda image, m: affine(image, 1, 0, m * image.width, 0, 1, 0), 0),
    "translate_y": (lambda image, m: affine(image, 1, 0, 0, 0, 1, m * image.height), 0),
}


@pytest.fixture
def images():
    torch.manual_seed(0)
    images = torch.randint(20, 230, (16, 3, 32, 32), dtype=torch.uint8)
    images[0, 1] = 77  # a constant channel
    images[1] = torch.arange(1024).view(32, 32) % 256  # every grey level
    return images


def to_pillow(image):
    return Image.fromarray(image.permute(1, 2, 0).numpy())


def difference(image, reference):
    return np.abs(image.permute(1, 2, 0).numpy().astype(int) - np.asarray(reference))


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_op_matches_pillow(name, images):
    draws = torch.rand(len(images), 2)
    results = rand_augment(images, draws, AugmentSettings(preset="natural", ops=[name], ops_per_image=1))
    (pillow, tolerance), operation = PILLOW[name], OPERATIONS[name]
    for image, result, draw in zip(images, results, draws[:, 1].tolist(), strict=True):
        expected = pillow(to_pillow(image), operation.low + draw * (operation.high - operation.low))
        # Pillow rotates in fixed point, so a pixel that lands on a border may come from its neighbour.
        assert (difference(result, expected) > tolerance).mean() <= (0.005 if name == "rotate" else 0)


def test_cutout_matches_pillow(images):
    draws = torch.rand(len(images), 3)
    for image, result, (side, y, x) in zip(images, cutout(images, draws, 0.5), draws.tolist(), strict=True):
        side, expected = side * 16, to_pillow(image)
        left, top = (int(max(0, 1 + 31 * centre - side / 2)) for centre in (x, y))
        ImageDraw.Draw(expected).rectangle((left, top, min(32, left + side), min(32, top + side)), (125, 123, 114))
        assert not difference(result, expected).any()


def test_weak_view_is_a_reflected_crop_and_flips(images):
    draws = torch.rand(len(images), 5)
    results = weak_view(images, draws, AugmentSettings(preset="overhead", transpose=True))
    for image, result, (y, flip_y, x, flip_x, turn) in zip(images.numpy(), results, draws.tolist(), strict=True):
        crop = np.pad(image, ((0, 0), (4, 4), (4, 4)), "reflect")[:, int(y * 9) :, int(x * 9) :][:, :32, :32]
        crop = crop[:, :: -1 if flip_y < 0.5 else 1, :: -1 if flip_x < 0.5 else 1]
        assert np.array_equal(result, crop.transpose(0, 2, 1) if turn < 0.5 else crop)


def test_the_default_never_mirrors_or_recolours():
    settings = AugmentSettings()
    ramp = torch.arange(32, dtype=torch.uint8).expand(200, 3, 32, 32)
    for image in (ramp, ramp.mT):
        views = weak_view(image, torch.rand(200, 5), settings).float()
        assert (views[..., -8:, -8:].mean((1, 2, 3)) > views[..., :8, :8].mean((1, 2, 3))).all()
    red = torch.tensor([200, 40, 40], dtype=torch.uint8)[:, None, None].expand(200, 3, 32, 32)
    views = strong_view(red, torch.rand(200, strong_draws(settings)), settings).float().mean((2, 3))
    assert (views[:, 0] > views[:, 1]).all()


@pytest.mark.parametrize("size", [12, 56])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_resize_matches_pillow(images, size, interpolation):
    for image, result in zip(images, resize(images, size, size, interpolation), strict=True):
        assert (
            difference(result, to_pillow(image).resize((size, size), Image.Resampling[interpolation.upper()])).max()
            <= 2
        )


def test_mixup_share_is_a_folded_beta():
    torch.manual_seed(0)
    values = torch.tensor([1.0] * 4000 + [0.0])
    shares = mixup(values, torch.full((4001,), 4000), torch.rand(4001))[:-1]
    assert kstest(shares.numpy(), lambda x: 2 * beta(0.5, 0.5).cdf(x) - 1).pvalue > 0.01


@given(st.sampled_from(list(PRESETS)), st.sampled_from([1, 2, 3, 13]), st.integers(8, 20), st.integers(0, 2**31))
def test_an_image_depends_on_its_own_draws_only(preset, channels, size, seed):
    torch.manual_seed(seed)
    settings = AugmentSettings(preset=preset)
    images = torch.randint(256, (6, channels, size, size), dtype=torch.uint8)
    original, draws = images.clone(), torch.rand(6, strong_draws(settings))
    together, alone = strong_view(images, draws, settings), strong_view(images[2:3], draws[2:3], settings)
    assert together.shape == images.shape and together.dtype == torch.uint8
    assert torch.equal(images, original)
    assert torch.equal(together[2:3], alone)
