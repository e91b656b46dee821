"""From an image file's bytes to upright pixels [H, W, C].

Ordinary images come out as uint8 grey or RGB. Deeper ones keep their type and all their bands.
"""

import io
import warnings
from functools import cache

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from maskmatch_cli.data.items import Unreadable
from maskmatch_cli.data.limits import MAX_PIXELS, check_pixels

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".heic", ".heif", ".avif")

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DEEP_COLOUR_PNG = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # bit depth and colour type
_NEARLY_WHITE = 0.94
_TURNS: dict[object, Image.Transpose] = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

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

        return _deep_without_alpha(png_decode(data)), None
    image.draft("RGB", (size, size))
    return upright_pixels(image), None


def upright_pixels(image: Image.Image) -> np.ndarray:
    image.load()  # which turns a TIFF upright already
    # `ImageOps.exif_transpose` also writes the tags back, which fails on the mistyped ones that cameras leave.
    if (turn := _TURNS.get(image.getexif().get(ExifTags.Base.Orientation))) is not None:
        image = image.transpose(turn)
    return np.atleast_3d(np.asarray(_plain(image)))


def _plain(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return image
    if image.has_transparency_data:
        image = image.convert("RGBA")
        on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
        if np.asarray(on_white).min() >= _NEARLY_WHITE * 255 and np.ptp(np.asarray(image)[:, :, 3]):  # white shapes
            return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image).convert("RGB")
        return on_white
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _deep_without_alpha(pixels: np.ndarray) -> np.ndarray:
    """As `_plain` does for 8 bits. pixels: uint16 [H, W, C], with alpha last if C is 2 or 4."""
    if pixels.shape[2] in (1, 3):
        return pixels
    colours, alpha = pixels[:, :, :-1], pixels[:, :, -1:] / np.float32(65535)
    on_white = colours * alpha + 65535 * (1 - alpha)
    white_shapes = on_white.min() >= _NEARLY_WHITE * 65535 and np.ptp(alpha)
    return (colours * alpha if white_shapes else on_white).round().astype(np.uint16)


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()
