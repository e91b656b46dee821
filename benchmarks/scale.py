"""Time of the stages before embedding, for 20,000 and 200,000 real images.

    python benchmarks/scale.py EuroSAT_RGB.zip

The images are EuroSAT's, turned and mirrored to make eight of each. Many are nearly blank, which is hard on the search
for copies. benchmarks/neighbours.py times the stages after embedding.
"""

import io
import os
import random
import sys
import tempfile
from itertools import product
from pathlib import Path
from zipfile import ZipFile

from common import timed
from PIL import Image

from maskmatch_cli.console import stderr
from maskmatch_cli.data.near_copies import find_copies
from maskmatch_cli.data.reading import Decoding
from maskmatch_cli.data.resolver import resolve_images
from maskmatch_cli.data.store import open_store
from maskmatch_cli.recipe.schema import DataSettings


def write_images(archive: ZipFile, views: list[tuple[Image.Transpose | None, str]], path: Path) -> None:
    """Adds them to the zip at `path`. As single files they would time the disk."""
    with ZipFile(path, "a") as target:
        for turn, name in views:
            image, content = Image.open(io.BytesIO(archive.read(name))), io.BytesIO()
            (image if turn is None else image.transpose(turn)).save(content, "JPEG", quality=90)
            target.writestr(f"unlabeled/{len(target.filelist)}.jpg", content.getvalue())


def measure(root: Path, count: int) -> None:
    with tempfile.TemporaryDirectory() as os.environ["MASKMATCH_CACHE"]:
        with timed(f"Listing {count:,} images"):
            items = resolve_images(DataSettings(source=str(root))).items
        with timed("Decoding"):
            store = open_store(str(root), items, Decoding(112, "bicubic", None))
        with timed("The search for copies"):
            copies = find_copies(str(root), items, store.index)
        print(f"{count - len(set(copies.tolist())):,} are taken for copies", flush=True)


if __name__ == "__main__":
    stderr.quiet = True
    with ZipFile(sys.argv[1]) as archive, tempfile.TemporaryDirectory() as scratch:
        views = list(product((None, *Image.Transpose), (name for name in archive.namelist() if name.endswith(".jpg"))))
        random.Random(0).shuffle(views)
        for start, count in ((0, 20_000), (20_000, 200_000)):
            write_images(archive, views[start:count], Path(scratch, "images.zip"))
            measure(Path(scratch, "images.zip"), count)
