"""A timm model with its input normalisation: images in [0, 1] in, logits out."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from maskmatch_cli.models.blocks import RunBlock, run_block


class Classifier(nn.Module):
    """Serves any timm model through timm's own forward pass."""

    mean: Tensor
    std: Tensor
    depth = 0  # blocks that take drop-path draws

    def __init__(self, backbone: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.backbone: Any = backbone
        self.register_buffer("mean", torch.tensor(mean)[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor(std)[:, None, None], persistent=False)
        self.run_block: RunBlock = run_block  # the engine may put a compiled one in its place
        self.drop_rows = False  # see `on_rows`; `place` turns it on where it pays
        self.descriptor_head: nn.Linear | None = None  # a frozen model's, which takes the place of the last layer
        self._layout = _fastest_safe_layout(backbone)

    @property
    def classes(self) -> int:
        return self.backbone.num_classes

    @property
    def linear(self) -> nn.Linear | None:
        """The last layer. Where a model ends in anything else, its logits serve as its features."""
        last = self.backbone.get_classifier() if self.classes else None
        return last if isinstance(last, nn.Linear) else None

    @property
    def width(self) -> int:
        return self.linear.in_features if self.linear else self.classes

    def place(self, device: torch.device) -> Self:
        """Moves the model to `device`. On a CPU it then skips the rows of a batch that have no weight."""
        # Under BatchNorm a skipped row would change the others' statistics.
        batch_norm = any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in self.modules())
        self.drop_rows = device.type == "cpu" and not batch_norm
        if device.type == "mps":  # its BatchNorm gradients are wrong with channels last (pytorch 175189)
            self._layout = torch.contiguous_format
        return self.to(device)

    def weights(self) -> dict[str, Tensor]:
        """The timm model's weights on the CPU, as a checkpoint holds them."""
        return {name: tensor.cpu() for name, tensor in self.backbone.state_dict().items()}

    def normalize(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def features(self, images: Tensor, path_draws: Tensor | None = None) -> Tensor:
        """What the head sees: [B, D]. path_draws: [B, depth, 2]; without them drop-path is off."""
        tokens = self.backbone.forward_features(self.normalize(images).contiguous(memory_format=self._layout))
        return self.pool(tokens)

    def pool(self, tokens: Tensor) -> Tensor:
        return self.backbone.forward_head(tokens, pre_logits=bool(self.linear)).to(self.mean.dtype)

    def descriptors(self, images: Tensor) -> Tensor:
        """Summaries of each image for label inference: [B, K, D]. The last one is `features`."""
        return self.features(images)[:, None]

    def head(self, features: Tensor) -> Tensor:
        # Thresholds compare confidences near 1, which half-precision logits would blur.
        with full_precision(features):
            return self.linear(features) if self.linear else features

    def forward(self, images: Tensor, path_draws: Tensor | None = None) -> Tensor:
        return self.outputs(images, path_draws)[0]

    def outputs(self, images: Tensor, path_draws: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The logits [B, C] and the final features [B, D]."""
        descriptors = self.descriptors(images) if self.descriptor_head else self.features(images, path_draws)[:, None]
        return self.logits_from(descriptors), descriptors[:, -1]

    def logits_from(self, descriptors: Tensor) -> Tensor:
        descriptors = descriptors.to(self.mean.dtype)
        if not self.descriptor_head:
            return self.head(descriptors[:, -1])
        with full_precision(descriptors):
            return self.descriptor_head(descriptors.flatten(1))

    def set_descriptor_head(self, weight: Tensor, bias: Tensor) -> None:
        """weight: [C, K * D], over all of `descriptors`."""
        self.descriptor_head = nn.Linear(weight.shape[1], len(weight), device=self.mean.device)
        self.descriptor_head.load_state_dict({"weight": weight, "bias": bias})


def _fastest_safe_layout(backbone: nn.Module) -> torch.memory_format:
    """Channels last, but for oneDNN's backward pass of a narrow, strided 1 x 1 convolution, which corrupts memory."""
    risky = any(
        isinstance(m, nn.Conv2d) and m.kernel_size == (1, 1) and m.stride != (1, 1) and m.in_channels // m.groups < 16
        for m in backbone.modules()
    )
    return torch.contiguous_format if risky else torch.channels_last


def full_precision(like: Tensor) -> torch.autocast:
    return torch.autocast("cpu" if like.is_meta else like.device.type, enabled=False)
