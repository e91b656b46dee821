"""A forward pass over the weights of timm's transformer block.

timm's own draws drop-path from the global generator and always computes every token. This one takes
drop-path as a tensor and can stop at the class token.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from maskmatch_cli.models.rows import on_rows

RunBlock = Callable[..., Tensor]

# Past this length the N x N scores no longer stay in a CPU's cache, and the fused kernel wins.
_PLAIN_ATTENTION_TOKENS = 300
_CACHED_SCORES = 2**18  # a thread


def run_block(
    block: Any, x: Tensor, scales: Tensor | None = None, first_only: bool = False, drop_rows: bool = False
) -> Tensor:
    """x: [B, N, D]. scales: [B, 2], each residual branch's drop-path factor."""
    branches = (
        (lambda x: _attention(block.attn, block.norm1(x), first_only), block.ls1),
        (lambda x: block.mlp(block.norm2(x)), block.ls2),
    )
    for index, (branch, layer_scale) in enumerate(branches):
        factor = getattr(layer_scale, "gamma", None)  # [D]
        if scales is None:
            update = branch(x)
        else:
            scale = scales[:, index, None, None]  # [B, 1, 1]
            update = on_rows(branch, scale.flatten() > 0, x, drop=drop_rows)
            factor = scale if factor is None else scale * factor
        x = x[:, :1] if first_only else x
        x = x + update if factor is None else torch.addcmul(x, update, factor.to(x.dtype))
    return x


def _attention(attention: Any, x: Tensor, first_only: bool) -> Tensor:
    qkv = attention.qkv(x).unflatten(2, (3, attention.num_heads, attention.head_dim))
    query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))  # each [B, H, N, D / H]
    query, key = attention.q_norm(query[:, :, :1] if first_only else query), attention.k_norm(key)
    mixed = attend(query, key, value, attention.scale)
    return attention.proj(attention.norm(mixed.transpose(1, 2).flatten(2)))


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Each is [B, H, N, D / H], and so is the result."""
    if key.is_mps:  # its attention is wrong for one query and permuted keys (pytorch 181133)
        query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
    if not key.is_cpu or value.dtype != torch.bfloat16 or key.shape[2] > _PLAIN_ATTENTION_TOKENS:
        return F.scaled_dot_product_attention(query, key, value, scale=scale)
    query = query if scale == 1 else query * scale
    if torch.is_grad_enabled() or not len(query):
        return (query @ key.mT).softmax(-1) @ value
    # A few images at a time, whose scores stay in the cache.
    images = max(_CACHED_SCORES * torch.get_num_threads() // (query[0, :, :, 0].numel() * key.shape[2]), 1)
    parts = zip(query.split(images), key.split(images), value.split(images), strict=True)
    return torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in parts])


def residual_stream(x: Tensor) -> Tensor:
    """Under bf16 autocast the tokens stay bf16 between blocks, which halves their memory traffic."""
    kind = x.device.type
    in_bf16 = kind != "meta" and torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.bfloat16
    return x.bfloat16() if in_bf16 else x
