"""Predictions in one call."""

from pathlib import Path

from maskmatch_cli.inference.inputs import Inputs
from maskmatch_cli.inference.model import Prediction, load


def predict(
    checkpoint: str | Path,
    paths: Inputs,
    top_k: int = 1,
    device: str = "auto",
    *,
    always_answer: bool = False,
    min_confidence: float = 0.0,
    exact: bool = False,
) -> list[Prediction]:
    model = load(checkpoint, device, exact=exact)
    return list(model.predict(paths, top_k, always_answer=always_answer, min_confidence=min_confidence))
