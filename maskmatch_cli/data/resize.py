"""Antialiased resizing that agrees with Pillow's to within rounding, and is several times faster."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

# Decoded and memory-mapped pixels are read-only, and nothing here writes to them.
warnings.filterwarnings("ignore", message="The given NumPy array is not writable")


def channels_first(pixels: np.ndarray) -> Tensor:
    """A view of [..., H, W, C] as [..., C, H, W]."""
    # Every call into torch hands the GIL to another thread, so views are made in NumPy.
    return torch.from_numpy(pixels.swapaxes(-1, -2).swapaxes(-2, -3))


def resize(images: Tensor, height: int, width: int, interpolation: str) -> Tensor:
    """images: [B, C, H, W], uint8 or float."""
    if images.shape[2:] == (height, width):
        return images
    if images.dtype == torch.uint8 and not images.is_cpu:  # only the CPU has a uint8 kernel
        return resize(images.float(), height, width, interpolation).round_().clamp_(0, 255).to(torch.uint8)
    return F.interpolate(images, (height, width), mode=interpolation, antialias=True)


def shrink(pixels: np.ndarray, size: int, interpolation: str, keep_aspect: bool = False) -> np.ndarray:
    """Shrinks each side of [H, W, C] to `size`, or both until the short one fits. NaN stays out of the averages."""
    height, width = min(pixels.shape[0], size), min(pixels.shape[1], size)
    if keep_aspect:
        height, width = (side * min(height, width) // min(pixels.shape[:2]) for side in pixels.shape[:2])
    if pixels.shape[:2] == (height, width):
        return pixels
    if pixels.dtype == np.uint8:
        # With a true batch stride torch keeps the channels last, and no copy is needed either way.
        result = resize(channels_first(pixels.reshape(1, *pixels.shape)), height, width, interpolation)
    else:
        values = channels_first(pixels.astype(np.float32, copy=False))[None]
        known = resize(values.isfinite().float(), height, width, interpolation)
        result = resize(values.nan_to_num(0, 0, 0), height, width, interpolation) / known
        result[known < 0.5] = torch.nan
    return result.numpy()[0].transpose(1, 2, 0)
