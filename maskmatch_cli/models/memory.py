"""The device memory that a training step needs, counted without running one."""

from dataclasses import dataclass

import torch
from torch import nn

_BYTES_A_PARAMETER = 20  # the weight, its gradient, Adam's two moments and the weight average, in fp32
_NO_OUTPUT_OF_THEIR_OWN = (nn.Identity, nn.Dropout, nn.Flatten)


@dataclass(frozen=True)
class Footprint:
    parameters: int
    activations: int  # values that the backward pass keeps of one image

    def bytes(self, images: float, dtype: torch.dtype) -> float:
        """`images` pass through the model with gradient."""
        return _BYTES_A_PARAMETER * self.parameters + images * self.activations * dtype.itemsize


def footprint(model: nn.Module, image_size: int) -> Footprint:
    """`model` is on the meta device. Every layer's output counts as kept."""
    sizes: list[int] = []
    layers = [one for one in model.modules() if not [*one.children()] and not isinstance(one, _NO_OUTPUT_OF_THEIR_OWN)]
    for layer in layers:
        layer.register_forward_hook(lambda _, __, out: sizes.append(out.numel() if torch.is_tensor(out) else 0))
    model.eval()(torch.empty(1, 3, image_size, image_size, device="meta"))
    return Footprint(sum(parameter.numel() for parameter in model.parameters()), sum(sizes))
