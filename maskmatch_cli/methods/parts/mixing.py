"""MixMatch's MixUp: every image of several views, with another drawn from them all."""

import numpy as np
import torch
from scipy.special import betaincinv
from torch import Tensor, nn

from maskmatch_cli.augment.mixup import blend

QUANTILES = 4096


class Mixer(nn.Module):
    shares: Tensor  # Beta(alpha, alpha)'s quantiles, as its inverse distribution function has no closed form

    def __init__(self, alpha: float) -> None:
        super().__init__()
        shares = betaincinv(alpha, alpha, (np.arange(QUANTILES) + 0.5) / QUANTILES)
        self.register_buffer("shares", torch.tensor(np.maximum(shares, 1 - shares)).float(), persistent=False)

    def forward(self, images: list[Tensor], targets: list[Tensor], order: Tensor, draws: Tensor) -> list[Tensor]:
        """The mixed images and targets. order, draws: uniform, one for each row."""
        partner, share = order.argsort(stable=True), self.shares[(draws * QUANTILES).long()]
        return [blend(torch.cat(parts), partner, share) for parts in (images, targets)]
