"""A catalog after decoding: what is trained on, what is scored, and what was set aside."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from xxhash import xxh3_64

from maskmatch_cli.data.catalog import Catalog
from maskmatch_cli.data.duplicates import contradicted, repeated, unscorable
from maskmatch_cli.data.images import Images
from maskmatch_cli.data.near_copies import find_copies
from maskmatch_cli.data.seen import SeenImages, seen_before
from maskmatch_cli.data.splits import UNKNOWN
from maskmatch_cli.errors import UserError, listing


@dataclass
class Dataset:
    catalog: Catalog
    images: Images
    pool: np.ndarray  # rows of all training images, labelled or not
    labels: np.ndarray  # by row; -1 is unlabelled. Hidden labels are not in here
    held_out: dict[str, np.ndarray]  # rows by split: "test", "val", both or neither
    skipped: list[str]  # unreadable unlabelled images, each with its cause
    duplicates: dict[str, list[str]]  # names, by what was done about them
    unknown: np.ndarray  # rows of the readable images that were marked as being of no class

    @property
    def labeled(self) -> np.ndarray:
        return self.pool[self.labels[self.pool] >= 0]

    @property
    def unlabeled(self) -> np.ndarray:
        """What unlabelled batches draw from: as in USB, the whole pool, except for Semi-Aves."""
        return np.setdiff1d(self.pool, self.labeled) if self.catalog.source == "semi_aves" else self.pool

    def at_size(self, size: int | None) -> "Dataset":
        """With smaller images, from the same store."""
        if size is None:
            return self
        return replace(self, images=Images(self.images.store, replace(self.images.preprocessing, image_size=size)))

    def fingerprint(self, with_unknown: bool = True) -> str:
        """Equal for the same files, labels and splits, wherever they lie.

        Releases up to 0.4.0 made no use of the images marked unknown, and left them out of it.
        """
        state = xxh3_64(ascii([self.catalog.classes, *self.held_out]).encode())
        for rows in (self.pool, *self.held_out.values()):
            state.update(np.ascontiguousarray(self.images.store.index["content"][rows]).data)
            state.update(self.labels[rows].astype(np.int64).data)
        if (groups := self.catalog.images.group[self.labeled]).max(initial=-1) >= 0:  # they decide the folds
            state.update(np.ascontiguousarray(groups).data)
        if with_unknown:
            state.update(np.ascontiguousarray(self.images.store.index["content"][self.unknown]).data)
        return state.hexdigest()


def build_dataset(
    catalog: Catalog, images: Images, unreadable: dict[int, str], inherited: Sequence[SeenImages] = ()
) -> Dataset:
    """`inherited` is what a teacher, or the run that the weights come from, was trained on."""
    labels, splits, names = catalog.labels.copy(), catalog.splits.copy(), catalog.items.names
    causes = {row: f"{names[row]}: {why}" for row, why in unreadable.items() if splits[row]}
    refuse_unreadable([cause for row, cause in causes.items() if labels[row] >= 0])
    splits[list(unreadable)] = ""
    pool = np.flatnonzero(splits == "train")
    held_out = {split: rows for split in ("test", "val") if len(rows := np.flatnonzero(splits == split))}
    if catalog.published:  # results are only comparable on the publisher's split
        copies = images.digests(np.arange(len(labels)))
        found = {"Training images that are also held out, kept as published": pool[_leaked(catalog, copies)[pool]]}
    else:
        copies = find_copies(catalog.source, catalog.items, images.store.index)
        pool, found = _without_copies(catalog, pool, labels, copies)
    if not catalog.published or inherited:
        for split, rows in held_out.items():
            seen = seen_before(catalog.source, catalog.items.select(rows), inherited, near=not catalog.published)
            masks = unscorable(rows if catalog.published else copies[rows], labels[rows], seen)
            for reason, mask in masks.items():
                found[reason] = np.concatenate([found.get(reason, rows[:0]), rows[mask]])
            held_out[split] = rows[~np.any(list(masks.values()), 0)]
    held_out = {split: rows for split, rows in held_out.items() if len(rows)}
    duplicates = {reason: catalog.names(rows) for reason, rows in found.items() if len(rows)}
    unknown = np.setdiff1d(np.flatnonzero(catalog.images.in_split(UNKNOWN)), list(unreadable)).astype(int)
    return Dataset(catalog, images, pool, labels, held_out, list(causes.values()), duplicates, unknown)


def _leaked(catalog: Catalog, copies: np.ndarray) -> np.ndarray:
    return np.isin(copies, copies[catalog.held_out])


def _without_copies(
    catalog: Catalog, pool: np.ndarray, labels: np.ndarray, copies: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The pool with one of each picture and none that is held out, and the rows set aside. Changes `labels`."""
    leaked, had_labels = pool[_leaked(catalog, copies)[pool]], np.unique(labels[pool])
    found = {
        "Labelled images that are also held out, not trained on": leaked[labels[leaked] >= 0],
        "Unlabelled images that are also held out, not trained on": leaked[labels[leaked] < 0],
    }
    pool = np.setdiff1d(pool, leaked)
    two_labels = pool[contradicted(copies[pool], labels[pool])]
    found["Training images under two labels, treated as unlabelled"] = two_labels
    labels[two_labels] = -1
    labeled_first = pool[np.argsort(labels[pool] < 0, kind="stable")]
    repeats = labeled_first[repeated(copies[labeled_first])]
    found["Copies of training images, not used again"] = repeats
    pool = np.setdiff1d(pool, repeats)
    if lost := sorted(catalog.classes[c] for c in np.setdiff1d(had_labels, labels[pool]) if c >= 0):
        raise UserError(
            f"Every labelled image of {', '.join(lost)} is also held out, or also occurs under another label. Label "
            "other images, or remove the copies of these:"
            + listing(catalog.names(np.concatenate([leaked[labels[leaked] >= 0], two_labels])), 20)
        )
    return pool, found


def refuse_unreadable(causes: Sequence[str]) -> None:
    if causes:
        raise UserError(f"Labelled images cannot be read ({len(causes):,}). Repair or remove them:{listing(causes)}")


def class_counts(dataset: Dataset) -> dict[str, dict[str, int]]:
    """For "labeled" and each held-out split, the images of each class."""
    parts = {"labeled": dataset.labeled, **dataset.held_out}
    counts = {part: Counter(dataset.labels[rows].tolist()) for part, rows in parts.items()}
    names = [*dataset.catalog.classes, *dataset.catalog.untrained]
    return {part: {name: n[c] for c, name in enumerate(names)} for part, n in counts.items()}
