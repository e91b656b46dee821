"""Scores of predictions against labels. Errors are in percent."""

import math
from typing import Any

import numpy as np

_BINS = 15
_Z = 1.959964
_MIN_CONFIDENCES = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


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


def coverage(probabilities: np.ndarray, labels: np.ndarray, rejected: np.ndarray) -> list[dict[str, float | None]]:
    """For each `--min-confidence`, the share of the images that is answered, and the error among those."""
    wrong, rows = probabilities.argmax(1) != labels, []
    for least in _MIN_CONFIDENCES:
        answered = ~rejected & (probabilities.max(1) >= least)
        error = _percent(wrong[answered].sum(), answered.sum())
        rows.append({"min_confidence": least, "answered": 100 * float(answered.mean()), "error": error})
    return rows


def compare(first_right: np.ndarray, second_right: np.ndarray) -> dict[str, Any]:
    """McNemar's exact test of two models on the same images, from masks of those that each gets right."""
    from scipy.stats import binomtest

    mended, broken = int((second_right & ~first_right).sum()), int((first_right & ~second_right).sum())
    p_value = binomtest(mended, mended + broken).pvalue if mended + broken else 1.0
    better = None if p_value >= 0.05 else "B" if mended > broken else "A"
    return {"difference": 100 * (broken - mended) / len(first_right), "p_value": float(p_value), "better": better}


def _percent(part: int, whole: int) -> float | None:
    return float(100 * part / whole) if whole else None


def score(
    probabilities: np.ndarray, labels: np.ndarray, classes: list[str], rejected: np.ndarray | None = None
) -> dict[str, Any]:
    """Of the nearest class, whether or not an image is in the mask `rejected`.

    `classes` may go on past the model's own, with held-out ones that it cannot predict.
    """
    rejected = np.zeros(len(labels), bool) if rejected is None else rejected
    confusion = confusion_counts(probabilities, labels, len(classes))
    counts, right = confusion.sum(1).tolist(), confusion.diagonal().tolist()
    per_class: list[dict[str, Any]] = [
        {
            "class": name,
            "count": counts[c],
            "error": _percent(counts[c] - right[c], counts[c]),
            "precision": _percent(right[c], confusion[:, c].sum()),
            "recall": _percent(right[c], counts[c]),
            "rejected": _percent(rejected[labels == c].sum(), counts[c]),
        }
        for c, name in enumerate(classes)
    ]
    interval = wilson_interval(1 - sum(right) / len(labels), len(labels))
    in_top5 = (np.argsort(-probabilities, 1)[:, :5] == labels[:, None]).any(1)
    return {
        "error": error_rate(probabilities, labels),
        "error_interval": [100 * end for end in interval],
        "balanced_error": float(np.mean([entry["error"] for entry in per_class if entry["count"]])),
        "top5_error": 100 * float((~in_top5).mean()),
        "calibration_error": calibration(probabilities, labels)[0],
        "count": len(labels),
        "rejected": 100 * float(rejected.mean()),
        "coverage": coverage(probabilities, labels, rejected),
        "per_class": per_class,
        "confusion": confusion.tolist(),
    }
