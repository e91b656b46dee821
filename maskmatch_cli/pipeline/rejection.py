"""A run's images of no class: finding those in the pool, and teaching the finished model to reject new ones."""

import numpy as np
from torch import Tensor

from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.data.draws import generator
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.pool.outliers import MOST_UNKNOWN, find_foreign, fit_rejection
from maskmatch_cli.runs.checkpoint import Rejection

EMBEDDED_FOR_REJECTION = 4000  # images, for a model whose head needed none


def foreign_among(embeddings: Embeddings, labeled: np.ndarray, unknown_rows: np.ndarray) -> np.ndarray:
    """Positions in `embeddings`. `labeled` are positions too."""
    return find_foreign(embeddings.features, len(embeddings), labeled, _unknown_features(embeddings, unknown_rows))


def learn_rejection(
    classifier: Classifier,
    dataset: Dataset,
    sample: np.ndarray | None,
    foreign: Tensor | None,
    tuned: bool,
    hardware: Hardware,
) -> Rejection | None:
    """`sample` and `foreign` are positions in the pool: of images that are embedded already, and of those of no class.

    Either is None if the run has not chosen them. `tuned` says whether the encoder has taken steps.
    """
    pool, labeled = dataset.pool, dataset.labels[dataset.pool] >= 0
    if sample is None:
        shuffled = generator(0, "rejection").permutation(
            np.delete(np.arange(len(pool)), [] if foreign is None else foreign)
        )
        sample = np.union1d(shuffled[:EMBEDDED_FOR_REJECTION], shuffled[labeled[shuffled]][:EMBEDDED_FOR_REJECTION])
    embeddings = Embeddings(classifier, dataset.images, pool[sample], hardware)
    if foreign is None:
        left_out = foreign_among(embeddings, np.flatnonzero(labeled[sample]), dataset.unknown)
        kept, share = np.delete(np.arange(len(sample)), left_out), len(left_out) / len(sample)
    else:
        kept, share = np.arange(len(sample)), len(foreign) / len(pool)
    rows, predicted = pool[sample[kept]], embeddings.logits(classifier).argmax(1).numpy()[kept]
    classes = np.where(dataset.labels[rows] >= 0, dataset.labels[rows], predicted)
    unknown = _unknown_features(embeddings, dataset.unknown)
    return fit_rejection(embeddings.features(kept), classes, dataset.catalog.images.group[rows], unknown, share, tuned)


def _unknown_features(embeddings: Embeddings, rows: np.ndarray) -> Tensor:
    """By the same encoder: [U, D]."""
    if not len(rows):
        return embeddings.features(np.arange(1))[:0]
    return embeddings.of(generator(0, "unknown").permutation(rows)[:MOST_UNKNOWN]).features()
