"""Images that have been listed but not read, and what a reader found."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Unreadable(Exception):
    """One image cannot be used. The message says why."""


class Item(NamedTuple):
    name: str
    stamp: str  # changes whenever the content may have
    reader: Callable[[Any], bytes | np.ndarray]
    key: Any

    def read(self) -> bytes | np.ndarray:
        """The file's bytes, or pixels [H, W] or [H, W, C] where the source is an array."""
        return self.reader(self.key)


def held_item(name: str, content: bytes | np.ndarray | Unreadable) -> Item:
    """One whose content is in memory."""
    return Item(name, "", _held, content)


def _held(content: bytes | np.ndarray | Unreadable) -> bytes | np.ndarray:
    if isinstance(content, Unreadable):
        raise content
    return content


class Items:
    """A list of images that holds only their names, and makes each `Item` when it is asked for."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._starts: list[int] = []
        self._makers: list[Callable[[int], Item]] = []

    def extend(self, names: Iterable[str], make: Callable[[int], Item]) -> None:
        """`make(n)` gives the item of the nth of `names`."""
        self._starts.append(len(self.names))
        self._makers.append(make)
        self.names += names

    def select(self, rows: np.ndarray) -> "Items":
        chosen = Items()
        chosen.extend((self.names[row] for row in rows), lambda n: self[rows[n]])
        return chosen

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, row: int) -> Item:
        block = bisect_right(self._starts, row) - 1
        return Item(self.names[row], *self._makers[block](row - self._starts[block])[1:])

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))


@dataclass
class Source:
    """What a reader found, before anything is decided."""

    items: Items = field(default_factory=Items)
    # For each image, where the format itself holds them. Both are empty for files, whose folders may say instead.
    labels: list[str | None] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    groups: dict[int, str] = field(default_factory=dict)  # by row
    documents: list[Item] = field(default_factory=list)  # other files, which may hold labels
    ignored: Counter[str] = field(default_factory=Counter)  # by kind
    class_order: list[str] | None = None  # the source's own, where a seed's labelled draw depends on it

    def add(self, names: list[str], make: Callable[[int], Item], labels: Sequence[str | None], split: str) -> None:
        self.items.extend(names, make)
        self.labels += labels
        self.splits += [split] * len(names)

    def add_array(self, images: np.ndarray, labels: Sequence[str | None], split: str, prefix: str, stamp: str) -> None:
        digits = len(str(len(images)))
        names = [f"{prefix}/{row:0{digits}}" for row in range(len(images))]
        self.add(names, lambda row: Item("", f"{stamp}:{prefix}:{row}", images.__getitem__, row), labels, split)


def describe_ignored(ignored: Mapping[str, int]) -> str:
    return f"Ignored: {', '.join(f'{kind} ({count:,})' for kind, count in ignored.items())}."
