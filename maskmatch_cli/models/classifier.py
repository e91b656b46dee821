"""A timm model with its input normalisation: images in [0, 1] in, logits out."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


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
        self.drop_rows = False  # see `on_rows`; the engine turns it on where it pays

    @property
    def classes(self) -> int:
        return self.backbone.num_classes

    def normalize(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def features(self, images: Tensor, path_draws: Tensor | None = None) -> Tensor:
        """What the head sees: [B, D]. path_draws: [B, depth, 2]; without them drop-path is off."""
        tokens = self.backbone.forward_features(self.normalize(images))
        return self.backbone.forward_head(tokens, pre_logits=True)

    def descriptors(self, images: Tensor) -> Tensor:
        """Summaries of each image for the neighbour graph: [B, K, D]. The last one is `features`."""
        return self.features(images)[:, None]

    def forward(self, images: Tensor, path_draws: Tensor | None = None) -> Tensor:
        features = self.features(images, path_draws)
        head = self.backbone.get_classifier()
        if not isinstance(head, nn.Linear):
            return head(features).float()
        # Thresholds compare confidences near 1, which half-precision logits would blur.
        with torch.autocast("cpu" if features.is_meta else features.device.type, enabled=False):
            return head(features.to(head.weight.dtype))
