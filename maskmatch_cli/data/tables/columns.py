"""Which columns of a table hold the paths, the labels and the splits."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from maskmatch_cli.data.decode import IMAGE_SUFFIXES
from maskmatch_cli.data.splits import HELD_OUT, TEST, TRAIN, VAL, split_of_cell
from maskmatch_cli.data.tables.cells import Grid
from maskmatch_cli.errors import UserError
from maskmatch_cli.recipe.schema import Columns

# Headers are compared without case, spaces and punctuation. Earlier ones come first.
_PATH_HEADERS = ("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "imagefile", "img")
_ID_HEADERS = ("imageid", "id", "name", "fname", "imgid", "imgname", "imgpath", "url", "imageurl", "picture", "photo")
_LABEL_HEADERS = ("label", "class")
_OTHER_LABEL_HEADERS = (
    "labels", "classname", "labelname", "category", "target", "choice", "groundtruth", "groundtruthlabel", "diagnosis",
    "dx", "species", "breed", "classid", "labelid", "categoryid", "y", "tag", "tags",
)  # fmt: skip
SPLIT_HEADERS = ("split", "subset", "set", "partition")
_FLAGS = {"isvalid": VAL, "isval": VAL, "isvalidation": VAL, "istest": TEST, "test": TEST, "holdout": TEST}
_TRAINING_FLAGS = ("istrain", "istraining", "istrainingimage")
FLAG_HEADERS = (*_FLAGS, *_TRAINING_FLAGS)
_NEVER_LABELS = (*SPLIT_HEADERS, *FLAG_HEADERS, "group", "chosen", "confidence", "")
_YES, _NO = ("1", "1.0", "1,0", "true", "yes", "x"), ("0", "0.0", "0,0", "false", "no", "")
_ROWS_ABOVE_HEADER, _ROWS_SAMPLED = 20, 20


@dataclass
class Layout:
    header: list[str]  # as written; empty if there is none
    body: list[tuple[int, list[str]]]
    path: int
    label: int | None = None
    one_hot: list[int] = field(default_factory=list)
    split: int | None = None

    @property
    def keys(self) -> list[str]:
        return [header_key(cell) for cell in self.header]

    @property
    def has_labels(self) -> bool:
        return self.label is not None or bool(self.one_hot)

    def column(self, at: int) -> list[str]:
        return [cells[at] if at < len(cells) else "" for _, cells in self.body]

    def spare_columns(self) -> list[int]:
        """Those that could hold labels."""
        unused = (at for at, key in enumerate(self.keys) if key not in (*_NEVER_LABELS, *_PATH_HEADERS, *_ID_HEADERS))
        return [at for at in unused if at not in (self.path, self.split)]

    def describe(self) -> str:
        if not self.header:
            return "without a header"
        used = [self.header[at] for at in (self.path, self.label, self.split) if at is not None]
        return f"columns {', '.join(used)}" + (f" and {len(self.one_hot)} one-hot" if self.one_hot else "")


def header_key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def is_yes(cell: str) -> bool:
    return cell.lower() in _YES


def find_layout(grid: Grid, name: str, wanted: Columns | None, is_image: Callable[[str], bool]) -> Layout | None:
    """None if no column names images. `is_image` says whether a cell names one of the source's."""
    wanted, layouts = wanted or Columns(), []
    known = (header_key(wanted.path or ""), *_PATH_HEADERS, *_ID_HEADERS)
    for at, (_, cells) in enumerate(grid.rows[:_ROWS_ABOVE_HEADER]):
        keys, body = [header_key(cell) for cell in cells], grid.rows[at + 1 :]
        if any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells):
            break
        if paths := [keys.index(key) for key in known if key and key in keys]:
            if keys[paths[0]] not in (known[0], *_PATH_HEADERS):  # an id, where another column may name the file
                paths = [*_columns_with_files(body, is_image), *paths]
            naming = (path for path in paths if any(is_image(row[path]) for row in _sample(body, path)))
            path = paths[0] if keys[paths[0]] == known[0] else next(naming, paths[0])
            layouts.append(_with_labels(Layout(cells, body, path), name, wanted))
    # A title above the header may also be a word such as "Images".
    if layout := max(layouts, key=lambda layout: (layout.has_labels, len(layout.header)), default=None):
        return layout
    for at, row in enumerate(grid.rows[:_ROWS_ABOVE_HEADER]):
        if paths := _columns_with_files([row], is_image) or ([0] if is_image(row[1][0]) else []):
            above = grid.rows[at - 1][1] if at else []
            if sum(map(bool, above)) >= max(len(row[1]), 2) and not above[paths[0]].lower().endswith(IMAGE_SUFFIXES):
                return _with_labels(Layout(above, grid.rows[at:], paths[0]), name, wanted)
            body = [one for one in grid.rows[:at] if one[1][0].lower().endswith(IMAGE_SUFFIXES)] + grid.rows[at:]
            return _without_header(body, paths[0])
    return None


