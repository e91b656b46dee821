"""From an image file's bytes to upright pixels [H, W, C].

Ordinary images come out as uint8 grey or RGB. Deeper ones keep their type and all their bands.
"""

import io
import warnings
from functools import cache

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from maskmatch_cli.data.items import Unreadable
from maskmatch_cli.data.limits import MAX_PIXELS, check_pixels

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".heic", ".heif")

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "HEIF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DEEP_COLOUR_PNG = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # bit depth and colour type

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `check_pixels` rules instead


def decode(data: bytes, size: int) -> tuple[np.ndarray, float | None]:
    """Pixels and the file's nodata value. A JPEG may come out smaller, but no smaller than `size`."""
    if data.startswith(_TIFF_SIGNATURES):
        from maskmatch_cli.data.tiff import read_bands

        if (raster := read_bands(data)) is not None:
            return raster
    _register_heif()
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise Unreadable("not an image in a supported format" if data else "the file is empty") from None
    except Image.DecompressionBombError:
        check_pixels(MAX_PIXELS + 1)
        raise
    check_pixels(image.width * image.height)
    if image.format == "PNG" and data[24:26] in _DEEP_COLOUR_PNG:
        from imagecodecs import png_decode  # Pillow would keep the high byte only

        pixels = png_decode(data)
        return pixels[:, :, : 3 if pixels.shape[2] > 2 else 1], None
    image.draft("RGB", (size, size))
    ImageOps.exif_transpose(image, in_place=True)
    return np.atleast_3d(np.asarray(_plain(image))), None


def _plain(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return image
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()
