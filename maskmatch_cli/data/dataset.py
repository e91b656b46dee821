"""A catalog after decoding: what is trained on, what is scored, and what was set aside."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64

from maskmatch_cli.data.catalog import Catalog
from maskmatch_cli.data.duplicates import contradicted, repeated, unscorable
from maskmatch_cli.data.images import Images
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

    @property
    def labeled(self) -> np.ndarray:
        return self.pool[self.labels[self.pool] >= 0]

    @property
    def unlabeled(self) -> np.ndarray:
        """What unlabelled batches draw from: as in USB, the whole pool, except for Semi-Aves."""
        return np.setdiff1d(self.pool, self.labeled) if self.catalog.source == "semi_aves" else self.pool

    def fingerprint(self) -> str:
        """Equal for the same files, labels and splits, wherever they lie."""
        state = xxh3_64(ascii([self.catalog.classes, *self.held_out]).encode())
        for rows in (self.pool, *self.held_out.values()):
            state.update(np.ascontiguousarray(self.images.store.index["content"][rows]).data)
            state.update(self.labels[rows].astype(np.int64).data)
        return state.hexdigest()


def build_dataset(catalog: Catalog, images: Images, unreadable: dict[int, str]) -> Dataset:
    labels, splits = catalog.labels.copy(), catalog.splits.copy()
    causes = {row: f"{catalog.entries[row].item.name}: {why}" for row, why in unreadable.items() if splits[row]}
    refuse_unreadable([cause for row, cause in causes.items() if labels[row] >= 0])
    splits[list(unreadable)] = ""
    digests = images.digests(np.arange(len(labels)))
    pool = np.flatnonzero(splits == "train")
    held_out = {split: rows for split in ("test", "val") if len(rows := np.flatnonzero(splits == split))}
    in_held_out = np.isin(digests, digests[np.isin(splits, list(held_out))])
    found: dict[str, np.ndarray] = {}

    if catalog.published:  # results are only comparable on the publisher's split
        found["Training images that are also held out, kept as published"] = pool[in_held_out[pool]]
    else:
        two_labels = pool[contradicted(digests[pool], labels[pool])]
        found["Training images under two labels, treated as unlabelled"] = two_labels
        labels[two_labels] = -1
        leaked = pool[in_held_out[pool] & (labels[pool] < 0)]
        found["Unlabelled images that are also held out, not trained on"] = leaked
        pool = np.setdiff1d(pool, leaked)
        labeled_first = pool[np.argsort(labels[pool] < 0, kind="stable")]
        copies = labeled_first[repeated(digests[labeled_first])]
        found["Copies of training images, not used again"] = copies
        pool = np.setdiff1d(pool, copies)
        for split, rows in list(held_out.items()):
            for reason, mask in unscorable(digests[rows], labels[rows], digests[pool]).items():
                found[reason] = np.concatenate([found.get(reason, rows[:0]), rows[mask]])
                held_out[split] = np.setdiff1d(held_out[split], rows[mask])
        held_out = {split: rows for split, rows in held_out.items() if len(rows)}
        if lost := sorted(set(catalog.classes) - {catalog.classes[c] for c in labels[pool] if c >= 0}):
            raise UserError(
                f"Every labelled image of {', '.join(lost)} also occurs under another label. Give each one label:"
                + listing(catalog.names(two_labels), 20)
            )
    duplicates = {reason: catalog.names(rows) for reason, rows in found.items() if len(rows)}
    return Dataset(catalog, images, pool, labels, held_out, list(causes.values()), duplicates)


def refuse_unreadable(causes: Sequence[str]) -> None:
    if causes:
        raise UserError(f"Labelled images cannot be read ({len(causes):,}). Repair or remove them:{listing(causes)}")


def class_counts(dataset: Dataset) -> dict[str, dict[str, int]]:
    """For "labeled" and each held-out split, the images of each class."""
    parts = {"labeled": dataset.labeled, **dataset.held_out}
    counts = {part: Counter(dataset.labels[rows].tolist()) for part, rows in parts.items()}
    return {part: {name: n[c] for c, name in enumerate(dataset.catalog.classes)} for part, n in counts.items()}
