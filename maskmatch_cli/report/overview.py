"""What a run folder says about its run, finished or not."""

from itertools import pairwise
from typing import Any

from maskmatch_cli.recipe.methods import MaskMatchSettings, MethodSettings
from maskmatch_cli.report.history import History
from maskmatch_cli.runs.folder import Record, RunFolder, best_test_error

_FROM_SUMMARY = ("estimated_error", "advice", "suspect_labels", "fine_tuning", "foreign_images", "missed_classes")


def overview(folder: RunFolder, with_utilization: bool) -> dict[str, Any]:
    records, recipe = folder.read_metrics(), folder.read_recipe()
    method, summary = History("", records).method_only(), folder.read_summary()
    last: Record = records[-1] if records else {"stage": "train", "step": 0, "seconds": 0.0}
    whole = utilization(method.records, last["step"], 1)[0] or {}
    result = {
        "run": str(folder.path),
        "method": recipe.method_name,
        "finished": summary is not None,
        **{key: (summary or {}).get(key) for key in _FROM_SUMMARY},
        **{key: last[key] for key in ("stage", "step", "seconds")},
        **{key: next((r[key] for r in reversed(records) if key in r), None) for key in ("test_error", "val_error")},
        "best_test_error": best_test_error(records),
        "step_seconds": _step_seconds(method.records),
        **{f"utilization_{kind}": whole.get(kind) for kind in ("actual", "theoretical")},
        "loss_ratios": _loss_ratios(method, recipe.method),
    }
    if with_utilization:
        result["utilization"] = utilization(method.records, recipe.train.steps)
    return result


def utilization(records: list[Record], steps: int, count: int = 10) -> list[dict[str, float] | None]:
    """Means over equal parts of the method's steps; None for a part not yet reached."""
    parts: list[dict[str, float] | None] = []
    spans = list(zip([0, *(r["step"] for r in records)], records, strict=False))
    for part in range(count):
        low, high = steps * part / count, steps * (part + 1) / count
        overlaps = [(share, r) for start, r in spans if (share := min(high, r["step"]) - max(low, start)) > 0]
        total = sum(share for share, _ in overlaps)
        kinds = ("actual", "theoretical") if overlaps else ()
        means = {kind: sum(share * r[f"utilization_{kind}"] for share, r in overlaps) / total for kind in kinds}
        parts.append(means | {"step": high} if means else None)
    return parts


def _step_seconds(records: list[Record]) -> float | None:
    """Over the log intervals that hold no evaluation, leaving out the first and the last."""
    spans = [(a, b) for a, b in pairwise(records[:-1]) if "test_error" not in b and "val_error" not in b]
    seconds, steps = (sum(b[key] - a[key] for a, b in spans) for key in ("seconds", "step"))
    return seconds / steps if steps else None


def _loss_ratios(history: History, method: MethodSettings) -> dict[str, dict[str, float]]:
    """Section 4 of the paper sets lambda_sdt near its ratio, and lambda_mae below its own."""
    late: Any = {term: history.late(f"loss_{term}") for term in ("supervised", "unsupervised", "sdt", "mae")}
    if not isinstance(method, MaskMatchSettings) or not history.records:
        return {}
    classification = late["supervised"] + method.lambda_u * late["unsupervised"]
    weights = {"sdt": method.lambda_sdt, "mae": method.lambda_mae}
    return {term: {"ratio": classification / late[term], "weight": w} for term, w in weights.items() if late[term]}
