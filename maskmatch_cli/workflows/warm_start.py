"""What happens before the first step: labels are spread over the pool, and the head is fitted to them."""

from dataclasses import astuple
from functools import partial

import numpy as np
import torch
from filelock import FileLock
from xxhash import xxh3_64_hexdigest

from maskmatch_cli import __version__
from maskmatch_cli.console import notice
from maskmatch_cli.data.catalog import Catalog
from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.data.draws import generator
from maskmatch_cli.engine.hardware import Hardware
from maskmatch_cli.features.head import fit_head
from maskmatch_cli.features.reduction import Reader
from maskmatch_cli.features.spreading import Spread, best_spread, spread_at, surest
from maskmatch_cli.files import cache_folder, replacing
from maskmatch_cli.models.build import pretrained_classifier
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.recipe.methods import DistillSettings
from maskmatch_cli.recipe.schema import Recipe
from maskmatch_cli.workflows.embeddings import Embeddings
from maskmatch_cli.workflows.prepare import open_images
from maskmatch_cli.workflows.teacher import teacher_labels

_GIVEN_SHARE = 0.05  # of the labelled batches, at least
# The head is fitted to this many images: cheap ones that are embedded already, or ones embedded for it.
_HEAD_IMAGES_AT_HAND, _HEAD_IMAGES_A_CLASS = 50_000, 100


def first_labels(
    recipe: Recipe, dataset: Dataset, classifier: Classifier, hardware: Hardware
) -> tuple[np.ndarray, np.ndarray]:
    """The rows and labels that labelled batches draw from. Fits `classifier`'s head to them.

    Also settles `warm_start.balanced` in `recipe`: the one `auto` that takes the spreading to decide.
    """
    rows, labels = dataset.labeled, dataset.labels[dataset.labeled]
    if isinstance(recipe.method, DistillSettings):
        rows, labels = dataset.pool, teacher_labels(recipe.method, dataset, hardware)
    elif recipe.warm_started and len(rows) < len(dataset.pool):
        rows, labels = _spread(recipe, dataset, classifier, hardware)
    if recipe.warm_start.balanced == "auto":  # nothing was spread
        recipe.warm_start.balanced = False
    if recipe.model.head == "fitted" and (head := classifier.linear):
        encoders = recipe.warm_start.encoders or [recipe.model]
        at_hand = recipe.warm_started and any(
            dict(encoder).items() <= dict(recipe.model).items() for encoder in encoders
        )
        limit = _HEAD_IMAGES_AT_HAND if at_hand else _HEAD_IMAGES_A_CLASS * classifier.classes
        chosen = np.sort(generator(recipe.seed, "head").permutation(len(rows))[:limit])
        features = Embeddings(classifier, dataset.images, rows[chosen], hardware).features()
        targets = torch.from_numpy(labels[chosen])
        weight, bias = fit_head(features, targets, classifier.classes)
        head.load_state_dict({"weight": weight, "bias": bias})
    return rows, labels


def encoder_reader(recipe: Recipe, catalog: Catalog, rows: np.ndarray, hardware: Hardware) -> Reader:
    """The descriptors of `rows` by the warm start's encoders, or by the model where it names none."""
    embeddings = []
    for settings in recipe.warm_start.encoders or [recipe.model]:
        images, _ = open_images(catalog, recipe.data, settings)
        torch.manual_seed(recipe.seed)  # without pretrained weights, the same start as the classifier's
        encoder = hardware.place(pretrained_classifier(settings, images.preprocessing, 0))
        embeddings.append(Embeddings(encoder, images, rows, hardware))
    return lambda positions: [one.read(positions) for one in embeddings]


def _spread(
    recipe: Recipe, dataset: Dataset, classifier: Classifier, hardware: Hardware
) -> tuple[np.ndarray, np.ndarray]:
    settings, given = recipe.warm_start, dataset.labels[dataset.pool]
    read = encoder_reader(recipe, dataset.catalog, dataset.pool, hardware)
    notice("Spreading the labels over the neighbour graph.")
    digests, balanced = dataset.images.digests(dataset.pool), None if settings.balanced == "auto" else settings.balanced
    result = best_spread(read, given, classifier.classes, balanced, partial(_remembered, digests))
    settings.balanced = result.balanced
    unreached = int((result.labels < 0).sum())
    notice(
        f"Spread labels to {len(given) - unreached:,} images, with {result.final_share:.0%} weight on final features "
        f"and {'equal' if result.balanced else 'free'} class sizes; {result.cut:.1%} of edges join two classes."
        + (f" No label reaches {unreached:,} images." if unreached else "")
    )
    known = np.flatnonzero(given >= 0)
    guessed = np.setdiff1d(surest(result, settings.keep), known)
    kept = np.concatenate([np.tile(known, max(round(_GIVEN_SHARE * len(guessed) / len(known)), 1)), guessed])
    return dataset.pool[kept], result.labels[kept]


def _remembered(
    digests: np.ndarray, read: Reader, given: np.ndarray, classes: int, balanced: bool | None, share: float
) -> list[Spread]:
    """`spread_at` through the cache. A few descriptors stand for the encoders."""
    arrays = (digests, given, *(part.numpy() for part in read(np.arange(min(len(given), 8)))))
    key = xxh3_64_hexdigest(
        ascii([__version__, classes, balanced, share]).encode() + b"".join(a.tobytes() for a in arrays)
    )
    path = cache_folder("spreads") / f"{key}.npz"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            found = spread_at(read, given, classes, balanced, share)
            with replacing(path) as file:
                np.savez(file, *zip(*map(astuple, found), strict=True))  # one array for each field
    with np.load(path) as stored:
        columns = list(stored.values())
    return [Spread(*(value if value.ndim else value.item() for value in row)) for row in zip(*columns, strict=True)]
