"""Cells that no spreadsheet takes for a formula."""

import re

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NOT_IN_PATHS = re.compile("[\\\\\ud800-\udfff]")  # surrogates stand for bytes that are not UTF-8
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def label_cell(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescaped_label(cell: str) -> str:
    """Undoes `label_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def path_cell(path: str) -> str:
    """It stays a path to the same file."""
    return f"./{path}" if _FORMULA.match(path) or path[0].isspace() else path


def fits_a_cell(path: str) -> bool:
    """Whether it would be read back as it was written. A backslash is read as Windows' separator."""
    return not _NOT_IN_PATHS.search(path)
