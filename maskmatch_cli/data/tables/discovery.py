"""Which files are labels. One that looks like labels is read or refused, and never passed over in silence."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass

from maskmatch_cli.data.decode import IMAGE_SUFFIXES
from maskmatch_cli.data.items import Item, Unreadable
from maskmatch_cli.data.sources.tree import is_image, kind_of
from maskmatch_cli.data.splits import HELD_OUT, TEST, TRAIN, exact_split, split_named, splits_named, words_of
from maskmatch_cli.data.tables.cells import NotATable
from maskmatch_cli.data.tables.columns import Layout, header_key
from maskmatch_cli.data.tables.matching import Matcher
from maskmatch_cli.data.tables.rows import Row, find_tables, read_rows
from maskmatch_cli.errors import UserError
from maskmatch_cli.recipe.schema import Columns

_LABEL_WORDS = {"label", "labels", "annotation", "annotations", "annos", "truth", "groundtruth", "gt", "solution"}
_FILLER_WORDS = {"set", "data", "list", "images", "image", "files", "split", "splits", "ids", "final", "v", "public"}
_CLASS_LIST_WORDS = {"classes", "classnames", "names", "map", "mapping", "categories", "synset", "synsets", "labelmap"}
_IMAGE_NAME = re.compile("|".join(map(re.escape, IMAGE_SUFFIXES)).encode(), re.IGNORECASE)
_OUR_CONFIDENCE = re.compile(r"[01][.,]\d{4}")


@dataclass
class LabelTable:
    name: str  # for messages
    columns: str  # those that were read, in words
    base: str  # the folder that its paths start from, relative to the source
    rows: list[Row]
    split: str  # of all its rows, unless a row's own holds it out
    layout: Layout
    delimiter: str

    @property
    def has_labels(self) -> bool:
        """Whether it has a column for them, even a blank one."""
        return self.layout.has_labels


@dataclass
class Skipped:
    """A file that gives no labels."""

    kind: str  # how it is counted
    reason: str = ""  # worth telling, if the file names images
    refusal: str = ""  # for a file that may hold labels, in case the data has no others


def read_document(
    item: Item, shown: str, matcher: Matcher, columns: Columns | None, named: bool = False
) -> list[LabelTable] | Skipped:
    """`item.name` is relative to the source. A file that the user has `named` is read or refused."""
    base, file = posixpath.split(item.name)
    stem, suffix = posixpath.splitext(file)
    words, split = set(words_of(stem)), split_of_document(item.name)
    if not named and {"sample", "submission"} <= words:
        return Skipped("sample submissions")
    lists_classes = bool(words & _CLASS_LIST_WORDS) and not named
    only_split = bool(words) and all(word in _FILLER_WORDS or exact_split(word) for word in words) and _has_split(words)
    expected = named or (not lists_classes and (only_split or bool(words & _LABEL_WORDS)))

    def names_image(cell: str) -> bool:
        # A list of classes has numbers that may happen to be the names of images.
        return (is_image(cell) or not lists_classes) and matcher.names_image(cell, base)

    data = b""
    try:
        found = find_tables(data := bytes(item.read()), shown, columns, names_image)
    except (NotATable, Unreadable, OSError) as error:
        message = str(error) if isinstance(error, NotATable) else f"{shown} cannot be read: {error}. Replace it."
        mentions_images = bool(_IMAGE_NAME.search(data[:100_000]))
        if expected or suffix.lower() in (".csv", ".tsv") or (mentions_images and "metadata" in words):
            raise NotATable(message) from None
        return Skipped(kind_of(file), message, message) if mentions_images else Skipped(kind_of(file))
    if not expected:
        found = [(grid, layout) for grid, layout in found if _names_images(layout, names_image, suffix, split)]
    if not found:
        if expected and (named or only_split or suffix.lower() not in (".txt", ".json")):
            raise NotATable(
                f"{shown} is named like labels, but has no header row with a column of paths, and no row that names "
                "an image. Its first line should be path,label, or set data.columns. If it has no labels, move it."
            )
        return Skipped(kind_of(file))
    if not named and _is_predictions(found[0][1], words, expected):
        if only_split and split in HELD_OUT:
            raise UserError(
                f"{shown} is named like held-out labels and written like predictions. If it holds labels, add "
                "--set data.test=FILE. If it holds predictions, put that word in its name."
            )
        return Skipped("files of predictions", f"{shown} holds predictions, which are not read as labels.")

    tables = []
    for grid, layout in found:
        name = f"{shown} (sheet {grid.sheet})" if len(found) > 1 else shown
        own_split = next((one for one in (split, split_named(grid.sheet)) if one and one in HELD_OUT), TRAIN)
        if wanted := _missing_column(layout, columns if named else None):
            raise NotATable(f"data.columns: {name} has no column '{wanted}', only: {', '.join(layout.header)}.")
        spare = layout.spare_columns() if not layout.has_labels else []
        if len(spare) == 1 and expected and "metadata" not in words:
            layout.label = spare[0]
        elif spare:
            refusal = (
                f"{name} names images, but no column is clearly their label. It has: {', '.join(layout.header)}. "
                "Name one with --set data.columns.label=COLUMN."
            )
            if expected and own_split not in HELD_OUT:
                raise NotATable(refusal)
            if own_split not in HELD_OUT and layout.split is None and "group" not in layout.keys:
                return Skipped(
                    "tables without a label column", f"{name} has no label column, and is not read.", refusal
                )
        if layout.split is None and len(found) == 1 and {TRAIN, TEST} <= set(map(exact_split, words)):
            raise UserError(f"{name} is named after two splits and has no split column. Add one, or rename the file.")
        tables.append(
            LabelTable(name, layout.describe(), base, read_rows(layout, name), own_split, layout, grid.delimiter)
        )
    return tables


def split_of_document(name: str) -> str:
    """By its own name, or else by the nearest folder that names a split."""
    *folders, file = name.split("/")
    stem = posixpath.splitext(file)[0]
    if splits_named(stem) > {TRAIN}:  # as in train_val.csv, whose rows must say
        return TRAIN
    inside = [] if ".." in folders or name.startswith("/") else folders
    named = filter(None, map(split_named, [stem, *reversed(inside)]))
    return split if (split := next(named, TRAIN)) in HELD_OUT else TRAIN


def _has_split(words: set[str]) -> bool:
    return bool(words & {"split", "splits"}) or any(map(exact_split, words))


def _missing_column(layout: Layout, columns: Columns | None) -> str | None:
    wanted = filter(None, (columns.path, columns.label)) if columns else ()
    return next((name for name in wanted if header_key(name) not in layout.keys), None)


def _names_images(layout: Layout, names_image: Callable[[str], bool], suffix: str, split: str) -> bool:
    """Whether a file that is not named like labels is a table of the source's images."""
    paths = layout.column(layout.path)
    if not layout.header:  # prose may mention an image, and a log may count from 0 as the images do
        says_something = split in HELD_OUT or (layout.has_labels and len(paths) > 1)
        return says_something and all(is_image(path) and names_image(path) for path in paths[:50])
    if suffix.lower() == ".csv" and layout.label is not None and any(map(is_image, paths)):
        return True  # even if its paths are wrong, which is then told
    return any(map(names_image, paths[:50]))


def _is_predictions(layout: Layout, words: set[str], expected: bool) -> bool:
    """Whether `maskmatch predict` wrote it. A column called confidence is not enough."""
    if layout.header[:3] != ["path", "label", "confidence"]:
        return False
    if "top" in layout.header or any(word.startswith("pred") for word in words):
        return True
    ours = [bool(_OUR_CONFIDENCE.fullmatch(cell)) for cell in layout.column(2) if cell]
    return any(ours) and (all(ours) or not expected)  # a spreadsheet drops some of the zeros
