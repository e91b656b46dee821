"""Which images a report shows."""

import math
from typing import Any, NamedTuple

import numpy as np

_EXAMPLES, _MOST_A_CLASS, _MOST_WRONG, _MOST_SUSPECTS = 300, 6, 24, 200
_MOST_A_GROUP = 10
_UNCERTAIN_FROM = 0.5


class Predicted(NamedTuple):
    rows: np.ndarray
    probabilities: np.ndarray  # [n, C]
    labels: np.ndarray  # -1 where there is none


def choose_gallery(
    sample: Predicted,
    scored: Predicted | None,
    uncertainty: np.ndarray,
    suspects: list[tuple[int, int, float]],
    labels: np.ndarray,
    groups: dict[str, np.ndarray],
) -> dict[str, Any]:
    """Parallel arrays, with an entry for each thumbnail.

    uncertainty: for each image of the sample. suspects: as in `Assessment`, but by row. labels: the given ones, by row.
    groups: rows of unlabelled images, by kind; an even spread of each is shown.
    The kinds "open" (uncertain) and "doubted" (a suspect label) keep the names under which earlier runs stored them.
    """
    entries: list[tuple[Any, ...]] = []

    def add(kind: str, part: Predicted, positions: np.ndarray) -> None:
        rows, probabilities, labels = (values[positions] for values in part)
        entries.extend(
            zip(rows, [kind] * len(rows), probabilities.argmax(1), probabilities.max(1), labels, strict=True)
        )

    def by_confidence(part: Predicted, mask: np.ndarray) -> np.ndarray:
        return np.flatnonzero(mask)[np.argsort(-part.probabilities[mask].max(1), kind="stable")]

    examples = Predicted(*map(np.concatenate, zip(sample, scored, strict=True))) if scored else sample
    classes, predicted = examples.probabilities.shape[1], examples.probabilities.argmax(1)
    count = min(max(_EXAMPLES // classes, 1), _MOST_A_CLASS)
    for label in range(classes):
        ordered = by_confidence(examples, predicted == label)
        add("surest", examples, ordered[:count])
        add("unsurest", examples, ordered[count:][::-1][:count])
    if scored:
        add("mistake", scored, by_confidence(scored, scored.probabilities.argmax(1) != scored.labels)[:_MOST_WRONG])
    uncertain = np.flatnonzero((uncertainty >= _UNCERTAIN_FROM) & (sample.labels < 0))
    add("open", sample, uncertain[np.argsort(-uncertainty[uncertain], kind="stable")][:_MOST_WRONG])
    entries += [(row, "doubted", other, wrong, labels[row]) for row, other, wrong in suspects[:_MOST_SUSPECTS]]
    for kind, rows in groups.items():
        entries += [(row, kind, 0, 0.0, -1) for row in rows[:: max(math.ceil(len(rows) / _MOST_A_GROUP), 1)]]
    names = ("rows", "kinds", "predicted", "confidence", "labels")
    return {name: np.array(column) for name, column in zip(names, zip(*entries, strict=True), strict=True)}
