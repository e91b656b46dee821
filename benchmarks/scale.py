"""Time and memory of ingest and `predict` at 27,000 and 270,000 images, with a tiny model.

python benchmarks/scale.py EUROSAT_RGB_FOLDER
"""

import sys
import tempfile
from pathlib import Path

from common import TINY_MODEL, class_folders, link, maskmatch

ONE_STEP = TINY_MODEL | {"model.image_size": 64, "train.steps": 1, "warm_start.enabled": False}


def fill(root: Path, source: Path, copies: int) -> None:
    """Every copy is decoded and stored. The trailing bytes keep the files' hashes apart."""
    (root / "unlabeled").mkdir(parents=True)
    for name, files in class_folders(source).items():
        for file in files[:2]:
            link(file, root / name / file.name)
        for file in files:
            data = file.read_bytes()
            for copy in range(copies):
                (root / "unlabeled" / f"{copy}-{file.name}").write_bytes(data + bytes(copy))


if __name__ == "__main__":
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            photos, cache, run = (Path(scratch, name) for name in ("photos", "cache", "run"))
            fill(photos, Path(sys.argv[1]), copies)
            for name, arguments, overrides in [
                ("ingest and one step", ("train", photos, "--out", run), ONE_STEP),
                ("second start and one step", ("train", photos, "--out", f"{run}2"), ONE_STEP),
                ("predict", ("predict", run, photos / "unlabeled", "--out", Path(scratch, "p.csv")), None),
            ]:
                _, seconds, megabytes = maskmatch(*arguments, overrides=overrides, cache=cache)
                print(f"{27_000 * copies:,} images, {name}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
