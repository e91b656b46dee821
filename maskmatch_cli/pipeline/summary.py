"""summary.json: the result of a finished run."""

import platform
from dataclasses import asdict
from importlib.metadata import version

from maskmatch_cli import __version__
from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.runs.checkpoint import Checkpoint
from maskmatch_cli.runs.folder import Record, RunFolder, best_test_error


def write_summary(folder: RunFolder, checkpoint: Checkpoint, dataset: Dataset, hardware: Hardware) -> Record:
    records, recipe, assessment = folder.read_metrics(), checkpoint.recipe, checkpoint.assessment

    def paths(positions: list[int]) -> list[str]:
        return dataset.catalog.names(dataset.pool[positions])

    summary = {
        "test_error": records[-1].get("test_error"),
        "best_test_error": best_test_error(records),
        "val_error": records[-1].get("val_error"),
        **{f"{split}_rejected": records[-1].get(f"{split}_rejected") for split in ("test", "val")},
        "rejects": checkpoint.rejection is not None,
        "foreign_images": paths(assessment.foreign) if assessment else [],
        "missed_classes": [paths(group) for group in (assessment.missed if assessment else ())],
        "estimated_error": assessment.estimated_error if assessment else None,
        "advice": assessment.advice if assessment else None,
        "fine_tuning": asdict(assessment.fine_tuning) if assessment and assessment.fine_tuning else None,
        "suspect_labels": [
            {
                "path": paths([at])[0],
                "label": checkpoint.classes[dataset.labels[dataset.pool[at]]],
                "looks_like": checkpoint.classes[other],
                "probability": wrong,
            }
            for at, other, wrong in (assessment.suspects if assessment else ())
        ],
        "effort": recipe.train.effort,
        "method": recipe.method_name,
        "seed": recipe.seed,
        "steps": recipe.train.steps,
        "warm_start_steps": recipe.warm_start.steps if recipe.warm_started else None,
        "seconds": round(checkpoint.seconds, 1),
        "labeled": dataset.catalog.names(dataset.labeled),
        "versions": {"maskmatch": __version__, "python": platform.python_version()}
        | {name: version(name) for name in ("torch", "timm", "kornia")},
        "hardware": str(hardware),
    }
    folder.write_summary(summary)
    return summary
