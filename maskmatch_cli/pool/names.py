"""Class names as supervision: how well each image fits each name, by an image-text model."""

import re
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from maskmatch_cli.models.text import plain_words
from maskmatch_cli.pool.graph import Graph
from maskmatch_cli.pool.label_inference import Predictor
from maskmatch_cli.pool.predictors import STAND_IN, Labels, Scores
from maskmatch_cli.recipe.schema import NamesSettings

# Of each of the two predictors, beside 1.5 for all ridge regressions together. It rises with the share of the classes
# that have no label, as the regressions know those from a few stand-ins only.
_PRIOR, _PRIOR_WITHOUT_LABELS = 0.4, 3.0
_SHARPNESS, _SMOOTHING, _SMOOTHING_STEPS = 3.0, 0.8, 10
_STAND_INS = 4  # for each class without a label
_PLACEHOLDER = re.compile(r"\d+|\b(class|label|category|cluster|group|kind|type|cls|id|[a-z])(?=\d|\b)")


def prompt(settings: NamesSettings, name: str) -> str | None:
    """The class's description, or else its name. None for a name such as `0` or `class_3`, which says nothing."""
    text = (settings.classes.get(name) if isinstance(settings.classes, dict) else None) or name
    if not _PLACEHOLDER.sub("", plain_words(text)).strip():
        return None
    return f"{text}, {settings.about}" if settings.about else text


class Names:
    """vectors: the pool's image vectors [n, D]. `encode` gives texts' unit vectors in the same space."""

    def __init__(
        self, settings: NamesSettings, vectors: Tensor, graphs: list[Graph], encode: Callable[[list[str]], Tensor]
    ) -> None:
        self.settings, self._vectors, self._graphs, self._encode = settings, F.normalize(vectors, dim=1), graphs, encode
        self._last: tuple[list[str], dict[str, Tensor]] = ([], {})

    def similarity(self, texts: list[str]) -> Tensor:
        """[n, texts]"""
        return self._vectors @ self._encode(texts).T

    def scores(self, classes: list[str]) -> dict[str, Tensor]:
        """By predictor: [n, C]. A class whose name says nothing scores 0 throughout."""
        if (last := self._last)[0] == classes:
            return last[1]
        prompts = {at: text for at, name in enumerate(classes) if (text := prompt(self.settings, name))}
        scores = {}
        if prompts:
            plain = torch.zeros(len(self._vectors), len(classes))
            plain[:, list(prompts)] = self.similarity(list(prompts.values()))
            plain = _standardised(plain)
            shares = (_SHARPNESS * plain).softmax(1).numpy()
            smoothed = np.sum([graph.smooth(shares, _SMOOTHING, _SMOOTHING_STEPS) for graph in self._graphs], 0)
            scores = {"names": plain, "names/smoothed": _standardised(torch.from_numpy(smoothed))}
        self._last = classes, scores
        return scores

    def predictors(self, classes: list[str], given: Labels) -> dict[str, Predictor]:
        """No label enters their scores, so those of the labelled images are held out as they are."""
        scores, unlabeled = self.scores(classes), len(np.unique(given.values[given.stand_ins()])) / given.classes
        prior = _PRIOR + unlabeled * _PRIOR_WITHOUT_LABELS
        return {name: Predictor(Scores(pool.half(), pool[given.positions]), prior) for name, pool in scores.items()}

    def with_stand_ins(self, classes: list[str], given: Labels, free: np.ndarray | None = None) -> Labels:
        """A class without a label gets the images that fit its name best, from among the `free` ones."""
        if not len(missing := np.flatnonzero(given.counts() == 0)):
            return given
        fit = torch.stack(list(self.scores(classes).values())).sum(0).log_softmax(1).numpy()
        free = np.ones(len(fit), bool) if free is None else free.copy()
        free[given.positions] = False
        positions, values = [], []
        for label in np.tile(missing, _STAND_INS)[: free.sum()]:
            positions.append(best := np.where(free, fit[:, label], -np.inf).argmax())
            values.append(label)
            free[best] = False
        chosen = np.zeros(len(given.values), np.int8) if given.chosen is None else given.chosen
        return Labels(
            np.append(given.positions, positions).astype(int),
            np.append(given.values, values).astype(int),
            given.classes,
            np.append(given.group_numbers(), np.full(len(values), -1)),
            np.append(chosen, np.full(len(values), STAND_IN)),
        )


def _standardised(scores: Tensor) -> Tensor:
    """Centred over the pool too, as some names are near every image."""
    scores = scores - scores.mean(0)
    scores = scores - scores.mean(1, keepdim=True)
    return scores / scores.std().clamp(min=1e-6)
