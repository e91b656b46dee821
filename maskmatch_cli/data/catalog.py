"""Every image that a recipe's `[data]` table names, with its label and split, before any is decoded."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from maskmatch_cli.data.items import Entry, Listing
from maskmatch_cli.data.labels import check_classes, class_names, draw_labeled, hold_out
from maskmatch_cli.data.sources.benchmarks import list_benchmark
from maskmatch_cli.data.sources.folder import Labels, apply_labels, labels_file, list_folder, relative_path
from maskmatch_cli.data.sources.npz import list_npz
from maskmatch_cli.data.sources.tree import walk_images
from maskmatch_cli.errors import UserError
from maskmatch_cli.recipe.schema import BENCHMARKS, DataSettings


@dataclass
class Catalog:
    source: str
    entries: list[Entry]
    ignored: Counter[str]
    classes: list[str]
    labels: np.ndarray  # class numbers; -1 where training and scoring may not know one
    splits: np.ndarray  # "train", "val", "test", or "" for an image that plays no part
    hidden: np.ndarray  # the class numbers that `labels_per_class` hid, else -1; for scoring pseudo-labels only

    @property
    def published(self) -> bool:
        return self.source in BENCHMARKS

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    def names(self, rows: Sequence[int] | np.ndarray) -> list[str]:
        return [self.entries[row].item.name for row in rows]


def build_catalog(settings: DataSettings, seed: int) -> Catalog:
    """The data as training may know it."""
    found = list_data(settings)
    classes = class_names(found.entries, found.class_order, settings.source)
    if settings.source not in BENCHMARKS:
        check_classes(found.entries, settings)
    catalog = as_catalog(found, classes, settings)
    if settings.labels_per_class:
        pool, shuffle_first = catalog.rows("train"), settings.source in ("eurosat", "tissuemnist")
        kept = draw_labeled(pool, catalog.labels, settings.labels_per_class, seed, shuffle_first)
        rest = np.setdiff1d(pool, kept)
        catalog.hidden[rest], catalog.labels[rest] = catalog.labels[rest], -1
    return catalog


def as_catalog(found: Listing, classes: list[str], settings: DataSettings) -> Catalog:
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers.get(entry.label, -1) for entry in found.entries])
    splits = np.array([entry.split for entry in found.entries], dtype="U5")
    unscorable = (splits != "train") & (labels < 0)
    found.ignored["held-out images without a label"] += int(unscorable.sum())
    splits[unscorable] = ""
    if settings.validation and classes:
        splits[splits == "test"] = ""  # tuning must not see it
        splits[hold_out(np.flatnonzero(splits == "train"), labels, settings.validation)] = "val"
    return Catalog(settings.source, found.entries, found.ignored, classes, labels, splits, np.full_like(labels, -1))


def list_data(settings: DataSettings) -> Listing:
    """The source with `labels`, `unlabeled` and `test` laid over it. It need not be fit for training."""
    for key in ("source", "labels", "unlabeled", "test"):
        value = getattr(settings, key)
        if value and value not in BENCHMARKS and not os.path.exists(value):
            known = f", or name a benchmark: {', '.join(BENCHMARKS)}" if key == "source" else ""
            raise UserError(f"data.{key}: {value} does not exist. Correct the path{known}.")
    source, labels = Path(settings.source), settings.labels
    if _is_table(settings.source):
        source, labels = source.parent, settings.source
    root = None if settings.source in BENCHMARKS else source
    tables = [labels_file(Path(labels), root)] if labels else []
    if settings.test and _is_table(settings.test):
        tables.append(labels_file(Path(settings.test), root, "test"))

    found = _list_path(source, tables, settings.classes) if root else _relabel(list_benchmark(settings.source), tables)
    if settings.unlabeled:
        _add(
            found,
            source,
            Path(settings.unlabeled),
            [Entry(e.item) for e in _list_pool(Path(settings.unlabeled), found)],
        )
    if settings.test and not _is_table(settings.test):
        test = _list_path(Path(settings.test), [], settings.classes)
        found.ignored += test.ignored
        found.entries = [entry for entry in found.entries if entry.split != "test"]
        _add(
            found,
            source,
            Path(settings.test),
            [entry._replace(split="test") for entry in scored_entries(test)],
        )
    if not found.entries:
        raise UserError(f"{source} holds no images. JPEG, PNG, WebP, BMP, GIF, TIFF and HEIC files are read.")
    return found


def scored_entries(found: Listing) -> list[Entry]:
    """What to score of a source named for scoring: its test split if it has one, else `val`, else all."""
    labeled = [entry for entry in found.entries if entry.label is not None]
    return next((part for split in ("test", "val") if (part := [e for e in labeled if e.split == split])), labeled)


def _is_table(path: str) -> bool:
    return path.lower().endswith(".csv") and os.path.isfile(path)


def _list_path(path: Path, tables: list[Labels], classes: list[str]) -> Listing:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix == ".zip":
        return list_folder(path, tables, classes)
    if suffix == ".npz":
        return _relabel(list_npz(path), tables)
    if suffix == ".parquet":
        from maskmatch_cli.data.sources.parquet import list_parquet

        return _relabel(list_parquet([path]), tables)
    raise UserError(f"{path} is not a source of images. Name a folder, or a .zip, .csv, .npz or .parquet file.")


def _relabel(found: Listing, tables: list[Labels]) -> Listing:
    """A labels file replaces the training labels of a source that has its own."""
    if any(table.split is None for table in tables):
        found.entries = [e._replace(label=None) if e.split == "train" else e for e in found.entries]
    return apply_labels(found, tables, None) if tables else found


def _list_pool(path: Path, found: Listing) -> list[Entry]:
    """All images under `path`, whatever its folders are called."""
    if path.is_dir() or path.suffix.lower() == ".zip":
        images = [Entry(item) for item in walk_images(path, found.ignored)]
        if images:
            return images
    entries = [entry for entry in _list_path(path, [], []).entries if entry.split == "train"]
    if not entries:
        raise UserError(f"data.unlabeled: {path} holds no images. Correct the path.")
    return entries


def _add(found: Listing, source: Path, path: Path, entries: list[Entry]) -> None:
    """Adds the entries of `path`. Where it lies inside the source, they replace what was listed there."""
    prefix = relative_path(path, source) + "/" if source.is_dir() else f"{path.name}/"
    prefix = prefix.removeprefix("./")
    known = {entry.item.name: entry for entry in found.entries}
    for entry in entries:
        name = prefix + entry.item.name
        old = known.get(name)
        # An image inside the pool keeps a label that did not come from the pool's own folder name.
        keeps_label = old and entry.label is None and old.label not in (None, *prefix.split("/"))
        known[name] = old if old and keeps_label else entry._replace(item=entry.item._replace(name=name))
    found.entries = list(known.values())
