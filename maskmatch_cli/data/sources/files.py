"""A folder or archive: its image files, and the other files that may hold labels."""

import io
import math
import posixpath
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

from PIL import Image

from maskmatch_cli.data.items import Item, Source
from maskmatch_cli.data.limits import check_pixels
from maskmatch_cli.data.sources.tree import Tree, is_image, kind_of, walk
from maskmatch_cli.errors import UserError
from maskmatch_cli.suffixes import OTHER_TABLE_SUFFIXES, TABLE_SUFFIXES

_UNSUPPORTED_IMAGES = (
    ".arw", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".jp2", ".jxl", ".nef", ".nii", ".nii.gz", ".orf", ".pbm", ".pgm",
    ".ppm", ".psd", ".raf", ".rw2", ".svg", ".tga",
)  # fmt: skip
_MASK_ENDINGS = ("_mask", "-mask", ".mask", "_gt", "_seg")
_MASKS_SAMPLED, _MOST_COVER_PICTURES, _MOST_TABLES = 8, 10, 20


def list_files(path: Path, elsewhere: Collection[str] = (), label_column: str | None = None) -> Source:
    """`elsewhere` names Parquet files inside that the recipe reads as a source of their own."""
    source, images, others = Source(), list[str](), list[str]()
    tree = walk(path, source.ignored)
    for name in tree.names:
        (images if is_image(name) else others).append(name)
    others = [name for name in others if name not in elsewhere]
    shards = [name for name in others if name.lower().endswith(".parquet")]
    if shards and (shards := _image_shards(path, shards, images)):
        from maskmatch_cli.data.sources.parquet import add_shards, refuse_missing_shards

        source.ignored["pictures beside Parquet files"] += len(images)
        refuse_missing_shards(path, shards)
        add_shards(source, path, shards, label_column)
        others = [name for name in others if name not in shards]
    else:
        _refuse_unsupported_folders(path, images, others)
        images = _without_masks(images, tree, source.ignored)
        source.items.extend(images, lambda row: tree.item(images[row]))

    documents = {name for name in others if name.lower().endswith((*TABLE_SUFFIXES, *OTHER_TABLE_SUFFIXES, ".parquet"))}
    if len(documents) > _MOST_TABLES:  # as where each image has a file of boxes, or a photo.jpg.json
        stems = {_stem(posixpath.basename(name)) for name in images}
        documents = {n for n in documents if not is_image(_stem(n)) and _stem(posixpath.basename(n)) not in stems}
    source.documents = [tree.item(name) for name in others if name in documents]
    source.ignored.update(kind_of(name) for name in others if name not in documents)
    return source


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _image_shards(path: Path, shards: list[str], images: list[str]) -> list[str]:
    """Those of the Parquet files that hold images, and not just their labels."""
    if not path.is_dir():
        if images:
            return []
        raise UserError(f"{path} holds Parquet files. Unpack it and name the folder.")
    from maskmatch_cli.data.sources.parquet import holds_images

    shards = [name for name in shards if not images or holds_images(path / name)]
    if shards and (len(images) > _MOST_COVER_PICTURES or len({posixpath.dirname(name) for name in images}) > 1):
        raise UserError(
            f"{path} holds both image files and Parquet files of images, such as {shards[0]}. Name a folder that has "
            "one kind, or add the Parquet file with --set data.unlabeled=FILE or data.test=FILE."
        )
    return shards


def _refuse_unsupported_folders(path: Path, images: list[str], others: list[str]) -> None:
    """A folder whose pictures all have a format that is not read may be a whole class."""
    unsupported = {posixpath.dirname(name): name for name in others if name.lower().endswith(_UNSUPPORTED_IMAGES)}
    if not unsupported:
        return
    folders = {posixpath.dirname(name) for name in images}
    parents = {posixpath.dirname(folder) for folder in folders}
    for folder, name in unsupported.items():
        has_images = any(f"{other}/".startswith(f"{folder}/") for other in folders)
        if folder and not has_images and posixpath.dirname(folder) in parents:
            raise UserError(
                f"{path / folder} holds only {kind_of(name)}, which cannot be read. Convert them to PNG or JPEG, "
                "or move the folder out."
            )


def _without_masks(images: list[str], tree: Tree, ignored: Counter[str]) -> list[str]:
    """Leaves out segmentation masks: PNG files that are named after another image and have few colours."""
    if not (pngs := [name for name in images if name.lower().endswith(".png")]):
        return images
    suffixed = [name for name in pngs if _stem(name).lower().endswith(_MASK_ENDINGS)]
    if len(pngs) == len(images) and not suffixed:
        return images
    photos = {_stem(name) for name in images if not name.lower().endswith(".png")}
    paired = [name for name in pngs if _stem(name) in photos]
    if suffixed:
        stems = photos | set(map(_stem, pngs))
        paired += [name for name in suffixed if any(_stem(name)[: -len(end)] in stems for end in _MASK_ENDINGS)]
    if not paired or not all(_is_mask(tree.item, name) for name in paired[:: math.ceil(len(paired) / _MASKS_SAMPLED)]):
        return images
    ignored["masks, which are named after a photo"] += len(masks := set(paired))
    return [name for name in images if name not in masks]


def _is_mask(item: Callable[[str], Item], name: str) -> bool:
    try:
        image = Image.open(io.BytesIO(bytes(item(name).read())), formats=["PNG"])
        check_pixels(image.width * image.height)
        colours = image.convert("RGB").getcolors(256) or []
    except Exception:  # decoding will say what is wrong with it
        return False
    commonest = sorted(count for count, _ in colours)[-4:]
    return sum(commonest) >= 0.9 * image.width * image.height
