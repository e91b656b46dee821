"""One HTML page that opens offline: no script, and every picture inside it."""

import base64
import io
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from maskmatch_cli.console import duration
from maskmatch_cli.inference.scores import score
from maskmatch_cli.outputs import Output
from maskmatch_cli.report import charts
from maskmatch_cli.report.history import History, histories
from maskmatch_cli.report.output import MARK
from maskmatch_cli.report.overview import overview
from maskmatch_cli.report.plots import Chart, comparison_charts, render
from maskmatch_cli.report.verdict import assessment_sentences, class_warnings, result_sentences, scored
from maskmatch_cli.runs.folder import RunFolder

_CONFUSIONS_LISTED = 10


def write_page(folders: Sequence[RunFolder], output: Output) -> None:
    logs = histories(folders)
    templates = Environment(
        loader=PackageLoader("maskmatch_cli.report", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("page.html").render(
        mark=MARK,
        runs=[_run(folder, history) for folder, history in zip(folders, logs, strict=True)],
        charts=_drawn(comparison_charts(logs)) if any(log.records and log.records[-1]["step"] for log in logs) else {},
    )
    output.write(page.encode(errors="backslashreplace"))


def _run(folder: RunFolder, history: History) -> dict[str, Any]:
    run, recipe, arrays = overview(folder, False), folder.read_recipe(), folder.read_diagnostics()
    predicted, accepted = history.late("class_predicted"), history.late("class_accepted")
    numbered = [f"class {c + 1}" for c in range(0 if predicted is None else len(predicted))]
    classes = arrays["classes"].tolist() if "classes" in arrays else numbered
    named = [*classes, *arrays.get("untrained_classes", np.array([])).tolist()]
    panels: dict[str, Chart] = {"Losses": partial(charts.losses, run=history)} if run["step"] else {}
    if np.any(history.late("class_threshold")):
        panels["Thresholds"] = partial(charts.thresholds, run=history, classes=classes)
    if predicted is not None and accepted is not None:
        panels["Utilization by class"] = partial(
            charts.class_utilization, predicted=predicted, accepted=accepted, classes=classes
        )
    confusions, scores = [], None
    if held_out := scored(arrays):
        scores = score(*held_out, named, arrays.get("test_rejected", arrays.get("val_rejected")))
        counts = np.array(scores["confusion"])
        panels["Confusion"] = partial(charts.confusion, counts=counts, classes=named)
        panels["Calibration"] = partial(charts.reliability, probabilities=held_out[0], labels=held_out[1])
        wrong = counts * (1 - np.eye(len(named), dtype=int))
        worst = zip(
            *np.unravel_index(np.argsort(-wrong, None, "stable")[:_CONFUSIONS_LISTED], wrong.shape), strict=True
        )
        confusions = [(named[a], named[p], wrong[a, p], counts[a].sum()) for a, p in worst if wrong[a, p]]
    if len(arrays.get("sample_embeddings", ())) > 4:
        predicted_classes, given = arrays["sample_probabilities"].argmax(1), arrays["sample_labels"]
        panels["Embedding map"] = lambda axes: charts.embedding_map(
            axes, arrays["sample_embeddings"], predicted_classes, given, classes
        )
    steps = f"{recipe.train.steps:,} {run['method']} steps" + (" after a warm start" if recipe.warm_started else "")
    training = "A head fitted to the frozen" if recipe.frozen else f"{steps} on"
    return run | {
        "name": history.name,
        "about": f"{training} {recipe.model.name} at {recipe.model.image_size} px, {duration(run['seconds'])}",
        "assessment": assessment_sentences(run, pictures_in="They are shown below."),
        "sentences": result_sentences(run, arrays),
        "warnings": class_warnings(history, arrays, classes, recipe.train.unlabeled_batch) if classes else None,
        "charts": _drawn(panels),
        "classes": classes,
        "confusions": confusions,
        "scores": scores,
        "thumbnails": _thumbnails(arrays, named),
        "pictures": {
            key[8:]: [_jpeg(tile) for tile in tiles] for key, tiles in arrays.items() if key.startswith("picture_")
        },
    }


def _thumbnails(arrays: dict[str, np.ndarray], classes: list[str]) -> dict[Any, list[dict[str, Any]]]:
    """By kind, and for a class's examples by kind and class."""
    groups: dict[Any, list[dict[str, Any]]] = {}
    columns = (
        arrays.get(f"gallery_{key}", ()) for key in ("kinds", "pixels", "paths", "predicted", "labels", "confidence")
    )
    for kind, pixels, path, guess, label, confidence in zip(*columns, strict=True):
        entry = {"uri": _jpeg(pixels), "path": str(path), "guess": classes[guess], "confidence": f"{confidence:.0%}"}
        entry["label"] = classes[label] if label >= 0 else None
        groups.setdefault((str(kind), classes[guess]) if kind.endswith("surest") else str(kind), []).append(entry)
    return groups


def _drawn(panels: dict[str, Chart]) -> dict[str, str]:
    return {name: _uri("svg+xml", render([draw], "svg")) for name, draw in panels.items()}


def _jpeg(pixels: np.ndarray) -> str:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return _uri("jpeg", file.getvalue())


def _uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
