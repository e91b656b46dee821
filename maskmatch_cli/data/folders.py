"""The labels and splits that folders give, entered in the table of images."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from maskmatch_cli.data.class_folders import Folder, choose_classes, dwarfing_folders
from maskmatch_cli.data.image_table import BULK, PICKED, ImageTable, Rank
from maskmatch_cli.data.layout import Place, names_a_batch, read_layout
from maskmatch_cli.data.splits import HELD_OUT, TRAIN, UNLABELED, split_named
from maskmatch_cli.data.tables.applying import Matched
from maskmatch_cli.errors import UserError

_NAMES_SHOWN = 10


@dataclass
class FolderRules:
    declared: Collection[str]  # data.classes
    pool: str | None  # the prefix of data.unlabeled, if it lies inside the source
    test: str | None  # likewise for data.test
    has_pool: bool  # data.unlabeled is set
    strict: bool  # refuse a folder whose meaning is unclear
    for_training: bool  # a source that is only scored may have classes of any size
    unclear_table: str  # the refusal of a table that may hold the labels, if there is one


def apply_folders(images: ImageTable, count: int, tables: list[Matched], rules: FolderRules) -> None:
    """For the first `count` images, which are the source's own files."""
    numbers: dict[str, int] = {}
    names = images.items.names[:count]
    folder_of = np.fromiter((numbers.setdefault(name.rpartition("/")[0], len(numbers)) for name in names), np.int32)
    paths = list(numbers)
    sizes = dict(zip(paths, np.bincount(folder_of).tolist(), strict=True))
    # The tables' rows, by the folder of their image and by label. Images outside the source have the folder None.
    rows = Counter((paths[folder_of[row]] if row < count else None, label) for t in tables for row, label in t.labels())

    tested = {path for path in paths if rules.test and f"{path}/".startswith(rules.test)}
    pooled = {path for path in paths if rules.pool and f"{path}/".startswith(rules.pool)}
    in_tables = {path for path, _ in rows if path is not None}
    places = read_layout(set(paths) - tested, rules.declared, in_tables, pooled, rules.strict)
    for path in pooled & places.keys():
        if places[path].label in str(rules.pool).split("/"):
            places[path] = places[path]._replace(label=None)

    folders = _by_name(places, sizes, rows)
    picked = [
        row for t in tables for row, own in zip(t.rows, t.table.rows, strict=True) if own.chosen in (PICKED, BULK)
    ]
    for path in {paths[folder_of[row]] for row in picked if row < count} & places.keys():
        if (name := places[path].label) in folders:
            folders[name].picked_from = True
    classes = _classes(folders, places, rows, rules)
    if others := sorted(name for name in folders.keys() - classes if not names_a_batch(name) or classes):
        more = f" and {len(others) - _NAMES_SHOWN:,} more" if len(others) > _NAMES_SHOWN else ""
        images.notes.append(f"Folders whose names are not taken as classes: {', '.join(others[:_NAMES_SHOWN])}{more}.")
    place_numbers = {name: number for number, name in enumerate(others) if not names_a_batch(name)}
    origin = images.origin("class folders", Rank.SOURCE)
    members = np.split(np.argsort(folder_of, kind="stable"), np.cumsum(list(sizes.values()), dtype=int))
    for path, own in zip(paths, members, strict=False):
        place = places.get(path, Place())
        if place.label in classes:
            images.set_labels(own, [place.label] * len(own), origin)
        elif place.label in place_numbers:
            images.place[own] = place_numbers[place.label]
        if place.split != TRAIN:
            images.set_split(own, place.split, images.origin(f"{place.split_folder}/", Rank.SOURCE))


def _by_name(
    places: dict[str, Place], sizes: dict[str, int], rows: Counter[tuple[str | None, str | None]]
) -> dict[str, Folder]:
    folders: dict[str, Folder] = {}
    for path, place in places.items():
        if place.label and place.split in (TRAIN, *HELD_OUT):
            folder = folders.setdefault(place.label, Folder())
            folder.images += sizes[path]
            folder.training_images += sizes[path] if place.split == TRAIN else 0
    for (where, label), count in rows.items():
        if where in places and (name := places[where].label) in folders:
            folders[name].rows += count
            folders[name].labels += Counter({label: count} if label else {})
    return folders


def _classes(
    folders: dict[str, Folder],
    places: dict[str, Place],
    rows: Counter[tuple[str | None, str | None]],
    rules: FolderRules,
) -> set[str]:
    in_tables: Counter[str] = Counter()
    for (_, label), count in rows.items():
        in_tables.update({label: count} if label else {})
    unlabeled = {path for path, place in places.items() if place.split == TRAIN and not place.label}
    has_pool_folder = rules.has_pool or any(UNLABELED in map(split_named, path.split("/")) for path in unlabeled)
    classes = choose_classes(folders, set(in_tables), rules.declared, has_pool_folder, rules.strict)
    if rules.unclear_table and rules.strict and all(map(names_a_batch, classes)):
        raise UserError(rules.unclear_table)
    if not rules.for_training:
        return classes
    sizes = {name: folders[name].training_images + in_tables[name] for name in classes if folders[name].training_images}
    # A table's labels were typed on purpose, so they confirm a folder of any size.
    confirmed = {*rules.declared, *(name for name in sizes if in_tables[name])}
    has_pool = has_pool_folder or bool(unlabeled) or len(classes) < len(folders)
    return classes - dwarfing_folders(sizes, rules.declared, confirmed, has_pool, rules.strict)
