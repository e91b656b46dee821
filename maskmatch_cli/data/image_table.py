"""The one table of images, and the order of precedence by which readers' rows enter it."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from maskmatch_cli.data.items import Items
from maskmatch_cli.data.splits import HELD_OUT, IGNORE, TEST, TRAIN, UNKNOWN, UNLABELED, VAL
from maskmatch_cli.errors import UserError

SPLITS = (TRAIN, UNKNOWN, VAL, TEST, IGNORE)  # where sources disagree, the later of these wins
RANDOM, PICKED, BULK = "random", "picked", "bulk"
CHOSEN = ("", RANDOM, PICKED, BULK)


class Rank(IntEnum):
    """Where sources give an image different labels, the higher rank wins."""

    SOURCE = 0  # a class folder, or the labels inside an array or Parquet file
    FOUND_TABLE = 1
    NAMED_TABLE = 2


class Origin(NamedTuple):
    name: str  # for messages
    rank: Rank


class ImageTable:
    """One row for each image. Every attribute but the last few is a column."""

    def __init__(self) -> None:
        self.items = Items()
        self.label = np.empty(0, np.int32)  # an index into `label_names`, or -1
        self.label_origin = np.empty(0, np.int32)  # an index into `origins`, or -1
        self.label_line = np.empty(0, np.int32)  # in the table that gave the label
        self.split = np.empty(0, np.int8)  # an index into SPLITS
        self.held_out_by = np.empty(0, np.int32)  # an index into `origins`, or -1. No later source undoes it
        self.scored = np.empty(0, bool)  # false for test images that data.test has taken the place of
        self.listed = np.empty(0, bool)  # some table of labels has a row for it, even a blank one
        self.chosen = np.empty(0, np.int8)  # an index into CHOSEN
        self.group = np.empty(0, np.int32)  # equal for images that belong together; -1 for none
        self.place = np.empty(0, np.int32)  # equal within a folder that could have been a class and is none; else -1

        self.label_names: list[str] = []
        self.origins: list[Origin] = []
        self.ignored: Counter[str] = Counter()
        self.notes: list[str] = []  # what a user should know of how the data was read
        self.class_order: list[str] | None = None
        self._label_numbers: dict[str, int] = {}
        self._group_numbers: dict[str, int] = {}
        self._rows: dict[str, int] = {}
        self._indexed = 0

    def __len__(self) -> int:
        return len(self.items)

    def append(self, items: Items) -> np.ndarray:
        """Adds unlabelled training images, and returns their rows."""
        self.items.extend(items.names, items.__getitem__)
        for column, start in _EMPTY_ROW.items():
            values = getattr(self, column)
            setattr(self, column, np.append(values, np.full(len(items), start, values.dtype)))
        return np.arange(len(self) - len(items), len(self))

    def keep(self, rows: np.ndarray) -> None:
        """Leaves only `rows`, in that order."""
        if not np.array_equal(rows, np.arange(len(self))):
            self.items = self.items.select(rows)
            for column in _EMPTY_ROW:
                setattr(self, column, getattr(self, column)[rows])
        self._rows, self._indexed = {}, 0

    def row_of(self, name: str) -> int | None:
        if self._indexed < len(self):  # the index is built on first use, as a plain folder never needs it
            for row in range(self._indexed, len(self)):
                self._rows.setdefault(normalize("NFC", self.items.names[row]), row)  # macOS decomposes accents
            self._indexed = len(self)
        return self._rows.get(normalize("NFC", name))

    def origin(self, name: str, rank: Rank) -> int:
        if (origin := Origin(name, rank)) not in self.origins:
            self.origins.append(origin)
        return self.origins.index(origin)

    def in_split(self, *splits: str) -> np.ndarray:
        return np.isin(self.split, [SPLITS.index(split) for split in splits])

    def labeled_by_table(self) -> np.ndarray:
        """Mask of the images whose label a table decided, and not a folder or the source itself."""
        return np.array([*(origin.rank for origin in self.origins), -1])[self.label_origin] > Rank.SOURCE

    def label_of(self, row: int | np.integer) -> str | None:
        return self.label_names[self.label[row]] if self.label[row] >= 0 else None

    def set_labels(
        self, rows: np.ndarray, labels: Sequence[str | None], origin: int, lines: Sequence[int] = ()
    ) -> None:
        """None removes a label. Two tables of one rank must agree."""
        numbers = np.fromiter(map(self._label_number, labels), np.int32, len(labels))
        ranks = np.array([*(one.rank for one in self.origins), -1])
        rank, earlier = ranks[origin], ranks[self.label_origin[rows]]
        if rank > Rank.SOURCE and len(clashes := np.flatnonzero((earlier == rank) & (self.label[rows] != numbers))):
            row, at = rows[clashes[0]], int(clashes[0])
            first = f"{self.origins[self.label_origin[row]].name}, line {self.label_line[row]}"
            second = f"{self.origins[origin].name}, line {lines[at]}"
            raise UserError(
                f"{self.items.names[row]} is '{self.label_of(row) or UNLABELED}' in {first}, and "
                f"'{labels[at] or UNLABELED}' in {second}. Correct one, or choose a file with --set data.labels=FILE."
            )
        wins = earlier <= rank
        self.label[rows[wins]], self.label_origin[rows[wins]] = numbers[wins], origin
        self.label_line[rows[wins]] = np.array(lines)[wins] if len(lines) else 0

    def set_split(self, rows: np.ndarray, split: str, origin: int) -> None:
        if split in HELD_OUT:
            decided = rows[(self.held_out_by[rows] < 0) | (self.split[rows] < SPLITS.index(split))]
            self.held_out_by[decided] = origin
        self.split[rows] = np.maximum(self.split[rows], SPLITS.index(split))

    def set_group(self, row: int, group: str) -> None:
        self.group[row] = self._group_numbers.setdefault(group, len(self._group_numbers))

    def group_names(self) -> list[str]:
        return list(self._group_numbers)

    def _label_number(self, label: str | None) -> int:
        if label is None:
            return -1
        if label not in self._label_numbers:
            self._label_numbers[label] = len(self.label_names)
            self.label_names.append(label)
        return self._label_numbers[label]


_EMPTY_ROW = {
    "label": -1,
    "label_origin": -1,
    "label_line": 0,
    "split": 0,
    "held_out_by": -1,
    "scored": True,
    "listed": False,
    "chosen": 0,
    "group": -1,
    "place": -1,
}


def with_own_groups(groups: np.ndarray) -> np.ndarray:
    """Group numbers from 0, where each image that has no group (-1) gets one of its own."""
    return np.unique(np.where(groups < 0, np.arange(len(groups)), len(groups) + groups), return_inverse=True)[1]
