"""Scores of predictions against labels. Errors are in percent."""

from typing import Any

import numpy as np


def error_rate(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return 100 * float((probabilities.argmax(1) != labels).mean())


def score(probabilities: np.ndarray, labels: np.ndarray, classes: list[str]) -> dict[str, Any]:
    from scipy.stats import binomtest
    from sklearn.metrics import confusion_matrix

    confusion = confusion_matrix(labels, probabilities.argmax(1), labels=range(len(classes)))
    counts, right = confusion.sum(1).tolist(), confusion.diagonal().tolist()
    errors = [100 * (1 - hit / count) if count else None for hit, count in zip(right, counts, strict=True)]
    interval = binomtest(len(labels) - sum(right), len(labels)).proportion_ci(method="wilson")
    in_top5 = (np.argsort(-probabilities, 1)[:, :5] == labels[:, None]).any(1)
    return {
        "error": error_rate(probabilities, labels),
        "error_interval": [100 * float(interval.low), 100 * float(interval.high)],
        "balanced_error": float(np.mean([error for error in errors if error is not None])),
        "top5_error": 100 * float((~in_top5).mean()),
        "count": len(labels),
        "per_class": [{"class": n, "count": c, "error": e} for n, c, e in zip(classes, counts, errors, strict=True)],
        "confusion": confusion.tolist(),
    }
