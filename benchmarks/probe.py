"""A finished run beside a linear probe on the same backbone, image size and labels."""

from pathlib import Path

import numpy as np
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression

from maskmatch_cli import load
from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.inference.scores import score
from maskmatch_cli.models.build import pretrained_classifier
from maskmatch_cli.pipeline.open_data import open_dataset
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.runs.folder import RunFolder


def compare(run: Path, hidden: dict[str, str] | None = None) -> dict:
    """Errors of both on the test images, or on the unlabelled ones if `hidden` gives their classes by file name.

    The probe is logistic regression on the frozen, normalised class token of the labelled images.
    """
    model = load(run)
    recipe, hardware = model.checkpoint.recipe, model.hardware
    dataset = open_dataset(build_catalog(recipe.data, recipe.seed, recipe.named_classes), recipe)
    if hidden:
        rows = np.setdiff1d(dataset.pool, dataset.labeled)
        labels = np.array([model.classes.index(hidden[Path(name).name]) for name in dataset.catalog.names(rows)])
        ours = Embeddings(model.classifier, dataset.images, rows, hardware).logits(model.classifier).softmax(1).numpy()
    else:
        rows, ours = dataset.held_out["test"], RunFolder(run).read_diagnostics()["test_probabilities"]
        labels = dataset.labels[rows]

    encoder = model.classifier
    if not recipe.frozen:
        encoder = pretrained_classifier(recipe.model, dataset.images.preprocessing, 0).place(hardware.device)

    def tokens(rows):
        return F.normalize(Embeddings(encoder, dataset.images, rows, hardware).features(), dim=1).numpy()

    probe = LogisticRegression(alpha=0.01, max_iter=1000).fit(tokens(dataset.labeled), dataset.labels[dataset.labeled])
    mine, theirs = (score(one, labels, model.classes) for one in (ours, probe.predict_proba(tokens(rows))))
    return {
        **{key: mine[key] for key in ("error", "balanced_error", "calibration_error")},
        **{f"probe_{key}": theirs[key] for key in ("error", "balanced_error")},
        "confidence": ours.max(1),
        "right": ours.argmax(1) == labels,
    }