def _sample(body: list[tuple[int, list[str]]], column: int) -> list[list[str]]:
    return [cells for _, cells in body[:_ROWS_SAMPLED] if column < len(cells)]


def _columns_with_files(body: list[tuple[int, list[str]]], is_image: Callable[[str], bool]) -> list[int]:
    cells = ((at, cell) for _, row in body[:_ROWS_SAMPLED] for at, cell in enumerate(row))
    return sorted({at for at, cell in cells if cell.lower().endswith(IMAGE_SUFFIXES) and is_image(cell)})


def _without_header(body: list[tuple[int, list[str]]], path: int) -> Layout:
    """The label follows the path, or else stands before it, unless that column numbers the rows."""
    layout, width = Layout([], body, path), max(len(cells) for _, cells in body)
    others = [*range(path + 1, width), *(at for at in range(path) if len(set(layout.column(at))) < len(body))]
    if (split := split_column([""] * len(others), [layout.column(at) for at in others])) is not None:
        layout.split = others.pop(split)
    layout.label = others[0] if others else None
    return layout


def _with_labels(layout: Layout, name: str, wanted: Columns) -> Layout:
    keys = layout.keys
    chosen = [key for key in (header_key(wanted.label or ""), *_LABEL_HEADERS) if key and key in keys]
    for key in (*chosen[:1], "split"):
        if keys.count(key) > 1:
            raise UserError(f"{name} has two {key} columns. Remove one.")
    others = [at for at, key in enumerate(keys) if key in _OTHER_LABEL_HEADERS]
    if chosen:
        layout.label = keys.index(chosen[0])
    rest = [at for at in range(len(keys)) if at not in (layout.path, layout.label)]
    if (split := split_column([keys[at] for at in rest], [layout.column(at) for at in rest])) is not None:
        layout.split = rest[split]
    if not chosen:
        binary = [at for at in layout.spare_columns() if {c.lower() for c in layout.column(at)} <= {*_YES, *_NO}]
        if len(others) == 1 and not (others[0] in binary and len(binary) > 1):
            layout.label = others[0]
        elif len(binary) > 1 and any(is_yes(cell) for at in binary for cell in layout.column(at)):
            layout.one_hot = binary
    return layout


def split_column(keys: Sequence[str], columns: Sequence[Sequence[str]]) -> int | None:
    """By its header, or else because its values name splits and some hold images out."""
    if "split" in keys:
        return keys.index("split")
    for at, (key, cells) in enumerate(zip(keys, columns, strict=True)):
        values = set(cells) - {""}
        if key in FLAG_HEADERS and {value.lower() for value in values} <= {*_YES, *_NO}:
            return at
        if len(values) <= 10:
            splits = {split_of_cell(value) for value in values}
            # Beside train and test, any other value is refused later, and not a reason to pass the column over.
            if splits & set(HELD_OUT) and (key in SPLIT_HEADERS or TRAIN in splits or (key and None not in splits)):
                return at
    return None


def row_split(key: str, cell: str, where: str) -> str:
    """`key` is the split column's header."""
    if key in FLAG_HEADERS and cell.lower() in (*_YES, *_NO):
        if key in _FLAGS:
            return _FLAGS[key] if is_yes(cell) else TRAIN
        return TRAIN if is_yes(cell) or not cell else TEST
    if split := split_of_cell(cell):
        return split
    raise UserError(
        f"{where}: '{cell}' is no split. Write train, val, test, unlabeled, unknown or ignore, or rename that column."
    )
