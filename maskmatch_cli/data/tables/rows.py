"""A labels file as rows of path, label and split."""

import re
from collections.abc import Callable
from typing import NamedTuple

from maskmatch_cli.data.splits import TRAIN, UNLABELED, exact_split
from maskmatch_cli.data.tables.cells import SEVERAL, Grid, read_grids
from maskmatch_cli.data.tables.columns import Layout, find_layout, is_yes, row_split
from maskmatch_cli.data.tables.escaping import unescaped_label
from maskmatch_cli.errors import UserError
from maskmatch_cli.recipe.schema import Columns

_SEVERAL_CHOICES = re.compile(r"""\{\s*["']choices["']|\[\s*["'].*["']\s*,""")  # a list, written into one cell


class Row(NamedTuple):
    line: int
    path: str
    label: str | None
    split: str = TRAIN
    group: str = ""
    chosen: str = ""


def find_tables(
    data: bytes, name: str, columns: Columns | None, is_image: Callable[[str], bool]
) -> list[tuple[Grid, Layout]]:
    """The sheets of a workbook that name images, or the one best way to read any other file."""
    found = []
    for grid in read_grids(data, name):
        if layout := find_layout(grid, name, columns, is_image):
            if not grid.sheet and layout.has_labels and layout.header:
                return [(grid, layout)]
            found.append((grid, layout))
    return found if found and found[0][0].sheet else sorted(found, key=lambda one: not one[1].has_labels)[:1]


def read_rows(layout: Layout, name: str) -> list[Row]:
    keys, rows = layout.keys, []
    group, chosen = (keys.index(key) if key in keys else None for key in ("group", "chosen"))
    for line, cells in layout.body:
        where = f"{name}, line {line}"
        if layout.header and cells[layout.path :][:1] == [layout.header[layout.path]]:  # two tables pasted together
            continue
        if layout.header and any(cells[len(keys) :]):
            raise UserError(f"{where}: more cells than the header has. Quote text that holds the separator.")
        path, label, split = (_cell(cells, at) for at in (layout.path, layout.label, layout.split))
        if not path:
            raise UserError(f"{where}: a row without a path. Fill it in or remove the row.")
        if layout.one_hot:
            label = SEVERAL.join(layout.header[at] for at in layout.one_hot if is_yes(_cell(cells, at)))
            label = "" if exact_split(label) == UNLABELED else label
        split = row_split(keys[layout.split] if keys and layout.split is not None else "", split, where)
        label = "" if split == UNLABELED else clean_label(label, where)
        extras = _cell(cells, group), _cell(cells, chosen).lower()
        rows.append(Row(line, path.replace("\\", "/"), label or None, split, *extras))
    return rows


def _cell(cells: list[str], at: int | None) -> str:
    return cells[at] if at is not None and at < len(cells) else ""


def clean_label(label: str, where: str) -> str:
    if "\n" in label or "\r" in label:
        raise UserError(f"{where}: a label that spans lines. Look for an unclosed quote above.")
    if SEVERAL in label or _SEVERAL_CHOICES.match(label):
        raise UserError(
            f"{where}: several labels for one image ({label.replace(SEVERAL, ', ')}). Give each image one, or name "
            "one column with --set data.columns.label=COLUMN."
        )
    return unescaped_label(" ".join(label.replace("\0", "").split()))  # no-break and doubled spaces look like one
