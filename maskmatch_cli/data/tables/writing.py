"""Editing a labels CSV, for `pick` and the labelling page. Rows and columns that an edit does not concern stay."""

import csv
import io
import json
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from maskmatch_cli.cache import cache_folder, cache_key
from maskmatch_cli.data.image_table import ImageTable, Rank
from maskmatch_cli.data.items import Item
from maskmatch_cli.data.labels import clean_labels
from maskmatch_cli.data.splits import TRAIN
from maskmatch_cli.data.tables.applying import match_table
from maskmatch_cli.data.tables.cells import NotATable, decode_text
from maskmatch_cli.data.tables.columns import FLAG_HEADERS
from maskmatch_cli.data.tables.discovery import Skipped, read_document
from maskmatch_cli.data.tables.escaping import label_cell, path_cell
from maskmatch_cli.data.tables.matching import Matcher, relative_path
from maskmatch_cli.errors import UserError
from maskmatch_cli.files import replacing
from maskmatch_cli.outputs import refuse_unwritable
from maskmatch_cli.recipe.schema import DataSettings

_NEW_FILE = b"path,label\n"
_SECONDS_TO_SETTLE = 0.1


class Entry(NamedTuple):
    """What a labels file says of one image. Each field is a column."""

    label: str = ""
    split: str = ""  # blank for training
    chosen: str = ""


