"""What the labels so far say of every image, and which images to ask about next."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from maskmatch_cli.data.duplicates import contradicted, repeated
from maskmatch_cli.data.splits import TRAIN
from maskmatch_cli.labeling.collection import Collection
from maskmatch_cli.labeling.ledger import Ledger
from maskmatch_cli.pool.estimate import error_interval, error_on_new_images, suspects
from maskmatch_cli.pool.label_inference import Predictor, infer_labels, spread_labels
from maskmatch_cli.pool.missed import Hierarchy
from maskmatch_cli.pool.names import prompt
from maskmatch_cli.pool.picking import Picker
from maskmatch_cli.pool.predictors import Labels, Scores

_SUGGESTED = 3


class Snapshot(NamedTuple):
    """The labels at one moment, by position in the index. No held-out label is in it."""

    classes: list[str]  # those with a training label, then those that have only a name to go by
    given: Labels
    images: np.ndarray  # of `given`
    answered: np.ndarray  # mask: labelled, set aside or skipped
    free: np.ndarray  # mask: may be asked about

    @property
    def can_learn(self) -> bool:
        return len(self.classes) > 1 and bool(len(self.images) or self.free.any())


@dataclass
class Suggestions:
    classes: list[str]
    top: np.ndarray  # [n, K]: each position's likeliest classes. A labelled image's are made without its label
    confidence: np.ndarray  # [n, K]
    estimate: tuple[float, float, float] | None = None  # the error and its interval, in percent
    suspects: list[tuple[int, str]] = field(default_factory=list)  # each image and its label, likeliest wrong first
    probabilities: torch.Tensor | None = None  # [n, C]
    missed: list[np.ndarray] = field(default_factory=list)  # positions of each group that no answer is near


def take_snapshot(ledger: Ledger, collection: Collection) -> Snapshot:
    position, training = collection.position, ledger.in_split(TRAIN)
    usable = np.ones(len(collection.first), bool)
    usable[position[ledger.shown & ~training]] = False  # a copy of a test image would give its label away
    images = np.flatnonzero(ledger.labeled() & usable[position])
    images = images[~contradicted(position[images].astype(np.uint64), ledger.label[images])]
    images = images[~repeated(position[images])]
    numbers, values = np.unique(ledger.label[images], return_inverse=True)
    classes = [ledger.names[number] for number in numbers]
    if names := collection.names:
        classes += [name for name in ledger.classes if name not in classes and prompt(names.settings, name)]
    given = Labels(position[images], values, len(classes), ledger.table.group[images], ledger.chosen[images])

    answered = np.zeros_like(usable)
    answered[position[ledger.answered()]] = True
    return Snapshot(classes, given, images, answered, usable & ~answered)


class Learner:
    """`suggest` is quick, as it reuses the last result of `spread`, which is slow and may run beside it."""

    def __init__(self, collection: Collection, seed: int) -> None:
        self._index, self._seed, self.picker = collection.index, seed, Picker(collection.index)
        self._names, self._hierarchy = collection.names, Hierarchy(collection.index)
        self._spreads: tuple[list[str], dict[str, tuple[torch.Tensor, float]]] = ([], {})

    def spread(self, snapshot: Snapshot) -> bool:
        """Says whether that changes the suggestions. With many labels nothing is spread."""
        spreads = {}
        if snapshot.can_learn:
            given = self._given(snapshot)
            for name, ((pool, held_out), prior) in spread_labels(self._index, given).items():
                # Then every row is a held-out score, whichever images have labels by the time that it is used.
                pool[given.positions] = held_out.to(pool.dtype)
                spreads[name] = pool, prior
        changed, self._spreads = bool(spreads or self._spreads[1]), (snapshot.classes, spreads)
        return changed

    def suggest(self, snapshot: Snapshot) -> Suggestions:
        if not snapshot.can_learn:
            return Suggestions([], np.empty((len(self._index), 0), int), np.empty((len(self._index), 0)))
        given, (classes, spreads) = self._given(snapshot), self._spreads
        slow = {
            name: Predictor(Scores(pool, pool[given.positions].float()), prior)
            for name, (pool, prior) in spreads.items()
        }
        named = self._names.predictors(snapshot.classes, given) if self._names else {}
        inferred = infer_labels(self._index, given, (slow if classes == snapshot.classes else {}) | named)
        probabilities = inferred.logits.softmax(1)
        probabilities[given.positions] = torch.from_numpy(inferred.held_out)
        confidence, top = probabilities.topk(min(_SUGGESTED, given.classes))
        error = error_on_new_images(inferred)
        interval = error_interval(error, given)
        estimate = (100 * error, 100 * interval[0], 100 * interval[1]) if interval else None
        wrong = [(int(snapshot.images[at]), snapshot.classes[given.values[at]]) for at in suspects(inferred)]
        missed = self._hierarchy.missed(snapshot.answered)
        return Suggestions(snapshot.classes, top.numpy(), confidence.numpy(), estimate, wrong, probabilities, missed)

    def pick(self, snapshot: Snapshot, suggestions: Suggestions, waiting: np.ndarray, count: int) -> np.ndarray:
        """Positions to ask about after those that are `waiting`."""
        answered = snapshot.answered.copy()
        answered[waiting] = True
        return self.picker.choose(count, answered, snapshot.free, suggestions.probabilities, self._seed)

    def _given(self, snapshot: Snapshot) -> Labels:
        return (
            self._names.with_stand_ins(snapshot.classes, snapshot.given, snapshot.free)
            if self._names
            else snapshot.given
        )
