"""State that methods keep from step to step, in fixed shapes."""

import torch
from torch import Tensor, nn


class Queue(nn.Module):
    """The last `length` tensors pushed, in no order. It starts as zeros."""

    values: Tensor
    pushed: Tensor

    def __init__(self, length: int, *shape: int) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(length, *shape))
        self.register_buffer("pushed", torch.zeros(1, dtype=torch.long))

    def push(self, value: Tensor) -> None:
        self.values.index_copy_(0, self.pushed % len(self.values), value.detach()[None])
        self.pushed += 1


def write_rows(bank: Tensor, index: Tensor, values: Tensor) -> None:
    """`bank[index] = values`, where the last of a repeated index wins on every device."""
    last = ((index[:, None] == index) * torch.arange(1, len(index) + 1, device=index.device)).argmax(1)
    bank.index_copy_(0, index, values.detach()[last])
