"""MixUp within a subset of a batch, with shapes that do not depend on the subset."""

import torch
from torch import Tensor


def partners(members: Tensor, draws: Tensor) -> Tensor:
    """For each member, a uniformly drawn other member's row. members: bool [B]. draws: [B].

    Rows outside the set, and the member of a set of one, get a valid row that means nothing.
    """
    count = members.sum().clamp(min=1)
    rank = members.cumsum(0) - 1
    row_of_rank = (~members).int().argsort(stable=True)
    return row_of_rank[(rank + 1 + (draws * (count - 1)).long()) % count]


def mixup(values: Tensor, partner: Tensor, draws: Tensor) -> Tensor:
    """Equation 5, for images or for labels. values: [B, ...]. partner, draws: [B]."""
    share = torch.sin(draws * (torch.pi / 2)) ** 2  # the inverse of Beta(0.5, 0.5)'s distribution function
    return blend(values, partner, torch.maximum(share, 1 - share))


def blend(values: Tensor, partner: Tensor, share: Tensor) -> Tensor:
    """Each row keeps its `share` [B] and takes the rest from its partner."""
    return torch.lerp(values[partner], values, share.view(-1, *[1] * (values.ndim - 1)).to(values.dtype))
