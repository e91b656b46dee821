"""A folder or zip of images, labelled by class folders, by CSV files or by both."""

import os
import posixpath
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from maskmatch_cli.data.items import SPLIT_NAMES, UNLABELED_NAMES, Entry, Item, Listing, Unreadable
from maskmatch_cli.data.sources.layout import entries_by_folder
from maskmatch_cli.data.sources.table import NoHeader, Row, read_table
from maskmatch_cli.data.sources.tree import file_item, is_image, walk
from maskmatch_cli.errors import UserError, listing


class Labels(NamedTuple):
    """A labels file, to be laid over a source's images."""

    name: str
    rows: list[Row]
    base: str  # the folder that its paths are relative to, itself relative to the source
    split: str | None  # None leaves each image in the split that it has


def labels_file(path: Path, source: Path | None, split: str | None = None) -> Labels:
    """Paths are relative to the file where the source is a folder; elsewhere they are the source's names."""
    base = relative_path(path.parent, source) if source and source.is_dir() else ""
    return Labels(str(path), read_table(path.read_bytes(), str(path)).rows, base, split)


def relative_path(path: str | Path, start: str | Path) -> str:
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # another drive on Windows
        return Path(path).absolute().as_posix()


def list_folder(path: Path, given: list[Labels], classes: Collection[str] = ()) -> Listing:
    """`given` are the labels files that the recipe names. Others are found by their place and header."""
    result = Listing()
    files = list(walk(path, result.ignored))
    images = [item for item in files if is_image(item.name)]
    if not images and (shards := [item for item in files if item.name.lower().endswith(".parquet")]):
        from maskmatch_cli.data.sources.parquet import list_parquet

        if not path.is_dir():
            raise UserError(f"{path} holds Parquet files. Unpack it and name the folder.")
        return apply_labels(list_parquet([path / item.name for item in shards]), given, None)
    others = [item for item in files if not is_image(item.name)]
    tables = [*_find_tables(path, others, images, given, result), *given]
    result.entries = entries_by_folder(images, classes)
    folder = path if path.is_dir() else None
    if tables and not _folders_are_classes(result.entries, tables, folder):
        result.entries = [e._replace(label=None) if e.split == "train" else e for e in result.entries]
    return apply_labels(result, tables, folder)


def apply_labels(source: Listing, tables: list[Labels], folder: Path | None) -> Listing:
    entries = {normalize("NFC", entry.item.name): entry for entry in source.entries}  # macOS decomposes accents
    for table in tables:
        missing, seen = [], dict[str, Row]()
        for row in table.rows:
            name = row_name(table, row, folder)
            if name not in entries and folder and os.path.isfile(file := os.path.join(folder, name)):
                entries[name] = Entry(file_item(os.path.abspath(file), name))  # outside the folder
            if name not in entries:
                if row.label is None:
                    source.ignored["blank rows that name no file"] += 1
                else:
                    missing.append(f"line {row.line}: {row.path}")
                continue
            if row.label and (first := seen.setdefault(name, row)).label != row.label:
                raise UserError(
                    f"{table.name}: {row.path} is '{first.label}' on line {first.line} and '{row.label}' on "
                    f"line {row.line}. Remove one of the two."
                )
            entry = entries[name]
            # A blank row of a test table already keeps its image out of training.
            split = (table.split or row.split or "train") if entry.split == "train" else entry.split
            entries[name] = Entry(entry.item, row.label or entry.label, split)
        if missing:
            raise UserError(
                f"{table.name} labels files that do not exist. Paths are relative to the CSV; correct or remove:"
                + listing(missing, 20)
            )
    source.entries = list(entries.values())
    return source


def row_name(table: Labels, row: Row, folder: Path | None) -> str:
    """The name by which the source knows the row's image."""
    name = posixpath.normpath(posixpath.join(table.base, row.path))
    if folder and (os.path.isabs(name) or name.startswith("../")):
        name = relative_path(os.path.join(folder, name), folder)
    return normalize("NFC", name)


def _find_tables(
    path: Path, others: list[Item], images: list[Item], given: list[Labels], result: Listing
) -> list[Labels]:
    """The CSV files beside the images that are labels: at most one for each split."""
    root = posixpath.commonpath([posixpath.dirname(item.name) for item in images]) if images else ""
    found: dict[str | None, list[Labels]] = {}
    for item in others:
        base, file = posixpath.split(item.name)
        stem, suffix = posixpath.splitext(file.lower())
        split = SPLIT_NAMES.get(stem) or SPLIT_NAMES.get(posixpath.basename(base).lower())
        split = None if split == "train" else split
        expected = stem == "labels" or stem in SPLIT_NAMES
        beside = f"{root}/".startswith(f"{base}/") or not base or (expected and base.lower() in SPLIT_NAMES)
        table = None
        if any(labels.name == str(path / item.name) for labels in given):
            continue
        if suffix == ".csv" and beside and all(labels.split != split for labels in given):
            try:
                table = read_table(bytes(item.read()), str(path / item.name))
            except Unreadable as error:
                raise UserError(f"{path / item.name} cannot be read: {error}. Replace or remove it.") from None
            except NoHeader:
                if expected:
                    raise
        if table is None or "confidence" in table.header:  # predictions are not labels
            result.ignored[f"other {suffix} files"] += 1
        else:
            found.setdefault(split, []).append(Labels(str(path / item.name), table.rows, base, split))
    for tables in found.values():
        if len(tables) > 1:
            raise UserError(
                "More than one file could hold the labels. Choose with --set data.labels=FILE:"
                + listing(table.name for table in tables)
            )
    return [tables[0] for tables in found.values()]


def _folders_are_classes(entries: list[Entry], tables: list[Labels], folder: Path | None) -> bool:
    """Beside a labels file, a folder may be a class (`cat/`) or just a place (`images/`, `batch2/`)."""
    rows = [(row_name(table, row, folder), row.label) for table in tables if table.split is None for row in table.rows]
    foldered = {normalize("NFC", e.item.name): e.label for e in entries if e.label and e.split == "train"}
    labels = {label for _, label in rows if label}
    has_pool = any(part.lower() in UNLABELED_NAMES for e in entries for part in e.item.name.split("/")[:-1])
    names_match = not labels.isdisjoint(foldered.values())
    if any(name in foldered for name, _ in rows):  # the file speaks of these folders' own images
        return has_pool and names_match
    return has_pool or names_match or not labels
