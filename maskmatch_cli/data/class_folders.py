"""Which folders are classes, and which are only places where images lie."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise

from maskmatch_cli.data.layout import names_a_batch
from maskmatch_cli.errors import UserError

# Folders this much larger than the next are probably unlabelled images under another name.
_DWARFING_RATIO, _DWARFING_RATIO_BESIDE_A_POOL, _DWARFING_SIZE = 5, 20, 20


@dataclass
class Folder:
    """All the folders of one name, in any split."""

    images: int = 0
    training_images: int = 0
    rows: int = 0  # in tables, blank ones too
    labels: Counter[str] = field(default_factory=Counter)  # of those rows
    picked_from: bool = False  # `pick` or the labelling page offered one of its images as unlabelled


def choose_classes(
    folders: dict[str, Folder], table_labels: set[str], declared: Collection[str], has_pool: bool, strict: bool
) -> set[str]:
    """The names that are classes. Where that is unclear it refuses, or without `strict` takes them for places."""
    classes, places = set(), set()
    training = {name for name, folder in folders.items() if folder.training_images}
    for name, folder in folders.items():
        if name in declared or 2 * folder.labels[name] >= max(folder.labels.total(), 1):
            classes.add(name)
        elif len(folder.labels) > 1 or folder.labels.total() == folder.images:
            places.add(name)
        elif name in table_labels or not folder.training_images:
            classes.add(name)
        elif folder.labels.keys() & training and not names_a_batch(name) and (has_pool or len(training) == 2):
            classes.add(name)  # its rows move images to another class, and the unlabelled ones are elsewhere

    rest = sorted(folders.keys() - classes - places)
    unlabeled = [name for name in rest if not folders[name].labels]
    has_rows = bool(table_labels) or any(folder.rows for folder in folders.values())
    families = {_family(name) for name in places}
    among_classes = bool(classes) or (not places and unlabeled == rest)
    for name in rest:
        is_batch, alone = names_a_batch(name) or _family(name) in families, len(rest) == 1 and not classes
        if (is_batch and (has_rows or not strict)) or folders[name].picked_from:
            continue
        if name in unlabeled and among_classes:
            if is_batch and not all(map(names_a_batch, folders)):
                _unclear(name, "is named like a batch of images", classes, declared, strict)
            elif not alone or has_pool or (strict and not has_rows):
                classes.add(name)
        elif name in unlabeled and not folders[name].rows:
            _unclear(name, "is not in the labels file, and no other folder is a class", classes, declared, strict)
        elif not (name in unlabeled and places) and not alone:
            _unclear(
                name, "has one label in the labels file, which is not the folder's name", classes, declared, strict
            )
    return classes


def _family(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _unclear(name: str, finding: str, classes: set[str], declared: Collection[str], strict: bool) -> None:
    """Once the recipe declares classes, an unclear folder that it leaves out is a place."""
    if strict and not declared:
        names = ", ".join(f'"{one}"' for one in sorted(classes)[:3]) or '"cat", "dog"'
        raise UserError(
            f"{name}/ {finding}, so it is unclear whether it is a class. List the classes, with or "
            f"without it, as in --set 'data.classes=[{names}]'."
        )


def dwarfing_folders(
    sizes: dict[str, int], declared: Collection[str], confirmed: Collection[str], has_pool: bool, strict: bool
) -> set[str]:
    """The classes that are so much larger than the others that they are rather unlabelled images.

    It refuses, unless the recipe declares all the smaller ones or `strict` is off.
    The `confirmed` classes may have any size.
    """
    ordered = Counter(sizes).most_common()
    ratio = _DWARFING_RATIO_BESIDE_A_POOL if has_pool else _DWARFING_RATIO
    for count, ((_, size), (_, smaller)) in enumerate(pairwise(ordered), 1):
        few_labels = count == 1 or (smaller < _DWARFING_SIZE and len(ordered) - count >= max(count // 2, 2))
        large = [name for name, _ in ordered[:count] if name not in confirmed]
        if not (large and few_labels and size >= max(ratio * smaller, _DWARFING_SIZE)):
            continue
        if not strict or all(name in declared for name, _ in ordered[count:]):
            return set(large)
        small = ", ".join(f'"{name}"' for name, _ in ordered[count:][:10])
        others = f", like {', '.join(large[1:10])}," if large[1:] else ""
        raise UserError(
            f"'{large[0]}' has {sizes[large[0]]:,} images{others} and the next largest class {smaller:,}, so it may be "
            f"unlabelled. If so, rename it to unlabeled, add --set data.unlabeled=PATH/TO/{large[0]}, or name the real "
            f"classes with --set 'data.classes=[{small}]'. If it is a class, name it in data.classes."
        )
    return set()
