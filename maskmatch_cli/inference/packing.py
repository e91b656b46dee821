"""A copy of a classifier for inference, laid out once for the hardware."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.inference.int8 import quantize_blocks
from maskmatch_cli.models.blocks import run_block
from maskmatch_cli.models.classifier import Classifier


class PackedLinear(nn.Module):
    """Keeps its weight in oneDNN's own layout, which `nn.Linear` rebuilds on every call."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().to(dtype))
        self.bias = None if linear.bias is None else linear.bias.detach().to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x.to(self.weight.dtype), self.weight, self.bias, "none", [], "")


def packed_copy(classifier: Classifier, hardware: Hardware) -> Classifier:
    """A copy in evaluation mode that shares the weights. Use it under `hardware.autocast()`, until they change."""
    copy = deepcopy(classifier, {id(parameter): parameter for parameter in classifier.parameters()}).eval()
    copy.run_block = run_block  # batches of every size pass through it, and each would be compiled anew
    if hardware.int8:
        quantize_blocks(copy, hardware.dtype)
    if copy.depth and hardware.device.type == "cpu" and hardware.precision != "fp16" and hardware.has_bf16_cpu():
        for parent in list(copy.backbone.blocks.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Linear:
                    setattr(parent, name, PackedLinear(child, hardware.dtype))
    return copy
