"""What each edit on the page does to the labels."""

import numpy as np

from maskmatch_cli.console import printable
from maskmatch_cli.data.image_table import RANDOM
from maskmatch_cli.data.labels import clean_labels, folded
from maskmatch_cli.data.splits import HELD_OUT, TEST
from maskmatch_cli.data.tables.escaping import fits_a_cell, label_cell
from maskmatch_cli.data.tables.rows import clean_label
from maskmatch_cli.data.tables.writing import Entry
from maskmatch_cli.errors import UserError
from maskmatch_cli.labeling.ledger import Ledger
from maskmatch_cli.labeling.requests import ChangeClass, Label, Mark, Unskip

_LONGEST_NAME = 200


def apply_edit(ledger: Ledger, edit: Label | Mark | Unskip | ChangeClass) -> int:
    """Returns the action's number."""
    if isinstance(edit, ChangeClass):
        return _change_class(ledger, edit)
    if isinstance(edit, Unskip):
        return ledger.change({}, edit.tab, skipped=[])
    images = [image for part in edit.images.values() for image in part] if isinstance(edit, Label) else edit.images
    refuse_unlisted(ledger, images)
    ledger.refuse_if_changed(images, edit.tab, edit.since)
    return _label(ledger, edit) if isinstance(edit, Label) else _mark(ledger, edit)


def refuse_unlisted(ledger: Ledger, images: list[int]) -> None:
    if not all(map(ledger.shows, images)):
        raise UserError("There is no such image.")


def _label(ledger: Ledger, edit: Label) -> int:
    classes, entries = ledger.classes, dict[int, Entry]()
    for name, images in edit.images.items():
        if name not in classes:
            if not edit.create:
                raise UserError(f"There is no class '{name}' any more.")
            classes.append(name := _new_name(name, classes))
        for image in images:
            old = ledger.entry(image)
            if edit.chosen == RANDOM:
                # The rest of its group is held out too, or training would learn from the same patient or lot.
                group = ledger.table.group
                mates = np.flatnonzero(ledger.shown & (group == group[image]) & (group >= 0)).tolist()
                entries |= {i: ledger.entry(i)._replace(split=ledger.entry(i).split or TEST) for i in mates}
                entries[image] = Entry(name, TEST, RANDOM)
            else:  # correcting a label does not change how its image was chosen
                split = old.split if old.split in HELD_OUT else ""
                entries[image] = Entry(name, split, old.chosen if old.label else edit.chosen)
    return ledger.change(entries, edit.tab, classes=classes)


def _mark(ledger: Ledger, edit: Mark) -> int:
    names = [ledger.table.items.names[image] for image in edit.images]
    if edit.kind == "skip":
        return ledger.change({}, edit.tab, skipped=list(dict.fromkeys(ledger.notes.skipped + names)))
    if edit.kind == "keep":
        return ledger.change({}, edit.tab, kept=list(dict.fromkeys(ledger.notes.kept + names)))
    if edit.kind == "clear":
        return ledger.change({image: _cleared(ledger.entry(image)) for image in edit.images}, edit.tab)
    return ledger.change(dict.fromkeys(edit.images, Entry(split=edit.kind)), edit.tab)


def _cleared(entry: Entry) -> Entry:
    return Entry(split=entry.split if entry.split in HELD_OUT else "")


def _change_class(ledger: Ledger, edit: ChangeClass) -> int:
    classes = ledger.classes
    if edit.kind == "add":
        return ledger.change({}, edit.tab, classes=[*classes, _new_name(edit.name, classes)])
    others = [name for name in classes if name != edit.name]
    if edit.name not in classes or (edit.kind == "merge" and edit.to not in others):
        raise UserError("That class is no longer there.")
    if edit.name in ledger.named:
        raise UserError(f"'{edit.name}' comes from names.classes in the recipe. Change it there first.")
    new = _new_name(edit.to, others) if edit.kind == "rename" else edit.to if edit.kind == "merge" else ""
    members = ledger.label == ledger.names.index(edit.name) if edit.name in ledger.names else False
    if (members & ledger.table.in_split(*HELD_OUT)).any():
        raise UserError(f"'{edit.name}' also has held-out images in a folder or another table. Change it there first.")
    images = np.flatnonzero(members & ~ledger.set_aside()).tolist()
    entries = {image: ledger.entry(image) for image in images if fits_a_cell(ledger.table.items.names[image])}
    entries = {image: old._replace(label=new) if new else _cleared(old) for image, old in entries.items()}
    renamed = [new if name == edit.name else name for name in classes]
    return ledger.change(entries, edit.tab, classes=renamed if edit.kind == "rename" else others)


def _new_name(text: str, classes: list[str]) -> str:
    """Refuses a name that `train` would read differently, or as no label at all."""
    name = " ".join(text.split())
    if not name or len(name) > _LONGEST_NAME or printable(name) != name:
        raise UserError(f"A class needs a name of 1 to {_LONGEST_NAME} printable characters.")
    if clean_labels([clean_label(label_cell(name), "That name")], ()) != [name]:
        raise UserError(f"In a labels file, '{name}' would mean no label or another one. Choose another name.")
    if same := [other for other in classes if folded(other) == folded(name)]:
        raise UserError(f"There is a class '{same[0]}' already.")
    return name
