"""RandAugment's operations with one magnitude an image. Each matches its Pillow namesake.

Images are floats in [0, 1] of shape [B, C, S, S], magnitudes are [B].
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from kornia import enhance
from kornia.geometry.transform import warp_affine
from torch import Tensor


class Operation(NamedTuple):
    apply: Callable[[Tensor, Tensor], Tensor]
    low: float = 0
    high: float = 0
    neutral: float = 0  # the magnitude that changes nothing


def _autocontrast(images: Tensor, _: Tensor) -> Tensor:
    # Not kornia's min-max normalisation, which turns a constant channel black.
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return torch.where(high > low, (images - low) / (high - low).clamp(min=1e-6), images)


def _color(images: Tensor, factor: Tensor) -> Tensor:
    if images.shape[1] == 3:
        return enhance.adjust_saturation_with_gray_subtraction(images, factor)
    return torch.lerp(images.mean(1, keepdim=True), images, factor[:, None, None, None])


def _warp(images: Tensor, entries: dict[tuple[int, int], Tensor], pivot: float = -0.5) -> Tensor:
    """Moves pixels by the identity matrix with `entries` replaced, about (pivot, pivot).

    Pixel centres are whole numbers here, so the default pivot is the image's top-left corner.
    """
    matrix = torch.eye(2, 3, device=images.device).repeat(len(images), 1, 1)
    for (row, column), values in entries.items():
        matrix[:, row, column] = values
    matrix[:, :, 2] += pivot * (1 - matrix[:, :, :2].sum(2))
    return warp_affine(images, matrix, (images.shape[2], images.shape[3]), mode="nearest")


def _rotate(images: Tensor, degrees: Tensor) -> Tensor:
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    return _warp(images, {(0, 0): cos, (0, 1): sin, (1, 0): -sin, (1, 1): cos}, (images.shape[3] - 1) / 2)


OPERATIONS = {
    "identity": Operation(lambda images, _: images),
    "autocontrast": Operation(_autocontrast),
    "equalize": Operation(lambda images, _: enhance.equalize(images)),
    "brightness": Operation(enhance.adjust_brightness_accumulative, 0.05, 0.95, 1),
    "color": Operation(_color, 0.05, 0.95, 1),
    "contrast": Operation(enhance.adjust_contrast_with_mean_subtraction, 0.05, 0.95, 1),
    "sharpness": Operation(enhance.sharpness, 0.05, 0.95, 1),
    "posterize": Operation(lambda images, bits: enhance.posterize(images, bits.long()), 4, 8, 8),
    "solarize": Operation(lambda images, level: enhance.solarize(images, level / 255), 0, 256, 256),
    "rotate": Operation(_rotate, -30, 30),
    "shear_x": Operation(lambda images, m: _warp(images, {(0, 1): -m}), -0.3, 0.3),
    "shear_y": Operation(lambda images, m: _warp(images, {(1, 0): -m}), -0.3, 0.3),
    "translate_x": Operation(lambda images, m: _warp(images, {(0, 2): -m * images.shape[3]}), -0.3, 0.3),
    "translate_y": Operation(lambda images, m: _warp(images, {(1, 2): -m * images.shape[2]}), -0.3, 0.3),
}
