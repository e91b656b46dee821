"""From a recipe's `[data]` table to the one table of images. Only here is an image's label and split decided.

docs/data.md gives the order of precedence.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from maskmatch_cli.data.folders import FolderRules, apply_folders
from maskmatch_cli.data.image_table import ImageTable, Rank
from maskmatch_cli.data.items import Item, Items, Source
from maskmatch_cli.data.labels import clean_labels
from maskmatch_cli.data.sources import read_source
from maskmatch_cli.data.sources.tree import file_item, is_tree
from maskmatch_cli.data.splits import HELD_OUT, IGNORE, TEST, TRAIN, UNLABELED, VAL
from maskmatch_cli.data.tables.applying import Matched, apply_table, match_table
from maskmatch_cli.data.tables.cells import NotATable, decode_text
from maskmatch_cli.data.tables.discovery import Skipped, read_document, split_of_document
from maskmatch_cli.data.tables.matching import Matcher, relative_path
from maskmatch_cli.errors import UserError
from maskmatch_cli.recipe.schema import BENCHMARKS, DataSettings
from maskmatch_cli.suffixes import OTHER_TABLE_SUFFIXES, TABLE_SUFFIXES

# Rows are ordered by how their images came to be listed. Stored runs refer to rows by number, so this must not change.
_IN_SOURCE, _NAMED_BY_TABLE, _IN_POOL, _IN_TEST_SET, _REPLACED = range(5)


def resolve_images(
    settings: DataSettings, strict: bool = True, also_listing: Sequence[Path] = (), edited: Path | None = None
) -> ImageTable:
    """Without `strict`, a folder whose meaning is unclear is held out or unlabelled, and not refused.

    The images that the tables in `also_listing` name are marked as listed, and nothing more. The labels and
    splits in the table `edited` are left to the caller, who is about to change them.
    """
    for key in ("source", "labels", "unlabeled", "test"):
        value = getattr(settings, key)
        if value and value not in BENCHMARKS and not os.path.exists(value):
            known = f", or name a benchmark: {', '.join(BENCHMARKS)}" if key == "source" else ""
            raise UserError(f"data.{key}: {value} does not exist. Correct the path{known}.")
    images = _Resolver(settings, strict).resolve(also_listing, edited)
    if not len(images):
        raise UserError(
            f"{settings.source} holds no images. JPEG, PNG, WebP, AVIF, BMP, GIF, TIFF and HEIC files are read."
        )
    return images


def images_to_score(settings: DataSettings) -> ImageTable:
    """Of a source that is named for scoring: its test split if it has labels, else its val split, else all of it.

    Those images are in the test split, labelled or not. Other held-out ones stay, and are not scored.
    """
    images = _Resolver(settings, True, for_scoring=True).resolve()
    labeled = images.scored & (images.label >= 0)
    parts = (images.in_split(split) for split in (TEST, VAL))
    chosen = next((part for part in parts if (part & labeled).any()), images.in_split(TRAIN, *HELD_OUT)) & images.scored
    images.set_split(np.flatnonzero(chosen), TEST, images.origin(settings.source, Rank.SOURCE))
    images.scored = chosen
    images.keep(np.flatnonzero(images.held_out_by >= 0))
    return images


def is_table(path: str) -> bool:
    return path.lower().endswith((*TABLE_SUFFIXES, *OTHER_TABLE_SUFFIXES)) and os.path.isfile(path)


def source_root(settings: DataSettings) -> Path:
    """What the images' names are relative to."""
    return Path(settings.source).parent if is_table(settings.source) else Path(settings.source)


def source_folder(settings: DataSettings) -> Path | None:
    """That root, if it is a folder of files."""
    root = source_root(settings)
    return root if settings.source not in BENCHMARKS and root.is_dir() else None


def _has_text(path: Path) -> bool:
    return path.exists() and bool(decode_text(path.read_bytes(), str(path)).strip())


