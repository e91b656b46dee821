"""What the page's screens show, as plain values. Call these inside `Workbench.current`."""

from typing import Any

import numpy as np

from maskmatch_cli.console import printable
from maskmatch_cli.data.image_table import CHOSEN, RANDOM
from maskmatch_cli.data.splits import IGNORE, TEST, TRAIN, UNKNOWN, VAL
from maskmatch_cli.inference.scores import wilson_interval
from maskmatch_cli.labeling.edits import refuse_unlisted
from maskmatch_cli.labeling.requests import Browse
from maskmatch_cli.labeling.workbench import Workbench

_FEWEST_MEASURED = 20
_MOST_REVIEWED, _NEIGHBOURS, _MEASURE_AHEAD = 50, 6, 3


def overview(bench: Workbench) -> dict[str, Any]:
    """All that is always in view, and the next images of Label and Measure."""
    ledger, suggestions, masks = bench.ledger, bench.suggestions, _masks(bench)
    labels, tests = (
        np.bincount(ledger.label[masks[key] & (ledger.label >= 0)], minlength=len(ledger.names))
        for key in ("labeled", "test")
    )
    counts = {name: (int(labels[at]), int(tests[at])) for at, name in enumerate(ledger.names)}
    measured = masks["test"] & (ledger.label >= 0) & (ledger.chosen == CHOSEN.index(RANDOM))
    to_measure = ~(measured | ledger.skipped | ledger.set_aside() | ledger.in_split(VAL))
    return {
        "revision": ledger.revision,
        "version": bench.version,
        "learning": bench.learnt != ledger.revision,
        "classes": [
            dict(zip(("name", "labels", "tests"), (name, *counts.get(name, (0, 0))), strict=True))
            for name in ledger.classes
        ],
        "counts": {key: int(mask.sum()) for key, mask in masks.items()}
        | {"review": len(_to_review(bench)), "measured": int(measured.sum())},
        "estimate": suggestions.estimate,
        "measured": _measured_error(bench, np.flatnonzero(measured)),
        "history": ledger.notes.history,
        "queue": cards(bench, bench.queue()),
        # Numbers only: a name or a suggestion would sway the answer.
        "measure": bench.random_order[to_measure[bench.random_order]][:_MEASURE_AHEAD].tolist(),
        "has_names": bench.collection.names is not None,
        "trainable": len({*ledger.named, *(name for name, (count, _) in counts.items() if count)}) > 1,
        "restored": ledger.restored,
        "notes": [printable(note) for note in bench.collection.notes],
    }


def cards(bench: Workbench, images: list[int]) -> list[dict[str, Any]]:
    refuse_unlisted(bench.ledger, images)
    suggestions, result = bench.suggestions, []
    for image in images:
        at, entry = bench.collection.position[image], bench.ledger.entry(image)
        ranked = zip(suggestions.top[at].tolist(), suggestions.confidence[at].tolist(), strict=True)
        suggested = [] if entry.split else [(suggestions.classes[c], round(share, 3)) for c, share in ranked]
        name = printable(bench.ledger.table.items.names[image])
        result.append(
            {"image": image, "name": name, "label": entry.label, "split": entry.split, "suggested": suggested}
        )
    return result


def fit_to_words(bench: Workbench, request: Browse) -> np.ndarray | None:
    """For a search in the pictures, how well each fits. The first takes seconds, so call it outside `current`."""
    names = bench.collection.names
    if not (names and request.search_in == "pictures" and request.search.strip()):
        return None
    return names.similarity([request.search])[:, 0].numpy()


def browse(bench: Workbench, request: Browse, fit: np.ndarray | None = None) -> dict[str, Any]:
    """Images in order, and the class that each stands under: its label, or else its suggestion."""
    ledger, suggestions = bench.ledger, bench.suggestions
    images = np.flatnonzero(_masks(bench)[request.show])
    if fit is None and (words := request.search.casefold().split()):
        names = (ledger.table.items.names[image].casefold() for image in images.tolist())
        images = images[np.fromiter((all(word in name for word in words) for name in names), bool)]
    classes, positions = ledger.classes, bench.collection.position[images]
    place = {name: at for at, name in enumerate(classes)}
    under = np.array([*(place.get(name, -1) for name in ledger.names), -1])[ledger.label[images]]
    confidence = np.zeros(len(images))
    if suggestions.classes:
        suggested = np.array([place.get(name, -1) for name in suggestions.classes])[suggestions.top[positions]]
        under = np.where((under < 0) & ledger.in_split(TRAIN)[images], suggested[:, 0], under)
        confidence = (suggestions.confidence[positions] * (suggested == under[:, None])).sum(1)
    if fit is None and request.like is not None:
        fit = _similarity(bench, request.like)
    if fit is not None:
        order = np.argsort(-fit[positions], kind="stable")
    else:
        order = np.lexsort((confidence if request.order == "unsure" else -confidence, under))
    if request.name:
        order = order[under[order] == place.get(request.name, -2)]
    return {"images": images[order].tolist(), "under": under[order].tolist(), "classes": classes}


def review(bench: Workbench) -> list[dict[str, Any]]:
    return cards(bench, _to_review(bench)[:_MOST_REVIEWED])


def neighbours(bench: Workbench, image: int) -> list[dict[str, Any]]:
    """The labelled images that are most like it."""
    position = bench.collection.position
    similarity = _similarity(bench, image)
    labeled = np.flatnonzero(bench.ledger.labeled() & (position != position[image]))
    return cards(bench, labeled[np.argsort(-similarity[position[labeled]])[:_NEIGHBOURS]].tolist())


def _masks(bench: Workbench) -> dict[str, np.ndarray]:
    ledger, unlabeled = bench.ledger, bench.ledger.in_split(TRAIN) & (bench.ledger.label < 0)
    return {
        "all": ledger.shown,
        "missed": unlabeled & np.isin(bench.collection.position, bench.suggestions.missed[:1]),
        "labeled": ledger.labeled(),
        "unlabeled": unlabeled,
        "skipped": ledger.skipped & (ledger.label < 0),
    } | {split: ledger.in_split(split) for split in (TEST, IGNORE, UNKNOWN)}


def _similarity(bench: Workbench, image: int) -> np.ndarray:
    refuse_unlisted(bench.ledger, [image])
    vectors = bench.learner.picker.vectors
    return (vectors @ vectors[bench.collection.position[image]]).numpy()


def _to_review(bench: Workbench) -> list[int]:
    """The suspect labels that have been neither changed nor confirmed since."""
    ledger, suggestions = bench.ledger, bench.suggestions
    is_open = ledger.labeled() & ~ledger.kept
    return [image for image, label in suggestions.suspects if is_open[image] and ledger.entry(image).label == label]


def _measured_error(bench: Workbench, images: np.ndarray) -> tuple[float, float, float] | None:
    """Of the suggestions on the random sample, with its interval, in percent."""
    ledger, suggestions = bench.ledger, bench.suggestions
    if len(images) < _FEWEST_MEASURED or not suggestions.classes:
        return None
    numbers = np.array([ledger.names.index(name) if name in ledger.names else -1 for name in suggestions.classes])
    error = float((numbers[suggestions.top[bench.collection.position[images], 0]] != ledger.label[images]).mean())
    groups = ledger.table.group[images]
    low, high = wilson_interval(error, int((groups < 0).sum()) + len(np.unique(groups[groups >= 0])))
    return 100 * error, 100 * low, 100 * high
