"""Self-adaptive class thresholds (equations 7 to 9)."""

import torch
from torch import Tensor, nn


class AdaptiveThresholds(nn.Module):
    overall: Tensor  # tau: the running mean confidence
    by_class: Tensor  # nu: the running mean probability of each class

    def __init__(self, classes: int, momentum: float, start: float) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("overall", torch.tensor(start))
        self.register_buffer("by_class", torch.full((classes,), start))

    def forward(self, probabilities: Tensor) -> Tensor:
        """Takes this batch [U, C] into the averages, then gives the threshold of each class."""
        self.overall.lerp_(probabilities.amax(1).mean(), 1 - self.momentum)
        self.by_class.lerp_(probabilities.mean(0), 1 - self.momentum)
        return self.by_class / self.by_class.max() * self.overall
