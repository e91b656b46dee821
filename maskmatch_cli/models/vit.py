"""The classifier for timm's plain vision transformers, which can also encode part of an image."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Attention, PatchEmbed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from maskmatch_cli.models.blocks import residual_stream
from maskmatch_cli.models.classifier import Classifier

_DESCRIBED_DEPTHS = 5


def is_plain_vit(model: Any) -> bool:
    return (
        type(model) is VisionTransformer
        and type(model.patch_embed) is PatchEmbed
        and all(type(b) is Block and type(b.attn) is Attention and b.attn.gate is None for b in model.blocks)
    )


class ViTClassifier(Classifier):
    resampling: Tensor

    def __init__(
        self, backbone: nn.Module, mean: Sequence[float], std: Sequence[float], drop_path: float = 0.0
    ) -> None:
        super().__init__(backbone, mean, std)
        self.depth = len(self.backbone.blocks)
        self.patch_size: int = self.backbone.patch_embed.patch_size[0]
        self.grid: int = self.backbone.patch_embed.grid_size[0]
        self.prefix: int = self.backbone.num_prefix_tokens  # class and register tokens
        self.drop_rates = [drop_path * index / max(self.depth - 1, 1) for index in range(self.depth)]

    def accept_size(self, size: int) -> None:
        """Lets it take images of this smaller size too."""
        unit_images = torch.eye(self.grid**2).view(1, -1, self.grid, self.grid)
        resampled = F.interpolate(unit_images, size // self.patch_size, mode="bicubic", antialias=True)
        # As a matrix, the resampling of the position embeddings has a gradient on every device.
        self.register_buffer("resampling", resampled[0].flatten(1).T.to(self.mean), persistent=False)

    def freeze(self, blocks: int) -> None:
        """No gradient reaches the first `blocks` blocks, or the embeddings below them."""
        backbone = self.backbone
        below = (backbone.patch_embed, backbone.pos_embed, backbone.cls_token, backbone.reg_token, backbone.norm_pre)
        for part in (*below, backbone.blocks[:blocks]):
            if part is not None:
                part.requires_grad_(False)

    def patches(self, images: Tensor) -> Tensor:
        """Normalised pixels by patch: [B, N, C * P * P]."""
        cells = (-1, self.patch_size)
        pixels = self.normalize(images).unflatten(3, cells).unflatten(2, cells)  # [B, C, G, P, G, P]
        return pixels.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)

    def images(self, patches: Tensor) -> Tensor:
        """The inverse of `patches`."""
        cells = patches.unflatten(2, (-1, self.patch_size, self.patch_size)).unflatten(
            1, (math.isqrt(patches.shape[1]), -1)
        )
        return cells.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3) * self.std + self.mean

    def encode(self, patches: Tensor, visible: Tensor, path_draws: Tensor | None = None) -> Tensor:
        """Tokens of the `visible` [B, V] patches, which see no others: [B, prefix + V, D]."""
        x = self._embed(patches)
        kept = x[:, self.prefix :].gather(1, visible[..., None].expand(-1, -1, x.shape[2]))
        *_, x = self._blocks(torch.cat([x[:, : self.prefix], kept], 1), path_draws)
        return self.backbone.norm(x)

    def features(self, images: Tensor, path_draws: Tensor | None = None) -> Tensor:
        class_token_only = self.backbone.global_pool == "token"
        for x in self._blocks(self._embed(self.patches(images)), path_draws, class_token_only):
            last = x
        return self._finish(last)

    def descriptors(self, images: Tensor) -> Tensor:
        """At five depths: the patch tokens' mean and standard deviation, and the first token.

        Early depths tell texture and late ones objects. Stored heads read these, so their meaning must not change.
        """
        stride = max(self.depth // (_DESCRIBED_DEPTHS + 1), 1)
        depths = range(self.depth - 1, -1, -stride)[:_DESCRIBED_DEPTHS]
        parts = []
        for index, x in enumerate(self._blocks(self._embed(self.patches(images)))):
            if index in depths:
                tokens = self.backbone.norm(x).to(self.mean.dtype)
                mean = tokens[:, self.prefix :].mean(1)
                deviation = (tokens[:, self.prefix :] - mean[:, None]).square().mean(1).sqrt()
                parts += [mean, deviation, tokens[:, 0]]
        return torch.stack([*parts[:-1], self._finish(x)], 1)

    def _embed(self, patches: Tensor) -> Tensor:
        embed = self.backbone.patch_embed
        x = embed.norm(F.linear(patches, embed.proj.weight.flatten(1), embed.proj.bias))
        if self.backbone.dynamic_img_size:  # such a model takes its patches as a grid, and resamples by itself
            x = self.backbone._pos_embed(x.unflatten(1, (math.isqrt(x.shape[1]), -1)))
        elif x.shape[1] == self.grid**2:
            x = self.backbone._pos_embed(x)
        else:
            x = self._with_resampled_positions(x)
        return residual_stream(self.backbone.norm_pre(x))

    def _with_resampled_positions(self, x: Tensor) -> Tensor:
        """For the patch tokens [B, N, D] of a smaller image than the model's own."""
        backbone = self.backbone
        prefix = [
            token.expand(len(x), -1, -1) for token in (backbone.cls_token, backbone.reg_token) if token is not None
        ]
        if backbone.pos_embed is None:
            return torch.cat([*prefix, x], 1)
        own, positions = backbone.pos_embed[0].tensor_split([-(self.grid**2)])
        x = torch.cat([*prefix, x + self.resampling @ positions], 1)
        return x + F.pad(own, (0, 0, 0, x.shape[1] - len(own)))

    def _blocks(self, x: Tensor, path_draws: Tensor | None = None, class_token_only: bool = False) -> Iterator[Tensor]:
        for index, (block, rate) in enumerate(zip(self.backbone.blocks, self.drop_rates, strict=True)):
            scales = None
            if rate and path_draws is not None:
                scales = (path_draws[:, index] >= rate).to(path_draws.dtype) / (1 - rate)
            x = self.run_block(block, x, scales, class_token_only and index == self.depth - 1, self.drop_rows)
            yield x

    def _finish(self, x: Tensor) -> Tensor:
        return self.pool(self.backbone.norm(x.to(self.mean.dtype)))
