"""What a run folder says about its run, finished or not."""

from typing import Any

from maskmatch_cli.recipe.fields import settled
from maskmatch_cli.recipe.loading import load_recipe
from maskmatch_cli.runs.folder import Record, RunFolder

_PARTS = 10


def overview(folder: RunFolder, with_utilization: bool) -> dict[str, Any]:
    records, recipe = folder.read_metrics(), load_recipe(folder.recipe)
    last = records[-1] if records else {"stage": "train", "step": 0, "seconds": 0.0}
    result = {
        "run": str(folder.path),
        "method": recipe.method.name,
        "finished": folder.read_summary() is not None,
        **{key: last[key] for key in ("stage", "step", "seconds")},
        **{key: next((r[key] for r in reversed(records) if key in r), None) for key in ("test_error", "val_error")},
    }
    if with_utilization:
        result["utilization"] = utilization([r for r in records if r["stage"] == "train"], settled(recipe.train.steps))
    return result


def utilization(records: list[Record], steps: int) -> list[dict[str, float] | None]:
    """Means over each tenth of the method's steps; None for a tenth not yet reached."""
    parts: list[dict[str, float] | None] = []
    spans = list(zip([0, *(r["step"] for r in records)], records, strict=False))
    for part in range(_PARTS):
        low, high = steps * part / _PARTS, steps * (part + 1) / _PARTS
        overlaps = [(share, r) for start, r in spans if (share := min(high, r["step"]) - max(low, start)) > 0]
        total = sum(share for share, _ in overlaps)
        kinds = ("actual", "theoretical") if overlaps else ()
        means = {kind: sum(share * r[f"utilization_{kind}"] for share, r in overlaps) / total for kind in kinds}
        parts.append(means | {"step": high} if means else None)
    return parts
