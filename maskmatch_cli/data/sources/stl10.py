"""STL-10 in its publisher's binary format, as the archive or unpacked."""

import tarfile
import zlib
from pathlib import Path

from torchvision.datasets import STL10

from maskmatch_cli.cache import cache_folder, cache_key, cache_lock, is_intact, record_checksum
from maskmatch_cli.data.items import Source
from maskmatch_cli.data.sources.tree import file_stamp
from maskmatch_cli.errors import UserError, first_line


def list_stl10(path: Path) -> Source:
    try:
        folder = _unpacked(path) if path.is_file() else path

        class Reader(STL10):
            base_folder = folder.name

            def _check_integrity(self) -> bool:
                return True  # a download is checked once, and not by hashing 3 GB at every start

        result = Source()
        for part in ("train", "unlabeled", "test"):
            data = Reader(folder.parent, part)
            labels = [data.classes[label] if label >= 0 else None for label in data.labels]
            split, stamp = "test" if part == "test" else "train", file_stamp(folder / f"{part}_X.bin")
            result.add_array(data.data.transpose(0, 2, 3, 1), labels, split, part, stamp)
            result.class_order = data.classes
    except (tarfile.TarError, zlib.error, EOFError, FileNotFoundError, ValueError, AttributeError, IndexError) as error:
        raise UserError(f"{path} is not STL-10's binary set ({first_line(error)}). Download it again.") from None
    return result


def _unpacked(archive: Path) -> Path:
    root = cache_folder("unpacked", cache_key(file_stamp(archive)))
    with cache_lock(root / "lock", "unpacking the same archive"):
        if not is_intact(root / STL10.base_folder):
            with tarfile.open(archive, "r|gz") as file:
                file.extractall(root, filter="data")
            record_checksum(root / STL10.base_folder)
    return root / STL10.base_folder
