"""The batches of a stage: chosen, augmented and with their random draws, all from the seed and the step."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from maskmatch_cli.augment.strong import strong_draws, strong_view
from maskmatch_cli.augment.weak import WEAK_DRAWS, weak_view
from maskmatch_cli.data.draws import batch_positions, uniform
from maskmatch_cli.data.images import Images
from maskmatch_cli.data.transfer import upload
from maskmatch_cli.methods.base import Batch, Method
from maskmatch_cli.recipe.augment import AugmentSettings

# Augmentation costs per call more than per image, so several steps' images go through together.
_VALUES_A_CHUNK = {"cpu": 2**22, "other": 2**26}
_MOST_STEPS_A_CHUNK = 256


@dataclass
class Feed:
    images: Images
    labeled: np.ndarray  # rows; a row that occurs twice is drawn twice as often
    labels: np.ndarray  # one for each of `labeled`
    unlabeled: np.ndarray
    labeled_batch: int
    unlabeled_batch: int
    augment: AugmentSettings
    seed: int
    name: str  # keeps the draws of two stages apart

    def batches(self, method: Method, device: torch.device, start: int, stop: int) -> Iterator[Batch]:
        p = self.images.preprocessing
        values = max(self.labeled_batch, self.unlabeled_batch) * p.channels * p.image_size**2
        length = _VALUES_A_CHUNK.get(device.type, _VALUES_A_CHUNK["other"]) // values
        length = min(max(length, 1), _MOST_STEPS_A_CHUNK)
        # Chunks begin at the same steps after a resume, so that it repeats the same arithmetic.
        for first in range(start - start % length, stop, length):
            steps = range(first, min(first + length, stop))
            chunk = self._chunk(method, device, steps)
            for index in range(max(start - first, 0), len(steps)):
                yield {name: t[index] / 255 if name in method.views else t[index] for name, t in chunk.items()}

    def _chunk(self, method: Method, device: torch.device, steps: range) -> Batch:
        """Everything for `steps`, each tensor with a leading axis of steps. Views are still uint8."""

        def draws(name: str, *shape: int) -> Tensor:
            return torch.from_numpy(np.stack([uniform(self.seed, f"{self.name}/{name}", s, shape) for s in steps]))

        def positions(name: str, batch: int, count: int) -> np.ndarray:
            return np.stack([batch_positions(self.seed, f"{self.name}/{name}", s, batch, count) for s in steps])

        chosen = positions("labeled rows", self.labeled_batch, len(self.labeled))
        rows = {"labeled": self.labeled[chosen]}
        if any(view.source == "unlabeled" for view in method.views.values()):
            rows["unlabeled"] = self.unlabeled[positions("unlabeled rows", self.unlabeled_batch, len(self.unlabeled))]
        images = {source: self.images.take_to(device, part.ravel()) for source, part in rows.items()}

        chunk = {"labels": torch.from_numpy(self.labels[chosen]).long()}
        for name, shape in method.draws(self.labeled_batch, self.unlabeled_batch).items():
            chunk[name] = draws(name, *shape)
        for name, (source, strength) in method.views.items():
            view, width = (weak_view, WEAK_DRAWS) if strength == "weak" else (strong_view, strong_draws(self.augment))
            choices = draws(name, rows[source].shape[1], width).flatten(0, 1)
            chunk[name] = view(images[source], choices, self.augment).unflatten(0, rows[source].shape)
        return {name: upload(tensor, device) for name, tensor in chunk.items()}
