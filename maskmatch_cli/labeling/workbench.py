"""The labels and the learner together: edits go in, and suggestions and the next images follow in the background."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from maskmatch_cli.data.resolver import resolve_images, source_folder
from maskmatch_cli.data.splits import TRAIN
from maskmatch_cli.data.tables.writing import LabelsFile
from maskmatch_cli.errors import RunFailed
from maskmatch_cli.labeling.collection import open_collection
from maskmatch_cli.labeling.edits import apply_edit
from maskmatch_cli.labeling.job import Job
from maskmatch_cli.labeling.learner import Learner, Snapshot, take_snapshot
from maskmatch_cli.labeling.ledger import Ledger
from maskmatch_cli.labeling.requests import AnyEdit, Undo

IN_VIEW = 9  # images of the queue that the page shows. These never change places
_IN_RESERVE = 8


class Workbench:
    def __init__(self, job: Job) -> None:
        data = job.recipe.data
        table = resolve_images(data, strict=False, edited=job.out)
        file = LabelsFile(job.out, table, source_folder(data), data)
        file.refuse_unless_editable()
        self.has_other_tables = bool((table.labeled_by_table() & table.in_split(TRAIN)).any())
        self.collection = open_collection(table, job.recipe)
        self.random_order = self.collection.random_order(job.recipe.seed)
        self.ledger = Ledger(table, self.collection.shown, file, job.recipe.named_classes)
        self.learner = Learner(self.collection, job.recipe.seed)
        self.version = 0  # counts the suggestions
        self.learnt = -1  # the ledger's revision that they follow from
        self._queue: list[int] = []
        self._spread_at, self._spread_is_new = -1, False
        self._wake = threading.Condition()
        self.refresh()

    @contextmanager
    def current(self) -> Iterator[None]:
        """As the ledger's. The learner is woken afterwards if the labels have changed."""
        try:
            with self.ledger.current():
                yield
        finally:
            if self.ledger.revision != self.learnt:
                self._notify()

    def edit(self, edit: AnyEdit) -> int | None:
        """Returns the action's number, if it can be undone."""
        if not isinstance(edit, Undo):
            return apply_edit(self.ledger, edit)
        if len(images := self.ledger.undo(edit.action, edit.tab)) == 1:
            self._queue = list(dict.fromkeys(images + self._queue))
        return None

    def queue(self) -> list[int]:
        """The images to ask about next."""
        waiting = self.ledger.in_split(TRAIN) & ~self.ledger.answered()
        return [image for image in self._queue if waiting[image]][:IN_VIEW]

    def refresh(self) -> None:
        """New suggestions, and then new images for the part of the queue that is not in view."""
        snapshot, revision = self._snapshot()
        suggestions = self.learner.suggest(snapshot)
        with self.ledger.lock:
            self.suggestions, self.version = suggestions, self.version + 1
            if suggestions.estimate:
                with suppress(OSError):  # the next edit will say what is wrong with the disk
                    self.ledger.record_error(len(snapshot.images), suggestions.estimate[0])
            waiting = self.queue()
        count = IN_VIEW - len(waiting) + (_IN_RESERVE if snapshot.answered.any() else 0)
        picked = self.learner.pick(snapshot, suggestions, self.collection.position[waiting], count)
        with self.ledger.lock:
            self._queue = list(dict.fromkeys(self.queue() + self.collection.first[picked].tolist()))
            self.learnt = revision

    def spread(self) -> None:
        snapshot, self._spread_at = self._snapshot()
        if self.learner.spread(snapshot):
            self._spread_is_new = True
            self._notify()

    def keep_learning(self) -> None:
        """Until a signal ends it. Spreading runs in this thread, because only here can a signal interrupt it."""
        stopping = False

        def keep_refreshing() -> None:
            while True:
                with self._wake:
                    self._wake.wait_for(lambda: stopping or self._spread_is_new or self.learnt != self.ledger.revision)
                if stopping:
                    return
                self._spread_is_new = False
                self.refresh()

        torch.set_num_threads(max(torch.get_num_threads() // 2, 1))  # half for each of the two loops
        (thread := threading.Thread(target=keep_refreshing)).start()
        try:
            while thread.is_alive():
                with self._wake:
                    due = self._wake.wait_for(lambda: self._spread_at != self.ledger.revision, timeout=1)
                if due:
                    self.spread()
            raise RunFailed("The learner stopped with the error above. Your labels are saved.")
        finally:
            stopping = True
            self._notify()
            thread.join()

    def _snapshot(self) -> tuple[Snapshot, int]:
        with self.ledger.lock:
            return take_snapshot(self.ledger, self.collection), self.ledger.revision

    def _notify(self) -> None:
        with self._wake:
            self._wake.notify_all()
