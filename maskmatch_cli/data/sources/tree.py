"""The files under a folder or inside a zip. An archive is read in place and never unpacked."""

import os
import posixpath
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from maskmatch_cli.data.decode import IMAGE_SUFFIXES
from maskmatch_cli.data.items import Item, Unreadable
from maskmatch_cli.data.limits import check_archive, check_file_size
from maskmatch_cli.errors import UserError, first_line

_SYSTEM_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin")
_WANTED = (*IMAGE_SUFFIXES, ".csv", ".parquet")
# Pictures that this program draws end like this, so that it never trains on them.
SHEET_SUFFIX = ".sheet.png"


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def walk(path: Path, ignored: Counter[str]) -> Iterator[Item]:
    """Images and tables by name, relative to `path` with forward slashes. The rest is counted in `ignored`."""
    return _walk_folder(os.path.abspath(path), "", ignored, ()) if path.is_dir() else _walk_zip(path, ignored)


def walk_images(path: Path, ignored: Counter[str]) -> Iterator[Item]:
    for item in walk(path, ignored):
        if is_image(item.name):
            yield item
        else:
            ignored["tables"] += 1


def file_item(path: str, name: str) -> Item:
    try:
        return Item(name, file_stamp(path), _read_file, path)
    except OSError:  # a dangling link, which reading will report
        return Item(name, path, _read_file, path)


def file_stamp(path: str | Path) -> str:
    # The change time catches edits that restore the size and the modification time.
    status = os.stat(path)
    return f"{path}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _read_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        check_file_size(os.fstat(file.fileno()).st_size)
        return file.readall()


def _is_system(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def _stray_kind(name: str) -> str | None:
    name = name.lower()
    if name.endswith(SHEET_SUFFIX):
        return "contact sheets"
    if name.endswith(_WANTED):
        return None
    suffix = posixpath.splitext(name)[1]
    return f"{suffix} files" if suffix else "files without an extension"


def _is_run(names: set[str]) -> bool:
    return "recipe.toml" in names and not names.isdisjoint(("ckpt.pt", "metrics.jsonl"))


def _walk_folder(folder: str, prefix: str, ignored: Counter[str], above: tuple[str, ...]) -> Iterator[Item]:
    real = os.path.realpath(folder)
    if real in above:  # a link back to a parent
        return
    with os.scandir(folder) as scan:
        children = sorted((child.name, child.is_dir()) for child in scan)
    if prefix and _is_run({name for name, _ in children}):
        ignored["run folders"] += 1
        return
    for name, is_folder in children:
        path = folder + os.sep + name
        if _is_system(name):
            ignored["system files"] += 1
        elif is_folder:
            yield from _walk_folder(path, f"{prefix}{name}/", ignored, (*above, real))
        elif kind := _stray_kind(name):
            ignored[kind] += 1
        else:
            yield file_item(path, prefix + name)


def _walk_zip(path: Path, ignored: Counter[str]) -> Iterator[Item]:
    try:
        archive = ZipFile(path, metadata_encoding="utf-8")  # macOS writes UTF-8 names without saying so
    except UnicodeDecodeError:
        raise UserError(f"{path} has file names that are not UTF-8. Unpack it and name the folder.") from None
    except BadZipFile:
        raise UserError(f"{path} is not a zip file, or is cut short. Copy or download it again.") from None
    check_archive(path, archive)

    def read(info: ZipInfo) -> bytes:
        check_file_size(info.file_size)
        try:
            with archive.open(info) as file:
                return file.read(info.file_size)  # never more than it declares
        except (BadZipFile, RuntimeError, EOFError, zlib.error) as error:  # damaged or encrypted
            raise Unreadable(first_line(error)) from None

    stamp = file_stamp(path)
    files = {i.filename.replace("\\", "/").removeprefix("./"): i for i in archive.infolist() if not i.is_dir()}
    runs = tuple(name.removesuffix("ckpt.pt") for name in files if name.endswith("/ckpt.pt"))
    ignored.update("run folders" for _ in runs)
    for name, info in sorted(files.items()):
        parts = name.split("/")
        if name.startswith(runs):
            continue
        if not parts[0] or ".." in parts:
            ignored["entries that point outside the archive"] += 1
        elif any(map(_is_system, parts)):
            ignored["system files"] += 1
        elif kind := _stray_kind(parts[-1]):
            ignored[kind] += 1
        else:
            yield Item(name, f"{stamp}:{name}", read, info)
