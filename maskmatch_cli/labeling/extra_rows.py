"""Rows that an edit brings with it, so that `train` goes on reading the other images as the page shows them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from maskmatch_cli.data.image_table import BULK, CHOSEN, PICKED
from maskmatch_cli.data.splits import TRAIN, UNLABELED, split_named
from maskmatch_cli.data.tables.escaping import fits_a_cell
from maskmatch_cli.data.tables.writing import Entry

if TYPE_CHECKING:
    from maskmatch_cli.labeling.ledger import Ledger

Changes = Mapping[int, Entry | None]


def extra_rows(ledger: "Ledger", changes: Changes) -> dict[int, Entry | None]:
    return {**_inherited_labels(ledger, changes), **_unlabeled_folders(ledger, changes)} if changes else {}


def _inherited_labels(ledger: "Ledger", changes: Changes) -> dict[int, Entry]:
    """`train` ignores other tables once this file exists, and a folder's name once the file contradicts it."""
    table, names = ledger.table, ledger.table.items.names
    folders = {names[image].rpartition("/")[0] for image in changes}
    in_named_folder = any(folder and UNLABELED not in map(split_named, folder.split("/")) for folder in folders)
    at_risk = table.labeled_by_table() | in_named_folder
    labeled = (table.label >= 0) & (ledger.label >= 0) & table.in_split(TRAIN) & ~ledger.set_aside()
    missing = (i for i in np.flatnonzero(at_risk & labeled).tolist() if not ledger.file.entries.get(i, Entry()).label)
    return {image: ledger.entry(image) for image in missing if fits_a_cell(names[image])}


def _unlabeled_folders(ledger: "Ledger", changes: Changes) -> dict[int, Entry]:
    """One blank, picked row for each, which keeps it from being taken for a class."""
    place, marks = ledger.table.place, (PICKED, BULK)
    picked = np.isin(ledger.chosen, [CHOSEN.index(how) for how in marks])
    picked[list(changes)] = [bool(entry and entry.chosen in marks) for entry in changes.values()]
    first: dict[int, int] = {}  # by folder
    for image in np.flatnonzero(ledger.shown & (place >= 0) & ~np.isin(place, place[picked])).tolist():
        if image not in changes and ledger.entry(image) == Entry():
            first.setdefault(int(place[image]), image)
    return dict.fromkeys(first.values(), Entry(chosen=PICKED))
