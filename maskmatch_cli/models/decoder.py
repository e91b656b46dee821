"""The MAE decoder. It exists during training only."""

import torch
from timm.layers import LayerNorm, build_sincos2d_pos_embed
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from maskmatch_cli.models.blocks import RunBlock, run_block
from maskmatch_cli.models.vit import ViTClassifier

_HEAD_WIDTH = 32


class Decoder(nn.Module):
    positions: Tensor

    def __init__(self, encoder: ViTClassifier, grid: int, depth: int, width: int | None = None) -> None:
        super().__init__()
        encoder_width = encoder.backbone.embed_dim
        width = width or max(encoder_width // 2 // _HEAD_WIDTH, 1) * _HEAD_WIDTH
        self.prefix = encoder.prefix
        self.embed = nn.Linear(encoder_width, width)
        self.mask_token = nn.Parameter(torch.randn(width) * 0.02)
        self.register_buffer("positions", build_sincos2d_pos_embed([grid] * 2, width), persistent=False)
        self.blocks = nn.ModuleList(Block(width, width // _HEAD_WIDTH, qkv_bias=True) for _ in range(depth))
        self.norm = LayerNorm(width)
        self.pixels = nn.Linear(width, len(encoder.mean) * encoder.patch_size**2)

    def forward(self, encoded: Tensor, masked: Tensor, visible: Tensor, run: RunBlock = run_block) -> Tensor:
        """encoded: [B, prefix + V, D]. masked: [B, M] and visible: [B, V] patch numbers. Returns [B, M, pixels].

        Attention ignores order, so the tokens need their positions but need not be put back in place.
        """
        x = self.embed(encoded)
        seen = x[:, self.prefix :] + self.positions[visible]
        x = torch.cat([self.mask_token + self.positions[masked], x[:, : self.prefix], seen], 1).to(x.dtype)
        for block in self.blocks:
            x = run(block, x)
        return self.pixels(self.norm(x[:, : masked.shape[1]]))
