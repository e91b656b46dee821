"""Teach a small model from a trained run. The student's run is an ordinary one, with `distill` as its method."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from maskmatch_cli.models.build import published_config
from maskmatch_cli.pipeline.run import Run, train_recipe
from maskmatch_cli.recipe.loading import with_overrides
from maskmatch_cli.runs.checkpoint import load_checkpoint
from maskmatch_cli.runs.folder import CHECKPOINT

_INHERITED = ("seed", "data", "augment", "names")
_STRIDE = 32  # of most CNNs


def distill(
    checkpoint: str | Path, student: str, out: str | Path | None = None, overrides: Mapping[str, Any] | None = None
) -> Run:
    path = Path(checkpoint).absolute()
    teacher = load_checkpoint(path)
    size = max(teacher.recipe.model.image_size // _STRIDE, 1) * _STRIDE
    tables = {key: value for key, value in teacher.recipe.tables().items() if key in _INHERITED} | {
        "model": {"name": student, "image_size": "auto" if published_config(student).fixed_input_size else size},
        "method": {"name": "distill", "teacher": str(path), "teacher_hash": teacher.weights_hash()},
        # A student has far more to learn than a model that is only fine-tuned.
        "optimizer": {"lr": 1e-3, "weight_decay": 0.05, "layer_decay": 1.0, "warmup": 0.05, "ema": 0.0},
        "warm_start": {"enabled": False},
    }
    run = path.parent.name if path.name == CHECKPOINT else path.stem
    name = f"{run}-{student.partition('.')[0]}"
    return train_recipe(with_overrides(tables, overrides, "The student's recipe"), name, out)
