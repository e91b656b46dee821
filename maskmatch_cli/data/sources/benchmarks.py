"""Named data sets, split as USB splits them."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from maskmatch_cli.data.download import download
from maskmatch_cli.data.items import Listing, array_entries
from maskmatch_cli.data.sources.aves import LAYOUT, list_aves
from maskmatch_cli.data.sources.cifar import list_cifar
from maskmatch_cli.data.sources.folder import list_folder
from maskmatch_cli.data.sources.npz import list_npz
from maskmatch_cli.errors import UserError


class Published(NamedTuple):
    local_names: tuple[str, ...]  # looked for in MASKMATCH_DATA, in any case; the first is the publisher's
    url: str  # empty where the licence allows no download
    checksum: str


PUBLISHED = {
    "eurosat": Published(
        ("EuroSAT_RGB.zip", "EuroSAT_RGB", "EuroSAT.zip", "EuroSAT", "2750"),
        "https://zenodo.org/records/7711810/files/EuroSAT_RGB.zip",
        "md5:f46e308c4d50d4bf32fedad2d3d62f3b",
    ),
    "cifar100": Published(
        ("cifar-100-python.tar.gz", "cifar-100-python", "cifar100", "cifar-100", "CIFAR-100-dataset"),
        "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
        "md5:eb9058c3a382ffc7106e4002c42a8d85",
    ),
    "stl10": Published(
        ("stl10_binary.tar.gz", "stl10_binary"),
        "https://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz",
        "md5:91f7769df0f17e558f3565bffb0c7dfb",
    ),
    "tissuemnist": Published(
        ("tissuemnist.npz",),
        "https://zenodo.org/records/10519652/files/tissuemnist.npz",
        "md5:ebe78ee8b05294063de985d821c1c34b",
    ),
    "semi_aves": Published(("semi_aves", "semi_fgvc"), "", ""),
}


def list_benchmark(name: str) -> Listing:
    if name == "digits":
        return _digits()
    path = _locate(PUBLISHED[name])
    if name == "semi_aves":
        return list_aves(path)
    if name == "stl10":
        from maskmatch_cli.data.sources.stl10 import list_stl10

        return list_stl10(path)
    if name == "tissuemnist":
        return Listing([entry for entry in list_npz(path).entries if entry.split != "val"])
    if name == "cifar100" and (path.is_file() or (path / "meta").is_file()):
        return list_cifar(path)
    result = list_folder(path, [])
    sizes = Counter(entry.label for entry in result.entries)
    expected = 10 if name == "eurosat" else 100
    if len(sizes) != expected or None in sizes:
        raise UserError(
            f"{path} does not hold {name}'s {expected} class folders. Replace it, or remove it to download."
        )
    if name == "eurosat":  # of each class, with names sorted as text, the last fifth is test
        result.entries.sort(key=lambda entry: entry.item.name)
        seen: Counter[str | None] = Counter()
        for row, entry in enumerate(result.entries):
            seen[entry.label] += 1
            if seen[entry.label] > int(0.8 * sizes[entry.label]):
                result.entries[row] = entry._replace(split="test")
    return result


def _locate(published: Published) -> Path:
    if folder := os.environ.get("MASKMATCH_DATA"):
        root = Path(folder).expanduser().absolute()
        if not root.is_dir():
            raise UserError(
                f"MASKMATCH_DATA names {folder}, which is not a folder. Correct it, or unset it to download."
            )
        present = {path.name.lower(): path for path in root.iterdir()}
        for name in published.local_names:
            if name.lower() in present:
                return present[name.lower()]
    if not published.url:
        raise UserError(LAYOUT)
    advice = f"Check the connection, or put {published.local_names[0]} in a folder and set MASKMATCH_DATA to it."
    return download(published.url, published.checksum, advice=advice)


def _digits() -> Listing:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images * (255 / 16)).round().astype(np.uint8)
    entries = array_entries(images, [str(label) for label in digits.target], "train", "digits", "digits")
    return Listing([e._replace(split="test") if row % 5 == 0 else e for row, e in enumerate(entries)])
