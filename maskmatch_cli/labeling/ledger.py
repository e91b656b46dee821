"""Every image's label as `train` would read it, and changes to them that are saved at once and can be undone."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from maskmatch_cli.console import counted
from maskmatch_cli.data.image_table import CHOSEN, SPLITS, ImageTable
from maskmatch_cli.data.splits import IGNORE, TRAIN, UNKNOWN, UNLABELED
from maskmatch_cli.data.tables.writing import Entry, LabelsFile
from maskmatch_cli.errors import UserError
from maskmatch_cli.labeling.extra_rows import extra_rows
from maskmatch_cli.labeling.notes import Notes

_ANOTHER_PROGRAM = "another program"
_UNDONE_LISTS = ("classes", "skipped", "kept")


@dataclass
class Action:
    before: dict[int, Entry | None]  # by image; None is no row
    after: dict[int, Entry | None]
    notes_before: Notes
    notes_after: Notes


class Ledger:
    """The labels file over the labels that folders and other tables give. Read and change it inside `current`."""

    def __init__(self, table: ImageTable, shown: np.ndarray, file: LabelsFile, named: list[str]) -> None:
        self.named = named  # the classes of the recipe's names.classes
        self.table, self.shown, self.file = table, shown, file
        self.names = list(table.label_names)  # every class that there has been
        self.label = table.label.copy()  # an index into `names`, or -1
        self.split = np.zeros(len(table), np.int8)  # an index into SPLITS
        self.chosen = table.chosen.copy()
        self.notes = Notes.read(file.path)
        self.skipped, self.kept = self._mask_of(self.notes.skipped), self._mask_of(self.notes.kept)  # masks
        self.revision = 0  # counts the changes
        self.restored: tuple[int, str] | None = None  # the action that put lost labels back, and a sentence on it
        self.actions: list[Action] = []
        self.lock = threading.RLock()  # against other threads
        self._changed_at, self._changed_by = np.zeros(len(table), int), np.full(len(table), "", object)
        self._take_in(list(file.entries), "")

    @contextmanager
    def current(self) -> Iterator[None]:
        """Holds off other threads and processes, with what other programs have saved taken in."""
        with self.lock, self.file.lock:
            earlier = self.file.entries
            if self.file.reload():
                now = self.file.entries
                changed = [image for image in earlier.keys() | now.keys() if earlier.get(image) != now.get(image)]
                self._take_in(changed, _ANOTHER_PROGRAM)
                self._restore_overwritten(earlier)
            yield

    @property
    def classes(self) -> list[str]:
        used = np.flatnonzero(np.bincount(self.label[self.shown & ~self.set_aside() & (self.label >= 0)]))
        return list(dict.fromkeys([*self.notes.classes, *self.named, *sorted(self.names[number] for number in used)]))

    def in_split(self, split: str) -> np.ndarray:
        return self.shown & (self.split == SPLITS.index(split))

    def shows(self, image: int) -> bool:
        return 0 <= image < len(self.shown) and bool(self.shown[image])

    def labeled(self) -> np.ndarray:
        """Mask of the images with a training label."""
        return self.in_split(TRAIN) & (self.label >= 0)

    def set_aside(self) -> np.ndarray:
        return self.in_split(IGNORE) | self.in_split(UNKNOWN)

    def answered(self) -> np.ndarray:
        """Mask of the images that need not be asked about: labelled for training, set aside or skipped."""
        return self.labeled() | self.set_aside() | self.skipped

    def entry(self, image: int) -> Entry:
        """What holds for the image, wherever that comes from."""
        label, split = self.label[image], SPLITS[self.split[image]]
        return Entry(
            self.names[label] if label >= 0 else "", "" if split == TRAIN else split, CHOSEN[self.chosen[image]]
        )

    def refuse_if_changed(self, images: list[int], tab: str, since: int) -> None:
        """So that a tab cannot overwrite a change that it has not shown yet."""
        if ((self._changed_at[images] > since) & (self._changed_by[images] != tab)).any():
            raise UserError("That image was just changed in another tab or program. Look at it again.")

    def change(self, entries: Mapping[int, Entry], tab: str, **notes: list[str]) -> int:
        """Saves these entries and these lists of the notes. Returns the action's number, for `undo`."""
        changes: dict[int, Entry | None] = {
            image: self._as_written(image, new) for image, new in entries.items() if new != self.entry(image)
        }
        if rows := extra_rows(self, changes):
            self._apply(rows, self.notes, tab)  # an action of its own, which an undo leaves standing
        return self._apply(changes, self.notes.model_copy(update={"classes": self.classes} | notes), tab)

    def undo(self, number: int, tab: str) -> list[int]:
        """Takes back what of an action still stands, and returns the images concerned."""
        if not 0 <= number < len(self.actions):
            raise UserError("There is nothing to undo.")
        action = self.actions[number]
        standing = {i: old for i, old in action.before.items() if self.file.entries.get(i) == action.after[i]}
        lists = {}
        for name in _UNDONE_LISTS:
            before, after, now = (getattr(one, name) for one in (action.notes_before, action.notes_after, self.notes))
            removed_since, known = set(after) - set(now), {*before, *after}
            lists[name] = [x for x in before if x not in removed_since] + [x for x in now if x not in known]
        skipped = self.skipped
        self._apply(standing, self.notes.model_copy(update=lists), tab)
        return [*standing, *np.flatnonzero(skipped & ~self.skipped).tolist()]

    def record_error(self, labels: int, error: float) -> None:
        history = [*(point for point in self.notes.history if point[0] < labels), (labels, round(error, 1))]
        if history != self.notes.history:
            self.notes = self.notes.model_copy(update={"history": history})
            self.notes.write(self.file.path)

    def _as_written(self, image: int, entry: Entry) -> Entry:
        """A blank label would leave that of a folder or another table in force, so the split has to remove it."""
        if entry.label or self.table.label[image] < 0 or entry.split in (IGNORE, UNKNOWN):
            return entry
        return entry._replace(split=IGNORE if entry.split else UNLABELED)

    def _apply(self, changes: dict[int, Entry | None], notes: Notes, tab: str) -> int:
        before = {image: self.file.entries.get(image) for image in changes}
        if changes:
            self.file.write(changes)
        self._take_in(list(changes), tab)
        action = Action(before, {image: self.file.entries.get(image) for image in changes}, self.notes, notes)
        if notes != self.notes:
            notes.write(self.file.path)
            self.notes, self.skipped, self.kept = notes, self._mask_of(notes.skipped), self._mask_of(notes.kept)
        self.actions.append(action)
        return len(self.actions) - 1

    def _mask_of(self, names: list[str]) -> np.ndarray:
        mask = np.zeros(len(self.table), bool)
        mask[[row for name in names if (row := self.table.row_of(name)) is not None]] = True
        return mask & self.shown

    def _take_in(self, images: list[int], author: str) -> None:
        numbers = {name: number for number, name in enumerate(self.names)}
        for image in images:
            label, split, chosen = self.file.entries.get(image, Entry())
            if label and label not in numbers:
                numbers[label] = len(self.names)
                self.names.append(label)
            self.label[image] = numbers[label] if label else -1 if split == UNLABELED else self.table.label[image]
            self.split[image] = SPLITS.index(split) if split in SPLITS else 0
            self.chosen[image] = CHOSEN.index(chosen) if chosen in CHOSEN[1:] else self.table.chosen[image]
        self.revision += 1
        self._changed_at[images], self._changed_by[images] = self.revision, author

    def _restore_overwritten(self, earlier: dict[int, Entry]) -> None:
        """A spreadsheet saves the file as it was when opened, plus its own edits. That drops our latest actions.

        So the latest actions are made again, back to the first that left a trace in the saved file. `earlier`
        is what the file held before.
        """
        saved, lost = self.file.entries, dict[int, tuple[Entry | None, Entry | None]]()
        for action in reversed(self.actions):
            if any(saved.get(i) == new != action.before[i] for i, new in action.after.items()):
                break
            for image, new in action.after.items():
                lost[image] = action.before[image], lost[image][1] if image in lost else new
        # A row that differs from its old state was edited there, and that edit wins.
        again = {i: new for i, (old, new) in lost.items() if saved.get(i) == old != new == earlier.get(i)}
        if again:
            sentence = (
                f"{self.file.path.name} was saved over by another program. Its edits are kept, and your changes to "
                f"{counted(len(again), 'image')} were put back."
            )
            self.restored = self._apply(again, self.notes, _ANOTHER_PROGRAM), sentence
