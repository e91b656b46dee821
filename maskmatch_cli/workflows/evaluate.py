"""A trained model's scores on held-out images, or a comparison of two."""

from pathlib import Path
from typing import Any

import numpy as np

from maskmatch_cli.inference.model import Model
from maskmatch_cli.inference.scores import compare
from maskmatch_cli.outputs import Output
from maskmatch_cli.pipeline.held_out import Scored, answer_held_out
from maskmatch_cli.report.sheet import draw_sheet, sheet_output

_SHEET_COLUMNS, _SHEET_IMAGES = 8, 200


def evaluate(model: Model, data: str | Path | None = None, sheet: Path | None = None) -> dict[str, Any]:
    """On the run's own held-out images, or on `data`, whose classes are matched by name."""
    output = sheet_output(sheet) if sheet else None
    (scored,), about = answer_held_out([model], data)
    entries = {at: scored.entry(at) for at in scored.worst()}
    captions = {at: f"{e['label']} > {e['predicted']} {e['confidence']:.0%}" for at, e in entries.items()}
    return scored.scores() | about | _draw(scored, captions, output)


def evaluate_pair(
    first: Model, second: Model, data: str | Path | None = None, sheet: Path | None = None
) -> dict[str, Any]:
    """Both on the same images: the first's held-out ones or `data`, without any that either was trained on."""
    output = sheet_output(sheet) if sheet else None
    (a, b), about = answer_held_out([first, second], data)
    changed: dict[str, Any] = {}
    captions = {}
    for kind, mask in (("broken", a.right & ~b.right), ("mended", b.right & ~a.right)):
        changed[kind] = []
        for at in np.flatnonzero(mask).tolist():
            old, new = a.entry(at), b.entry(at)
            changed[kind].append(
                {"path": old["path"], "label": old["label"], "a": old["predicted"], "b": new["predicted"]}
            )
            captions[at] = f"{kind}: {old['predicted']} > {new['predicted']}"
    result = {"a": a.scores(), "b": b.scores(), "count": len(a.paths), **compare(a.right, b.right), **changed}
    return result | about | _draw(a, dict(list(captions.items())[:_SHEET_IMAGES]), output)


def _draw(scored: Scored, captions: dict[int, str], output: Output | None) -> dict[str, str | None]:
    if not (output and captions):
        return {"sheet": None}
    tiles = np.stack([scored.pixels(at) for at in captions])
    draw_sheet(tiles, list(captions.values()), min(_SHEET_COLUMNS, len(tiles)), output)
    return {"sheet": str(output.path)}
