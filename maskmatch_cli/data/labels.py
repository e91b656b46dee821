"""Class names, the checks on them, and the seeded choices of which labels training sees."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from unicodedata import normalize

import numpy as np

from maskmatch_cli.data.draws import generator
from maskmatch_cli.errors import UserError, listing

# What data frames, databases and people write for a missing label. "none" and "unknown" are often real classes.
_MISSING = {"-1", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "-", "unlabeled", "unlabelled", "_unlabeled"}
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)[.,]0{1,2}")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+")


def clean_labels(labels: Sequence[str | None], classes: Collection[str]) -> list[str | None]:
    """`1.0` becomes `1`, and a marker such as `NA` becomes None. Names among `classes` stay as they are."""
    distinct = {label for label in set(labels) if label and label not in classes}
    cleaned = {label: match[1] if (match := _WHOLE_NUMBER.fullmatch(label)) else label for label in distinct}
    others = set(cleaned.values()) - {"-1"}
    # Beside 1 alone, or beside -2, it is a class.
    is_signed = (others in ({"1"}, {"+1"}) and not classes) or any(map(_NEGATIVE_NUMBER.fullmatch, others))
    missing = _MISSING - {"-1"} if is_signed else _MISSING
    result: dict[str | None, str | None] = {
        old: None if new.lower() in missing else new for old, new in cleaned.items()
    }
    return [result.get(label, label) for label in labels]


def class_names(trained: set[str], held_out: set[str], order: list[str] | None, source: str) -> list[str]:
    """From the labels of the training images and of the held-out ones."""
    spellings: dict[str, list[str]] = {}
    for name in sorted(trained | held_out):
        spellings.setdefault(folded(name), []).append(name)
    if clashes := [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]:
        raise UserError(
            f"{source}: these classes differ only in case or spacing. Spell each one way:{listing(clashes)}"
        )
    if not trained:
        raise UserError(
            f"{source} has no labelled training images. Put a few into one folder for each class, or fill in "
            "a labels.csv of path,label. `maskmatch label` is the quickest way to make one."
        )
    if len(trained) == 1:
        raise UserError(f"{source} has only one class, '{min(trained)}'. Label images of at least one more.")
    return [name for name in order if name in trained] if order and trained <= set(order) else sorted(trained)


def untrained_classes(held_out: set[str], classes: list[str], declared: Collection[str], source: str) -> list[str]:
    """The held-out classes that have no training label. One that looks like a misspelling is refused."""
    unknown, known = sorted(held_out - set(classes)), {folded(name): name for name in classes}
    if unknown and len(unknown) == len(held_out) > 1:
        raise UserError(
            f"{source}: no held-out class is one of the model's. Held out are {', '.join(unknown[:10])}; the model's "
            f"are {', '.join(classes[:10])}. Use the same names in both."
        )
    lines = []
    for name in unknown:
        # Names that differ in a number, such as class_3 and class_4, are different classes.
        alike = [other for other in known if _numbers(other) == _numbers(name)]
        near = get_close_matches(folded(name), alike, 1, 0.8) or [
            one for one in alike if one.isdigit() and name.isdigit()
        ]
        if near and name not in declared:
            lines.append(f"'{name}'. Did you mean '{known[near[0]]}'?")
    if lines:
        raise UserError(
            f"{source}: these held-out classes have no labelled training image, and look misspelt. Rename them, or if "
            f"they are classes of their own, name them in data.classes:{listing(lines, 10)}"
        )
    return unknown


def folded(name: str) -> str:
    return " ".join(normalize("NFKC", name).casefold().split())


def _numbers(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,18}", name)]


def draw_labeled(pool: np.ndarray, labels: np.ndarray, count: int, seed: int, shuffle_first: bool) -> np.ndarray:
    """`count` rows of each class, with USB's generator and order of calls, so that a seed picks USB's images."""
    largest = np.bincount(labels[pool][labels[pool] >= 0]).max()
    if count > largest:
        raise UserError(f"data.labels_per_class is {count}, and the largest class has {largest} labels. Lower it.")
    legacy = np.random.RandomState(seed)
    if shuffle_first:
        pool = legacy.permutation(pool)
    return np.concatenate([legacy.permutation(pool[labels[pool] == c])[:count] for c in range(labels.max() + 1)])


def hold_out(pool: np.ndarray, labels: np.ndarray, groups: np.ndarray, share: float) -> np.ndarray:
    """`share` of each class's labelled rows, and at least one where it has two. The same ones for every seed.

    A group goes whole, so more may go, but never a class's last training label.
    """
    held = np.zeros(len(labels), bool)
    left = np.bincount(labels[pool][labels[pool] >= 0])  # training labels of each class
    members: dict[int, list[int]] = {}
    for row in pool[groups[pool] >= 0].tolist():
        members.setdefault(groups[row], []).append(row)
    for label, size in enumerate(left.tolist()):
        wanted = max(int(size * share), 1)
        for row in generator(0, "validation", label).permutation(pool[labels[pool] == label]):
            if size - left[label] >= wanted:
                break
            together = np.array(members.get(groups[row], [row]))
            taken = np.bincount(labels[together][labels[together] >= 0], minlength=len(left))
            if not held[row] and (taken < left)[taken > 0].all():
                held[together], left = True, left - taken
    return np.flatnonzero(held)
