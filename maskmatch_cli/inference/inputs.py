"""What `predict` takes: files, folders and archives, and images that are in memory."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image

from maskmatch_cli.console import notice
from maskmatch_cli.data.decode import upright_pixels
from maskmatch_cli.data.items import Item, Unreadable, describe_ignored, held_item
from maskmatch_cli.data.preprocessing import Preprocessing
from maskmatch_cli.data.sources import read_source
from maskmatch_cli.data.sources.tree import file_item, is_tree, walk_images
from maskmatch_cli.errors import UserError, first_line

Input = str | PathLike[str] | bytes | bytearray | memoryview | np.ndarray | Image.Image
Inputs = Input | Iterable[Input]

_ADVICE = "Name image files, folders or archives."


def find_images(inputs: Inputs, preprocessing: Preprocessing) -> Iterator[Item]:
    """Lists them lazily. A name is the path as given, extended, or `<image N>` for the Nth input."""
    is_stack = isinstance(inputs, np.ndarray) and (inputs.ndim == 4 or inputs.dtype.kind in "OU")
    single = not isinstance(inputs, Iterable) or isinstance(inputs, str | bytes | bytearray | memoryview | np.ndarray)
    given: Iterable[object] = [inputs] if single and not is_stack else inputs  # type: ignore[assignment]
    paths = [one for one in given if isinstance(one, str | PathLike)] if isinstance(given, Collection) else []
    for path in paths:  # before any image is classified
        _existing(path)

    def items() -> Iterator[Item]:
        ignored: Counter[str] = Counter()
        found = False
        for number, one in enumerate(given):
            is_path = isinstance(one, str | PathLike)
            for item in _items_of(_existing(one), ignored) if is_path else [_in_memory(one, number, preprocessing)]:
                found = True
                yield item
        if ignored:
            notice(describe_ignored(ignored))
        if not found:
            raise UserError(f"There are no images in {', '.join(map(str, paths)) or 'the input'}. {_ADVICE}")

    return items()


def _existing(path: object) -> Path:
    assert isinstance(path, str | PathLike)
    if not Path(path).exists():
        raise UserError(f"{path} does not exist. {_ADVICE}")
    return Path(path)


def _items_of(path: Path, ignored: Counter[str]) -> Iterator[Item]:
    inside: Iterable[Item]
    if is_tree(path):
        inside = walk_images(path, ignored)
    elif path.suffix.lower() in (".npz", ".parquet"):
        inside = read_source(path).items
    else:
        return iter([file_item(str(path), path.as_posix())])
    return (item._replace(name=f"{path.as_posix()}/{item.name}".removeprefix("./")) for item in inside)


def _in_memory(image: object, number: int, preprocessing: Preprocessing) -> Item:
    """Copies it now, as a camera may fill the same buffer with its next frame."""
    content: bytes | np.ndarray | Unreadable
    if isinstance(image, bytes | bytearray | memoryview):
        content = bytes(image)
    elif isinstance(image, Image.Image):
        try:
            content = upright_pixels(image)
        except (OSError, ValueError) as error:  # cut short, or closed
            content = Unreadable(first_line(error))
    elif isinstance(image, np.ndarray):
        content = _pixels(image, preprocessing)
    else:
        raise UserError(f"Input {number} is a {type(image).__name__}. Pass a path, a PIL image, an array or bytes.")
    return held_item(f"<image {number}>", content)


def _pixels(array: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    bands = preprocessing.file_bands
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.dtype == np.uint8 and array.size and array.ndim == 3 and (bands, channels) == (3, 4):
        return upright_pixels(Image.fromarray(array))
    if array.ndim not in (2, 3) or not array.size or channels not in (bands, 1 if bands == 3 else bands):
        raise UserError(f"An array has the shape {array.shape}. This model takes [height, width, {bands}].")
    if array.dtype != np.uint8 and (preprocessing.scale is None or array.dtype.kind not in "uif"):
        raise UserError(f"An array holds {array.dtype}. Pass uint8 from 0 to 255, or what the training files held.")
    return array.copy()
