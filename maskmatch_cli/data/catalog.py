"""The table of images as training may know it: numbered classes, hidden labels and drawn splits."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from maskmatch_cli.data.image_table import SPLITS, ImageTable
from maskmatch_cli.data.items import Items
from maskmatch_cli.data.labels import class_names, draw_labeled, hold_out, untrained_classes
from maskmatch_cli.data.resolver import resolve_images
from maskmatch_cli.data.splits import HELD_OUT, TEST, TRAIN, VAL
from maskmatch_cli.errors import UserError, listing
from maskmatch_cli.recipe.schema import BENCHMARKS, DataSettings


@dataclass
class Catalog:
    source: str
    images: ImageTable
    classes: list[str]
    untrained: list[str]  # held-out classes without a training label; their numbers follow those of `classes`
    labels: np.ndarray  # class numbers; -1 where training and scoring may not know one
    splits: np.ndarray  # "train", "val", "test", or "" for an image that is neither trained on nor scored
    held_out: np.ndarray  # mask; includes the held-out images that are not scored
    hidden: np.ndarray  # the class numbers that `labels_per_class` hid, else -1; for scoring pseudo-labels only
    ignored: Counter[str]

    @property
    def published(self) -> bool:
        return self.source in BENCHMARKS

    @property
    def items(self) -> Items:
        return self.images.items

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    def names(self, rows: Sequence[int] | np.ndarray) -> list[str]:
        return [self.items.names[row] for row in rows]


def build_catalog(settings: DataSettings, seed: int, named: Collection[str] = ()) -> Catalog:
    """The `named` classes need no label."""
    images = resolve_images(settings)
    trained, held_out = labels_among(images, images.in_split(TRAIN)), labels_among(images, _to_score(images, settings))
    try:
        classes = class_names(trained | set(named), held_out, images.class_order, settings.source)
    except UserError as error:
        raise UserError(f"{error}{listing(images.notes)}") from None
    untrained = untrained_classes(held_out, classes, settings.classes, settings.source)
    catalog = as_catalog(images, classes, untrained, settings)
    if settings.validation:
        drawn = hold_out(catalog.rows(TRAIN), catalog.labels, images.group, settings.validation)
        if not len(drawn):
            raise UserError(
                "data.validation cannot hold anything out: every class would lose its last label. Add labels, or "
                "remove the setting."
            )
        catalog.splits[drawn], catalog.held_out[drawn] = np.where(catalog.labels[drawn] >= 0, VAL, ""), True
    if settings.labels_per_class:
        pool, shuffle_first = catalog.rows(TRAIN), settings.source in ("eurosat", "tissuemnist")
        kept = draw_labeled(pool, catalog.labels, settings.labels_per_class, seed, shuffle_first)
        rest = np.setdiff1d(pool, kept)
        catalog.hidden[rest], catalog.labels[rest] = catalog.labels[rest], -1
    return catalog


def labels_among(images: ImageTable, mask: np.ndarray) -> set[str]:
    return {images.label_names[number] for number in np.unique(images.label[mask]) if number >= 0}


def as_catalog(images: ImageTable, classes: list[str], untrained: list[str], settings: DataSettings) -> Catalog:
    numbers = {name: number for number, name in enumerate([*classes, *untrained])}
    labels = np.array([*(numbers.get(name, -1) for name in images.label_names), -1])[images.label]
    scored, held_out = _to_score(images, settings), images.held_out_by >= 0
    used = images.in_split(TRAIN) | (scored & (labels >= 0))
    ignored = images.ignored + Counter(
        {
            "held-out images without a label": int(
                (images.in_split(*HELD_OUT) & images.scored & (images.label < 0)).sum()
            ),
            "other held-out images, which are not scored": int((held_out & ~images.scored).sum()),
        }
    )
    splits = np.where(used, np.array(SPLITS, "U5")[images.split], "")
    labels[~used] = -1
    return Catalog(
        settings.source, images, classes, untrained, labels, splits, held_out, np.full_like(labels, -1), ignored
    )


def _to_score(images: ImageTable, settings: DataSettings) -> np.ndarray:
    """Tuning with data.validation must not see the test set."""
    return images.scored & (images.in_split(VAL) if settings.validation else images.in_split(VAL, TEST))