class _Resolver:
    def __init__(self, settings: DataSettings, strict: bool, for_scoring: bool = False, as_pool: bool = False) -> None:
        self.settings, self.strict, self.for_scoring, self.as_pool = settings, strict, for_scoring, as_pool
        self.root, self.images = source_root(settings), ImageTable()
        self.folder = source_folder(settings)
        self.labels_file = settings.labels or (settings.source if is_table(settings.source) else None)
        self.test_file = settings.test if settings.test and is_table(settings.test) else None
        self.test_source = None if self.test_file else settings.test
        self.matcher = Matcher(self.images, self.folder)
        self.stage = np.empty(0, np.int8)  # of each row: how it came to be listed
        self.unclear_tables: list[str] = []

    def resolve(self, also_listing: Sequence[Path] = (), edited: Path | None = None) -> ImageTable:
        images, settings = self.images, self.settings
        own_files = [self._prefix(Path(path))[:-1] for path in (settings.unlabeled, self.test_source) if path]
        source = read_source(
            settings.source if settings.source in BENCHMARKS else self.root, own_files, settings.columns
        )
        self._append(source.items, _IN_SOURCE)
        images.ignored, images.class_order = source.ignored, source.class_order
        if settings.unlabeled:
            self._add_pool(Path(settings.unlabeled))
        test_rows = self._add_test_source(self.test_source) if self.test_source else None

        tables = self._read_tables([] if self.for_scoring and self.labels_file else source.documents, edited)
        own = self._match(self._table_item(edited), edited, Rank.NAMED_TABLE) if edited and _has_text(edited) else []
        if source.splits:
            self._apply_own_labels(source)
        else:
            rules = FolderRules(
                declared=settings.classes,
                pool=self._inside(settings.unlabeled),
                test=self._inside(self.test_source),
                has_pool=bool(settings.unlabeled),
                strict=self.strict and not (self.for_scoring and self.labels_file),
                for_training=not self.for_scoring,
                unclear_table=next(iter(self.unclear_tables), ""),
            )
            apply_folders(images, len(source.items), tables + own, rules)
        for table in own:  # its groups still count
            table.table.rows = [row._replace(label=None, split=TRAIN) for row in table.table.rows]
        for table in tables + own:
            apply_table(images, table, settings.classes)
        if self.for_scoring and self.labels_file:  # only the rows of the file that was named
            images.scored[:] = False
            for table in tables:
                images.scored[table.rows] = True
        if settings.test:
            named = [table.rows for table in tables if table.is_test_file]
            self._score_only(np.concatenate(named) if test_rows is None else test_rows)
        if self.unclear_tables and self.strict and not (images.in_split(TRAIN) & (images.label >= 0)).any():
            raise UserError(self.unclear_tables[0])
        for path in also_listing:
            self._mark_listed(path)

        left_out = images.in_split(IGNORE) & (images.held_out_by < 0)
        if settings.source not in BENCHMARKS:
            images.ignored["images marked ignore"] += int(images.in_split(IGNORE).sum())
        order = np.argsort(self._stages(tables), kind="stable")
        images.keep(order[~left_out[order]])
        return images

    def _append(self, items: Items, stage: int) -> np.ndarray:
        self.stage = np.append(self.stage, np.full(len(items), stage, np.int8))
        return self.images.append(items)

    def _prefix(self, path: Path) -> str:
        """What the names of the images under `path` start with."""
        return (relative_path(path, self.root) + "/" if self.folder else f"{path.name}/").removeprefix("./")

    def _merge(self, other: ImageTable, path: Path, stage: int) -> np.ndarray:
        """Adds the images of another source, and gives their rows. Those that are listed already keep theirs."""
        prefix = self._prefix(path)
        names = [prefix + name for name in other.items.names]
        if prefix.startswith("../") and self.folder and self.folder.is_relative_to(path):
            names = [relative_path(os.path.join(self.folder, name), self.folder) for name in names]
        rows = np.array([-1 if (row := self.images.row_of(name)) is None else row for name in names], int)
        new, added = np.flatnonzero(rows < 0), Items()
        added.extend((names[at] for at in new), lambda n: other.items[int(new[n])])
        rows[new] = self._append(added, stage)
        if len(new):
            self.images.ignored += other.ignored
        groups = other.group_names()
        for at in np.flatnonzero(other.group >= 0):
            self.images.set_group(rows[at], groups[other.group[at]])
        return rows

    def _add_pool(self, path: Path) -> None:
        """Its images come without their labels. What it holds out stays out."""
        settings = DataSettings(source=str(path), columns=self.settings.columns)
        pool = _Resolver(settings, strict=False, as_pool=True).resolve()
        if not pool.in_split(TRAIN).any():
            raise UserError(f"data.unlabeled: {path} holds no images to train on. Correct the path.")
        rows = self._merge(pool, source_root(settings), _IN_POOL)
        held_out = rows[(pool.held_out_by >= 0) & (self.stage[rows] == _IN_POOL)]
        self.images.set_split(held_out, TEST, self.images.origin("data.unlabeled", Rank.SOURCE))
        self.images.scored[held_out], self.stage[held_out] = False, _REPLACED
        self.images.set_split(rows[~pool.in_split(TRAIN) & (pool.held_out_by < 0)], IGNORE, -1)

    def _add_test_source(self, path: str) -> np.ndarray:
        """Returns the rows to score."""
        test = images_to_score(DataSettings(source=path, classes=self.settings.classes, columns=self.settings.columns))
        if not len(test):
            raise UserError(f"data.test: {path} holds no images. Correct the path.")
        rows, origin = self._merge(test, Path(path), _IN_TEST_SET), self.images.origin(path, Rank.NAMED_TABLE)
        self.images.set_split(rows, TEST, origin)
        labeled = np.flatnonzero(test.label >= 0)
        self.images.set_labels(
            rows[labeled], [test.label_of(at) for at in labeled], origin, test.label_line[labeled].tolist()
        )
        return rows[test.scored]

    def _score_only(self, rows: np.ndarray) -> None:
        """data.test takes the place of the source's own test images, which still stay out of training."""
        replaced = self.images.in_split(TEST)
        replaced[rows] = False
        self.images.scored[replaced], self.images.scored[rows] = False, True
        if self.test_source:
            self.stage[replaced] = _REPLACED

    def _read_tables(self, documents: list[Item], edited: Path | None) -> list[Matched]:
        """Those that lie in the source, then those that the recipe names. `edited` is left out."""
        named = [Path(path) for path in (self.labels_file, self.test_file) if path]
        test_prefix = self._prefix(Path(self.test_source)) if self.test_source else None
        tables, not_found = [], {path.resolve() for path in (*named, edited) if path}
        for item in documents:
            path = self.root / item.name
            if path.resolve() in not_found or (test_prefix and item.name.startswith(test_prefix)):
                continue
            # In a pool, or where the recipe names the labels, a training table can only hold images out.
            replaced = bool(self.as_pool or self.labels_file) and split_of_document(item.name) == TRAIN
            try:
                tables += self._match(item, path, Rank.FOUND_TABLE, replaced)
            except NotATable as error:
                if not replaced:
                    raise
                self.images.notes.append(f"Not read, as data.labels names another file: {error}")
        if self.labels_file and not (edited and edited.resolve() == named[0].resolve()):
            tables += self._match(self._table_item(named[0]), named[0], Rank.NAMED_TABLE)
        if self.test_file:
            for table in self._match(self._table_item(named[-1]), named[-1], Rank.NAMED_TABLE):
                table.table.split, table.is_test_file = TEST, True
                tables.append(table)
        return tables

    def _table_item(self, path: Path) -> Item:
        """Its paths are relative to itself where the source is a folder. Elsewhere they are the source's names."""
        return file_item(str(path), relative_path(path, self.root) if self.folder else path.name)

    def _match(self, item: Item, path: Path, rank: Rank, replaced: bool = False) -> list[Matched]:
        result = read_document(item, str(path), self.matcher, self.settings.columns, rank == Rank.NAMED_TABLE)
        if isinstance(result, Skipped):
            self.images.ignored[result.kind] += 1
            self.images.notes += [result.reason] if result.reason else []
            self.unclear_tables += [result.refusal] if result.refusal and not replaced else []
            return []
        return [match_table(table, self.matcher, rank, replaced, self._add_files) for table in result]

    def _add_files(self, names: list[str]) -> np.ndarray:
        """Files outside the source's folder that a table names."""
        items = Items()
        items.extend(names, lambda n: file_item(os.path.abspath(self.root / names[n]), names[n]))
        return self._append(items, _NAMED_BY_TABLE)

    def _mark_listed(self, path: Path) -> None:
        with suppress(UserError):
            result = read_document(self._table_item(path), str(path), self.matcher, self.settings.columns)
            for table in () if isinstance(result, Skipped) else result:
                self.images.listed[match_table(table, self.matcher, Rank.FOUND_TABLE, True, None).rows] |= (
                    table.has_labels
                )

    def _stages(self, tables: list[Matched]) -> np.ndarray:
        """A sort key. A file of the pool's folder that a table names stands with the other files that tables name."""
        key = self.stage.astype(np.int64) << 32
        if self.folder and tables:
            named = np.concatenate([table.rows for table in tables])
            named = named[np.sort(np.unique(named, return_index=True)[1])]
            pool_is_folder = bool(self.settings.unlabeled) and os.path.isdir(str(self.settings.unlabeled))
            outside = named[(self.stage[named] == _NAMED_BY_TABLE) | (pool_is_folder & (self.stage[named] == _IN_POOL))]
            key[outside] = (_NAMED_BY_TABLE << 32) + np.arange(len(outside))
        return key

    def _apply_own_labels(self, source: Source) -> None:
        images, rows, splits = self.images, np.arange(len(source.items)), np.array(source.splits)
        origin = images.origin(self.root.name, Rank.SOURCE)
        labels = (
            source.labels if self.settings.source in BENCHMARKS else clean_labels(source.labels, self.settings.classes)
        )
        images.set_labels(rows, labels, origin)
        images.label[rows[splits == UNLABELED]] = -1
        for split in set(source.splits) - {UNLABELED}:
            images.set_split(rows[splits == split], split, origin)
        for row, group in source.groups.items():
            images.set_group(row, group)

    def _inside(self, path: str | None) -> str | None:
        """The prefix of a folder that lies inside the source."""
        prefix = self._prefix(Path(path)) if path and self.folder and is_tree(Path(path)) else ""
        return prefix if prefix and not prefix.startswith("../") else None
