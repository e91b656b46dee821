"""How decoded pixels become a model's input. It is stored with the model."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from torch import Tensor

from maskmatch_cli.data.items import Unreadable
from maskmatch_cli.data.reading import Decoding
from maskmatch_cli.data.resize import channels_first, resize

_PERCENTILES = (0.1, 99.9)
_VALUES_FOR_SCALE = 4_000_000  # a band


@dataclass(frozen=True)
class Preprocessing:
    image_size: int
    interpolation: str
    mean: list[float]
    std: list[float]
    file_bands: int  # grey counts as 3
    bands: list[int]  # the file's bands that the model takes, from 0
    rgb: list[int]  # the model's channels that stand for red, green and blue
    scale: list[list[float]] | None  # the values of each channel that become 0 and 255, for deep images
    nodata: float | None
    crop: float | None = None  # the share of the short side that the model sees; None is the whole frame, squashed
    deep_only: bool = False  # no training image had 8 bits, so such an image would be on another scale

    def fields(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key not in ("crop", "deep_only") or value}

    @property
    def channels(self) -> int:
        return len(self.bands)

    @property
    def decoding(self) -> Decoding:
        return decoding_for(self.image_size, self.crop, self.interpolation, self.nodata)

    def to_8_bits(self, pixels: np.ndarray) -> np.ndarray:
        """Decoded [..., bands] to uint8 [..., channels]."""
        if band_count(pixels.shape[-1]) != self.file_bands:
            raise Unreadable(f"has {pixels.shape[-1]} bands, and the model takes images with {self.file_bands}")
        pixels = select_bands(pixels, self.bands)
        if pixels.dtype == np.uint8:
            if self.deep_only:
                raise Unreadable("has 8 bits, and the model was trained on deeper images. Use the original files")
            return pixels
        if self.scale is None:
            raise Unreadable("has more than 8 bits, and the model was trained on 8-bit images")
        low, high = np.array(self.scale, np.float32).T
        return np.nan_to_num((pixels - low) / (high - low) * 255).clip(0, 255).round().astype(np.uint8)

    def apply(self, pixels: np.ndarray, training: bool = False) -> Tensor:
        """Decoded [..., H, W, bands] to uint8 [..., channels, S, S]. For `training`, the frame that views crop."""
        pixels = self.to_8_bits(pixels)
        images = channels_first(pixels if pixels.ndim == 4 else pixels[None])
        size = self.decoding.size if training else self.image_size
        if self.crop and not training:
            side = max(round(min(images.shape[2:]) * size / self.decoding.size), 1)
            top, left = (round((length - side) / 2) for length in images.shape[2:])
            images = images[:, :, top : top + side, left : left + side]
        images = resize(images, size, size, self.interpolation)
        return images if pixels.ndim == 4 else images[0]


def decoding_for(image_size: int, crop: float | None, interpolation: str, nodata: float | None) -> Decoding:
    return Decoding(int(image_size / (crop or 1)), interpolation, nodata, bool(crop))


def band_count(stored: int) -> int:
    return 3 if stored == 1 else stored


def select_bands(pixels: np.ndarray, bands: list[int]) -> np.ndarray:
    if pixels.shape[-1] == 1:
        return pixels.repeat(len(bands), -1)
    return pixels if bands == list(range(pixels.shape[-1])) else np.ascontiguousarray(pixels[..., bands])


def measure_scale(images: Sequence[np.ndarray], bands: list[int]) -> list[list[float]]:
    """Each band's low and high percentile over `images`, leaving out missing values."""
    stride = sum(image.shape[0] * image.shape[1] for image in images) // _VALUES_FOR_SCALE | 1
    values = np.concatenate([select_bands(image.reshape(-1, image.shape[2])[::stride], bands) for image in images])
    scale = []
    for band in values.astype(np.float32).T:
        band = band[np.isfinite(band)]
        low, high = np.percentile(band, _PERCENTILES).tolist() if len(band) else (0.0, 1.0)
        if high <= low:  # nearly constant, as in a sparse stain
            low, high = float(band.min()), float(band.max())
        scale.append([low, high if high > low else low + max(abs(low), 1.0)])
    return scale
