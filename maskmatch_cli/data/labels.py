"""Class names, the checks on them, and the seeded choices of which labels training sees."""

from collections import Counter
from unicodedata import normalize

import numpy as np

from maskmatch_cli.data.draws import generator
from maskmatch_cli.data.items import Entry
from maskmatch_cli.errors import UserError, listing, suggestion
from maskmatch_cli.recipe.schema import DataSettings

# A class this much larger than the next is probably the unlabelled folder under another name.
_DWARFING_RATIO, _DWARFING_RATIO_BESIDE_A_POOL, _DWARFING_SIZE = 5, 20, 20


def class_names(entries: list[Entry], order: list[str] | None, source: str) -> list[str]:
    trained = {entry.label for entry in entries if entry.label is not None and entry.split == "train"}
    every = {entry.label for entry in entries if entry.label is not None}
    spellings: dict[str, list[str]] = {}
    for name in sorted(every):
        spellings.setdefault(" ".join(normalize("NFKC", name).casefold().split()), []).append(name)
    if clashes := [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]:
        raise UserError(
            f"{source}: these classes differ only in case or spacing. Spell each one way:{listing(clashes)}"
        )
    if not trained:
        raise UserError(
            f"{source} has no labelled training images. Put a few into one folder for each class, or fill in "
            "a labels.csv of path,label. `maskmatch pick` chooses the ones most worth labelling."
        )
    if len(trained) == 1:
        raise UserError(f"{source} has only one class, '{min(trained)}'. Label images of at least one more.")
    refuse_unknown_classes(every, trained, source)
    return [name for name in order if name in trained] if order and trained <= set(order) else sorted(trained)


def refuse_unknown_classes(names: set[str], known: set[str], source: str) -> None:
    if unknown := sorted(names - known):
        raise UserError(
            f"{source}: these held-out classes have no labelled training image, so the model cannot predict them. "
            "Rename or remove them, or train with images of them:"
            + listing((f"'{name}'. {suggestion(name, sorted(known))}" for name in unknown), 10)
        )


def check_classes(entries: list[Entry], settings: DataSettings) -> None:
    training = [entry for entry in entries if entry.split == "train"]
    # Only a folder's name can be an accident; a label in a table was typed on purpose.
    sizes = Counter(e.label for e in training if e.label is not None)
    (name, size), (_, second) = sizes.most_common(2)
    from_folder = all(name in e.item.name.split("/")[:-1] for e in training if e.label == name)
    ratio = _DWARFING_RATIO_BESIDE_A_POOL if any(e.label is None for e in training) else _DWARFING_RATIO
    if from_folder and size >= max(ratio * second, _DWARFING_SIZE) and name not in settings.classes:
        raise UserError(
            f"'{name}' has {size:,} images and the next largest class {second:,}, so it may be the unlabelled "
            f"folder. If so, rename it to unlabeled or add --set data.unlabeled=PATH/TO/{name}. "
            f"If it is a class, add --set 'data.classes=[\"{name}\"]'."
        )


def draw_labeled(pool: np.ndarray, labels: np.ndarray, count: int, seed: int, shuffle_first: bool) -> np.ndarray:
    """`count` rows of each class, with USB's generator and order of calls, so that a seed picks USB's images."""
    largest = np.bincount(labels[pool][labels[pool] >= 0]).max()
    if count > largest:
        raise UserError(f"data.labels_per_class is {count}, and the largest class has {largest} labels. Lower it.")
    legacy = np.random.RandomState(seed)
    if shuffle_first:
        pool = legacy.permutation(pool)
    return np.concatenate([legacy.permutation(pool[labels[pool] == c])[:count] for c in range(labels.max() + 1)])


def hold_out(pool: np.ndarray, labels: np.ndarray, share: float) -> np.ndarray:
    """`share` of each class's labelled rows: the same ones for every seed."""
    members = (generator(0, "validation", c).permutation(pool[labels[pool] == c]) for c in range(labels.max() + 1))
    return np.concatenate([rows[: int(len(rows) * share)] for rows in members])