class LabelsFile:
    """`folder` is the images' source if that is a folder. Hold `lock` from `reload` to `write`."""

    def __init__(self, path: Path, images: ImageTable, folder: Path | None, settings: DataSettings) -> None:
        self.path, self._images, self._folder, self._settings = path, images, folder, settings
        self.lock = FileLock(cache_folder("outputs") / f"{cache_key(os.path.realpath(path))}.lock")
        self._name = relative_path(path, folder) if folder else path.name
        self._prefix = relative_path(folder, path.parent) if folder else "."
        self._content = self._parse(self._read())

    @property
    def holds_out(self) -> bool:
        """Whether its name makes all its rows a held-out set."""
        return self._table.split != TRAIN

    def reload(self) -> bool:
        """Reads the file again if another program has changed it, and says whether one has."""
        if (content := self._read()) == self._content:
            return False
        while True:  # a spreadsheet may be halfway through saving
            time.sleep(_SECONDS_TO_SETTLE)
            if content == (content := self._read()):
                self._content = self._parse(content)
                return True

    def write(self, changes: Mapping[int, Entry | None]) -> None:
        """By image. None removes its row, or blanks it if other columns are filled. All is on disk on return."""
        refuse_unwritable(self.path)
        try:
            entries = [entry for entry in changes.values() if entry]
            self._add_columns([field for field in Entry._fields if any(getattr(entry, field) for entry in entries)])
            for image, entry in changes.items():
                self._set(image, entry)
            content = "".join(self._records).encode(self._encoding)
            with replacing(self.path, keep_hard_links=True) as file:
                file.write(content)
            self._content = content
        except BaseException:
            self._parse(self._content)
            raise

    def path_of(self, image: int) -> str:
        """As a new row names it."""
        name = self._images.items.names[image]
        if self._prefix == ".":
            return name
        return relative_path(os.path.join(self._folder or "", name), self.path.parent)

    def line_of(self, image: int) -> int:
        """Its row's number in a spreadsheet."""
        return self._places[image][0] + 1

    def refuse_unless_editable(self) -> None:
        """Rows can be added to any table, but labels and splits are only written to columns of names."""
        if self._table.layout.one_hot or self._split_is_flag:
            kind = "one-hot labels" if self._table.layout.one_hot else "a yes-or-no column for its split"
            raise UserError(f"{self.path} has {kind}, which cannot be edited. Name a new file with --out.")
        if self.holds_out:
            raise UserError(f"{self.path} is named like held-out labels. Name another file with --out.")

    def _read(self) -> bytes:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return b""

    def _parse(self, content: bytes) -> bytes:
        """Takes in `content` and returns it. If it is no table, nothing changes."""
        data = content if decode_text(content, str(self.path)).strip() else _NEW_FILE
        matcher, item = Matcher(self._images, self._folder), Item(self._name, "", bytes, data)
        tables = read_document(item, str(self.path), matcher, self._settings.columns if content else None, named=True)
        if isinstance(tables, Skipped):
            raise NotATable(f"{self.path} is no table of labels. Name a new file, or one that begins: path,label")
        matched = match_table(tables[0], matcher, Rank.NAMED_TABLE, True, None)
        self._table, layout = matched.table, matched.table.layout
        self._encoding = json.detect_encoding(data)
        text = data.decode(self._encoding)
        self._ending = "\r\n" if "\r\n" in text else "\n"
        lines = io.StringIO(text if text.endswith(("\n", "\r")) else text + self._ending, newline="").readlines()

        reader = self._reader(lines)
        ends = [reader.line_num for _ in reader]
        self._records = ["".join(lines[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
        record_at = {end: record for record, end in enumerate(ends)}
        self._header = next((at for at, cells in enumerate(self._reader(lines)) if _is(layout.header, cells)), None)
        self._width = len(layout.header) or max(len(cells) for _, cells in layout.body)
        chosen = layout.keys.index("chosen") if "chosen" in layout.keys else None
        self._columns = {"label": layout.label, "split": layout.split, "chosen": chosen}
        self._split_is_flag = (
            layout.split is not None and bool(layout.header) and layout.keys[layout.split] in FLAG_HEADERS
        )

        self.entries: dict[int, Entry] = {}  # by image
        self._places: dict[int, list[int]] = {}  # each image's records
        labels = clean_labels([row.label for row in self._table.rows], self._settings.classes)
        for image, row, label in zip(matched.rows.tolist(), self._table.rows, labels, strict=True):
            self._places.setdefault(image, []).append(record_at[row.line])
            first = self.entries.get(image, Entry())
            split = "" if row.split == TRAIN else row.split
            self.entries[image] = Entry(first.label or label or "", first.split or split, first.chosen or row.chosen)
        return content

    def _add_columns(self, needed: list[str]) -> None:
        if not (new := [field for field in needed if self._columns[field] is None]):
            return
        if self._header is None:
            names = {at: field for field, at in self._columns.items()} | {self._table.layout.path: "path"}
            self._records.insert(0, self._record([names.get(at, f"column {at + 1}") for at in range(self._width)]))
            self._header, self._places = 0, {image: [at + 1 for at in own] for image, own in self._places.items()}
        for at in range(self._header, len(self._records)):
            if self._records[at].strip():
                added = new if at == self._header else [""] * len(new)
                self._records[at] = self._record(self._cells(at)[: self._width] + added)
        self._columns |= {field: self._width + offset for offset, field in enumerate(new)}
        self._width += len(new)

    def _set(self, image: int, entry: Entry | None) -> None:
        path = self._table.layout.path
        if entry and image not in self._places:
            self._places[image] = [len(self._records)]
            self._records.append(self._record([""] * path + [path_cell(self.path_of(image))]))
        old, new = self.entries.get(image, Entry()), entry or Entry()
        for at in self._places.pop(image, []):
            cells = self._cells(at)
            for field, was, value in zip(Entry._fields, old, new, strict=True):
                if value != was and (column := self._columns[field]) is not None:
                    cells[column] = label_cell(value)
            keep = entry is not None or any(cells[:path] + cells[path + 1 :])
            self._records[at] = self._record(cells) if keep else ""
            if keep:
                self._places.setdefault(image, []).append(at)
        self.entries[image] = new
        if image not in self._places:
            del self.entries[image]

    def _reader(self, lines: Iterable[str]) -> "csv.Reader":  # type: ignore[name-defined]
        return csv.reader(lines, delimiter=self._table.delimiter, skipinitialspace=True)

    def _cells(self, at: int) -> list[str]:
        cells = next(self._reader([self._records[at]]))
        return cells + [""] * (self._width - len(cells))

    def _record(self, cells: list[str]) -> str:
        csv.writer(text := io.StringIO(), delimiter=self._table.delimiter).writerow(cells)
        return text.getvalue().removesuffix("\r\n") + self._ending


def _is(header: list[str], cells: list[str]) -> bool:
    return bool(header) and header == [cell.strip() for cell in cells]
