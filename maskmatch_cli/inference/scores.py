"""Scores of predictions against labels. Errors are in percent."""

import math
from typing import Any

import numpy as np

_BINS = 15
_Z = 1.959964


def error_rate(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return 100 * float((probabilities.argmax(1) != labels).mean())


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% interval of a share of `count` trials. SciPy's takes whole numbers of them only."""
    centre = share + _Z**2 / (2 * count)
    half = _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    low, high = ((centre + sign * half) / (1 + _Z**2 / count) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def confusion_counts(probabilities: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """[actual, predicted]"""
    from sklearn.metrics import confusion_matrix

    return confusion_matrix(labels, probabilities.argmax(1), labels=range(classes))


def calibration(probabilities: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The expected calibration error in points, and each occupied bin's size, confidence and accuracy [3, bins]."""
    confidence, right = probabilities.max(1).clip(max=1), probabilities.argmax(1) == labels
    sums = np.array([np.histogram(confidence, _BINS, (0, 1), weights=w)[0] for w in (None, confidence, right * 1.0)])
    sums = sums[:, sums[0] > 0]
    return 100 * float(abs(sums[1] - sums[2]).sum()) / len(labels), np.vstack([sums[:1], sums[1:] / sums[0]])


def score(probabilities: np.ndarray, labels: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """`classes` may go on past the model's own, with held-out ones that it cannot predict."""
    confusion = confusion_counts(probabilities, labels, len(classes))
    counts, right = confusion.sum(1).tolist(), confusion.diagonal().tolist()
    errors = [100 * (1 - hit / count) if count else None for hit, count in zip(right, counts, strict=True)]
    interval = wilson_interval(1 - sum(right) / len(labels), len(labels))
    in_top5 = (np.argsort(-probabilities, 1)[:, :5] == labels[:, None]).any(1)
    return {
        "error": error_rate(probabilities, labels),
        "error_interval": [100 * end for end in interval],
        "balanced_error": float(np.mean([error for error in errors if error is not None])),
        "top5_error": 100 * float((~in_top5).mean()),
        "calibration_error": calibration(probabilities, labels)[0],
        "count": len(labels),
        "per_class": [{"class": n, "count": c, "error": e} for n, c, e in zip(classes, counts, errors, strict=True)],
        "confusion": confusion.tolist(),
    }
