"""Splits and labels from the names of folders."""

from collections.abc import Collection, Sequence
from unicodedata import normalize

from maskmatch_cli.data.items import LABELED_NAMES, SPLIT_NAMES, UNLABELED_NAMES, Entry, Item
from maskmatch_cli.errors import UserError

_LIKELY_CLASSES = ("train", "valid")  # beside bus and car; beside invalid


def entries_by_folder(images: Sequence[Item], classes: Collection[str] = ()) -> list[Entry]:
    """`classes` are folder names that the recipe declares to be classes, whatever they look like."""
    folders = {name: name.split("/")[:-1] for name in {item.name.rpartition("/")[0] + "/" for item in images}}
    folders = {name: [part for part in parts if part] for name, parts in folders.items()}
    depth = _wrappers(list(folders.values()))
    splits = _split_folders([parts[depth:] for parts in folders.values()], classes)

    def place(parts: list[str]) -> tuple[str | None, str]:
        split = "train"
        if parts and parts[0] in splits:
            split, parts = SPLIT_NAMES[parts[0].lower()], parts[1:]
            if parts and parts[0].lower() in LABELED_NAMES:
                parts = parts[1:]
        if not parts or any(part.lower() in UNLABELED_NAMES for part in parts):
            return None, split
        return normalize("NFC", parts[0]), split  # macOS decomposes accents

    places = {name: place(parts[depth:]) for name, parts in folders.items()}
    return [Entry(item, *places[item.name.rpartition("/")[0] + "/"]) for item in images]


def _wrappers(folders: list[list[str]]) -> int:
    """How many leading folders hold nothing but the next one, as when a folder is zipped."""
    depth = 0
    while folders and all(len(parts) > depth for parts in folders) and len({p[depth] for p in folders}) == 1:
        name = folders[0][depth].lower()
        if name in SPLIT_NAMES or name in UNLABELED_NAMES or all(len(parts) == depth + 1 for parts in folders):
            break
        depth += 1
    return depth


def _split_folders(folders: list[list[str]], classes: Collection[str]) -> set[str]:
    top = {parts[0] for parts in folders if parts and parts[0].lower() not in UNLABELED_NAMES}
    named = {name for name in top if name.lower() in SPLIT_NAMES and name not in classes}
    if named == top:
        return named
    nested = {parts[0] for parts in folders if len(parts) > 1} & named
    if any(SPLIT_NAMES[name.lower()] == "train" for name in nested):
        return named
    for name in sorted(named - nested):
        if name.lower() not in _LIKELY_CLASSES:
            raise UserError(
                f"{name}/ holds images but no class folders, so it could be a split or a class. Sort its images "
                f"into class folders, or if it is a class, add --set 'data.classes=[\"{name}\"]'."
            )
    return nested
