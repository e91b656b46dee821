"""The temperature that matches a model's confidence to its expected error."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same_run, at_step, photo_folder, sets
from hypothesis import given
from hypothesis import strategies as st

from maskmatch_cli.inference.calibration import fit_temperature
from maskmatch_cli.pipeline import infer_labels


@given(st.integers(0, 99), st.integers(2, 30), st.floats(0, 0.4))
def test_the_temperature_lowers_confidence_to_the_expected_error_and_never_raises_it(seed, classes, share):
    logits = 8 * torch.randn(50, classes, generator=torch.Generator().manual_seed(seed))
    before, after = ((logits / t).softmax(1).amax(1).mean().item() for t in (1, fit_temperature(logits, share)))
    assert after == pytest.approx(min(before, 1 - share), abs=0.01)


@pytest.mark.parametrize("refit", [False, True])
def test_predict_and_the_report_carry_the_temperature_through_a_resume(cli, monkeypatch, refit):
    monkeypatch.setattr(infer_labels, "error_on_new_images", lambda inferred: 0.5)
    monkeypatch.setattr(infer_labels, "error_probabilities", lambda inferred: np.full(len(inferred.logits), 0.5, "f4"))
    root = photo_folder(Path("p"), test=4)
    cli("train", root, "--out", "whole", *sets({"train.refit": refit}))
    rows = cli("predict", "whole", root / "unlabeled", "--json").json
    assert np.mean([row["confidence"] for row in rows]) == pytest.approx(0.5, abs=0.04 if refit else 0.01)
    assert all(row["label"] in row["path"] for row in rows)
    logged = np.load("whole/diagnostics.npz")["test_probabilities"].max(1)
    rows = cli("predict", "whole", root / "test", "--json").json
    assert [row["confidence"] for row in rows] == pytest.approx(logged, abs=0.01)
    cli("report", "whole", "--html", "r.html")
    assert "whose class the labels leave open" in Path("r.html").read_text()

    at_step(monkeypatch, 10, lambda _: signal.raise_signal(signal.SIGTERM))  # the last
    cli("train", root, "--out", "parts", *sets({"train.refit": refit}), code=143)
    cli("train", root, "--out", "parts", *sets({"train.refit": refit}))
    assert_same_run("whole", "parts")
