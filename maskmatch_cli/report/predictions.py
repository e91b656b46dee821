"""Predictions as CSV or JSON, written as they come."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from maskmatch_cli.console import printable
from maskmatch_cli.data.tables.escaping import label_cell, path_cell
from maskmatch_cli.errors import UserError
from maskmatch_cli.outputs import Output

_COLUMNS = ["path", "label", "confidence"]
_STATUS = "status"
_CONFIDENCE = re.compile(r"([01]\.\d{4})?")
_JSON_LINE = re.compile(r'\{"path": .*, "error": (null|".*")(, "status": "\w+")?\},?\n')


def predictions_output(path: Path, labels: Iterable[str | None]) -> Output:
    """`labels` are the paths that the run took its labels from. Those may be corrected predictions."""
    if path.exists() and any(name and Path(name).resolve() == path.resolve() for name in labels):
        raise UserError(f"{path} exists and may hold labels. Name a new file.")
    return Output(path, "a file of predictions as they were written, and may hold labels", _holds_only_predictions)


def _holds_only_predictions(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        first = file.readline(10_000)
        if first == "[\n":
            return all(line == "]\n" or _JSON_LINE.fullmatch(line) for line in file)
        header = first.removesuffix("\n").split(",")
        scores = [column for column in header if column != _STATUS]  # releases up to 0.4.0 wrote no status
        if scores != _header(len(scores) // 2) or header[len(scores) :] not in ([], [_STATUS]):
            return False
        try:
            return all(
                len(row) == len(header) and all(map(_CONFIDENCE.fullmatch, row[2 : len(scores) : 2]))
                for row in csv.reader(file)
            )
        except csv.Error:
            return False


def _header(top_k: int) -> list[str]:
    return _COLUMNS + [f"{column}_{k}" for k in range(2, top_k + 1) for column in _COLUMNS[1:]]


def write_csv(predictions: Iterable[Any], top_k: int, file: TextIO) -> None:
    """An unknown image has a blank label, and an unreadable one a blank confidence too."""
    writer = csv.writer(file, lineterminator="\n")
    shown = printable if file.isatty() else str
    writer.writerow([*_header(top_k), _STATUS])
    for prediction in predictions:
        cells = [cell for label, share in prediction.top for cell in (label_cell(label), f"{share:.4f}")]
        if prediction.label is None:
            cells = ["", *cells[1:]] if cells else [""] * 2 * top_k
        writer.writerow(map(shown, [path_cell(prediction.path), *cells, prediction.status]))


def write_json(predictions: Iterable[Any], file: TextIO) -> None:
    file.write("[")
    for index, prediction in enumerate(predictions):
        top = [{"label": label, "confidence": share} for label, share in prediction.top]
        entry = {key: value for key, value in vars(prediction).items() if key != "probabilities"} | {"top": top}
        file.write(("," if index else "") + "\n" + json.dumps(entry))
    file.write("\n]\n")
