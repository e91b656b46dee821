"""CSV files of `path,label`, as spreadsheets save them."""

import csv
import io
import re
from typing import NamedTuple

from maskmatch_cli.data.items import SPLIT_NAMES, UNLABELED_NAMES
from maskmatch_cli.errors import UserError

_DELIMITERS = ",;\t"
_PATH_HEADERS = ("path", "file", "filename", "file_name", "filepath", "image")
_LABEL_HEADERS = ("label", "class")
_ROWS_ABOVE_HEADER = 20
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


class Row(NamedTuple):
    line: int
    path: str
    label: str | None
    split: str | None = None  # "val" or "test", where a `split` column holds the image out


class LabelTable(NamedTuple):
    rows: list[Row]
    header: list[str]  # in lower case
    delimiter: str
    path_column: int


class NoHeader(UserError):
    """The file is not a labels table at all."""


def read_table(data: bytes, name: str) -> LabelTable:
    try:
        text = data.decode("utf-8-sig")
        for delimiter in _DELIMITERS:
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            for _, cells in zip(range(_ROWS_ABOVE_HEADER), reader, strict=False):
                header = [cell.strip().lower() for cell in cells]
                paths = [header.index(word) for word in _PATH_HEADERS if word in header]
                labels = [header.index(word) for word in _LABEL_HEADERS if word in header]
                if paths and labels:
                    for column in (header[labels[0]], "split"):
                        if header.count(column) > 1:
                            raise UserError(f"{name} has two {column} columns. Remove one.")
                    numbered = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
                    rows = [_row(name, *row, header, paths[0], labels[0]) for row in numbered if any(row[1])]
                    return LabelTable([row for row in rows if row], header, delimiter, paths[0])
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise UserError(f"{name} is not valid CSV ({error}). Save it as 'CSV UTF-8'.") from None
    raise NoHeader(f"{name} has no header row. Its first line should be: path,label")


def _row(name: str, line: int, cells: list[str], header: list[str], path_at: int, label_at: int) -> Row | None:
    if [cell.lower() for cell in cells] == header:  # two tables pasted together
        return None
    if any(cells[len(header) :]):
        raise UserError(f"{name}, line {line}: more cells than the header has. Quote text that holds the separator.")
    cells = cells + [""] * (len(header) - len(cells))
    path, label, split = cells[path_at], cells[label_at], cells[header.index("split")] if "split" in header else ""
    if not path:
        raise UserError(f"{name}, line {line}: a row without a path. Fill it in or remove the row.")
    if "\n" in label or "\r" in label:
        raise UserError(f"{name}, line {line}: a label that spans lines. Look for an unclosed quote above.")
    label = " ".join(label.replace("\0", "").split())  # no-break and doubled spaces look like one space
    if label.startswith("'") and _FORMULA.match(label[1:]):  # undoes `label_cell`
        label = label[1:]
    if split.lower() in UNLABELED_NAMES:
        label = split = ""
    if (part := SPLIT_NAMES.get(split.lower() or "train")) is None:
        raise UserError(
            f"{name}, line {line}: '{split}' is no split. Write train, val, test or unlabeled, or rename that column."
        )
    return Row(line, path.replace("\\", "/"), label or None, None if part == "train" else part)


def with_blank_rows(data: bytes, name: str, paths: list[str]) -> bytes:
    """A table's own bytes, then a row for each path in its columns and dialect."""
    data = data or b"path,label\n"
    table, ending = read_table(data, name), "\r\n" if b"\r\n" in data else "\n"
    added = io.StringIO()
    added.write("" if data.endswith((b"\n", b"\r")) else ending)
    csv.writer(added, delimiter=table.delimiter, lineterminator=ending).writerows(
        [path_cell(path) if column == table.path_column else "" for column in range(len(table.header))]
        for path in paths
    )
    return data + added.getvalue().encode(errors="backslashreplace")


def label_cell(text: str) -> str:
    """`text` in a form that no spreadsheet takes for a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def path_cell(path: str) -> str:
    """The same for a path, which stays a path to the same file."""
    return f"./{path}" if _FORMULA.match(path) else path
