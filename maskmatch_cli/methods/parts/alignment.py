"""Distribution alignment: probabilities rescaled so that their running mean nears a target."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from maskmatch_cli.methods.parts.memory import Queue


class RunningAlignment(nn.Module):
    """Against an exponential average, which starts at the first batch's mean."""

    mean: Tensor

    def __init__(self, classes: int, momentum: float) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("mean", torch.zeros(classes))

    def forward(self, probabilities: Tensor, target: Tensor | float) -> Tensor:
        current = probabilities.mean(0)
        self.mean.copy_(torch.where(self.mean.any(), self.mean.lerp(current, 1 - self.momentum), current))
        return _rescale(probabilities, target, self.mean)


class WindowAlignment(nn.Module):
    """Towards equal classes, against the mean of the last `batches`."""

    def __init__(self, classes: int, batches: int) -> None:
        super().__init__()
        self.means = Queue(batches, classes)

    def forward(self, probabilities: Tensor) -> Tensor:
        self.means.push(probabilities.mean(0))
        return _rescale(probabilities, 1 / probabilities.shape[1], self.means.values.mean(0))


def _rescale(probabilities: Tensor, target: Tensor | float, mean: Tensor) -> Tensor:
    return F.normalize(probabilities * (target + 1e-6) / (mean + 1e-6), p=1, dim=1)
