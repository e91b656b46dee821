"""The images that the page shows: which they are, their index, and their pictures."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image
from xxhash import xxh3_64_intdigest

from maskmatch_cli.console import counted, notice
from maskmatch_cli.data.catalog import as_catalog
from maskmatch_cli.data.image_table import ImageTable
from maskmatch_cli.data.items import Unreadable
from maskmatch_cli.data.near_copies import find_copies
from maskmatch_cli.data.preprocessing import Preprocessing
from maskmatch_cli.data.reading import Decoding, read_item
from maskmatch_cli.data.splits import TRAIN
from maskmatch_cli.data.tables.escaping import fits_a_cell
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.errors import UserError
from maskmatch_cli.pipeline.describe import describe_unusable
from maskmatch_cli.pipeline.embed import open_pool
from maskmatch_cli.pipeline.open_data import open_images
from maskmatch_cli.pipeline.resolve import resolve
from maskmatch_cli.pool.index import PoolIndex
from maskmatch_cli.pool.names import Names
from maskmatch_cli.recipe.schema import Recipe

_INDEX_AXES = 256  # fewer than `train` takes, so that a new label shows its effect within a second
_LONGEST_JPEG_SIDE = 8192


@dataclass
class Collection:
    """An image's number is its row in `table`. Copies of one picture share a position in `index`."""

    table: ImageTable
    shown: np.ndarray  # mask; false for what is unreadable, or held out or set aside elsewhere than in the labels file
    position: np.ndarray  # of each image, or -1
    first: np.ndarray  # the first image of each position
    index: PoolIndex
    names: Names | None
    preprocessing: Preprocessing
    notes: list[str]

    def random_order(self, seed: int) -> np.ndarray:
        """One image of each picture, shuffled by name so that the order outlasts a restart. A group stays together."""
        groups, names = self.table.group_names(), self.table.items.names

        def key(image: int) -> int:
            group = self.table.group[image]
            return xxh3_64_intdigest(ascii(names[image] if group < 0 else groups[group]).encode(), seed)

        return self.first[np.argsort(np.fromiter(map(key, self.first.tolist()), np.uint64), kind="stable")]

    def jpeg(self, image: int, side: int) -> bytes:
        """In its own proportions, with its short side at most `side`. Deep images look as the model sees them."""
        decoded = read_item(self.table.items[image], Decoding(side, "bilinear", self.preprocessing.nodata, True))
        if isinstance(decoded, Unreadable):
            raise decoded
        picture = Image.fromarray(self.preprocessing.to_8_bits(decoded.pixels)[:, :, self.preprocessing.rgb])
        picture.thumbnail((_LONGEST_JPEG_SIDE, _LONGEST_JPEG_SIDE))
        picture.save(content := io.BytesIO(), "JPEG", quality=95, subsampling=0)
        return content.getvalue()


def open_collection(table: ImageTable, requested: Recipe) -> Collection:
    """Decodes, embeds and indexes. Images that the labels file holds out are included, so the index outlasts edits."""
    data, hardware = requested.data, Hardware.choose(requested.train.device, requested.train.precision)
    catalog = as_catalog(table, sorted(table.label_names), [], data)
    if not len(catalog.rows(TRAIN)):
        raise UserError(f"Every image of {data.source} is held out, so there is none to label.")
    recipe = resolve(requested, catalog, hardware)
    images, unusable = open_images(catalog, data, recipe.model)
    unusable |= {
        row: "its name cannot be written in a CSV"
        for row, name in enumerate(table.items.names)
        if not fits_a_cell(name)
    }
    copies = find_copies(catalog.source, catalog.items, images.store.index)
    shown = ~np.isin(copies, copies[~table.in_split(TRAIN)])
    notes = (
        [f"Not shown, as they are held out or set aside elsewhere: {counted(int((~shown).sum()), 'image')}."]
        if not shown.all()
        else []
    )
    if unusable:
        notes.append(describe_unusable(table.items.names, unusable))
        notice(notes[-1])
    shown[list(unusable)] = False

    position = np.full(len(table), -1)
    _, first, position[shown] = np.unique(copies[shown], return_index=True, return_inverse=True)
    first = np.flatnonzero(shown)[first]
    if len(first) < 2:
        raise UserError(f"{data.source} has fewer than two different images to label.")
    pool = open_pool(recipe, catalog, first, hardware, widest=_INDEX_AXES)
    return Collection(
        table, shown, position, first, pool.index, pool.names, images.preprocessing, [*table.notes, *notes]
    )
