"""Predictions as CSV or JSON, written as they come."""

import csv
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from maskmatch_cli.console import printable
from maskmatch_cli.data.sources.table import label_cell, path_cell
from maskmatch_cli.errors import UserError

_COLUMNS = ["path", "label", "confidence"]


def refuse_to_replace(path: Path, labels: Iterable[str | None]) -> None:
    """Only an earlier file of predictions may be overwritten; anything else could be someone's labels.

    So could corrected predictions, which is why the paths that the run took its `labels` from are refused too.
    """
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file, such as predictions.csv.")
    if not path.exists():
        return
    with path.open("rb") as file:
        start = file.read(64)
    ours = not start or start.startswith((",".join(_COLUMNS).encode(), b'[\n{"path": '))
    if not ours or any(name and Path(name).resolve() == path.resolve() for name in labels):
        raise UserError(f"{path} exists and may hold labels. Name a new file.")


def write_csv(predictions: Iterable[Any], top_k: int, file: TextIO) -> None:
    """An unreadable file gets a row with a blank label and confidence."""
    writer = csv.writer(file, lineterminator="\n")
    shown = printable if file.isatty() else str
    writer.writerow(_COLUMNS + [f"{column}_{k}" for k in range(2, top_k + 1) for column in _COLUMNS[1:]])
    for prediction in predictions:
        cells = [cell for label, share in prediction.top for cell in (label_cell(label), f"{share:.4f}")]
        writer.writerow(map(shown, [path_cell(prediction.path), *(cells or [""] * 2 * top_k)]))


def write_json(predictions: Iterable[Any], file: TextIO) -> None:
    file.write("[")
    for index, prediction in enumerate(predictions):
        top = [{"label": label, "confidence": share} for label, share in prediction.top]
        file.write(("," if index else "") + "\n" + json.dumps(vars(prediction) | {"top": top}))
    file.write("\n]\n")
