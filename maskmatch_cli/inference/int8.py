"""Transformer blocks whose large matrix products are int8, which CPUs with VNNI compute twice as fast as bf16.

The scales come from generated images, so an image's result depends neither on its batch nor on the data set.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.layers import Mlp
from torch import Tensor, nn

from maskmatch_cli.models.blocks import attend, run_block
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.models.vit import ViTClassifier

_NARROWEST = 192  # narrower products are too small to gain
_IMAGES, _TOKENS = 4, 1024  # the most that set the scales
_HEADROOM = 1.3  # real images reach larger values than the generated ones
_MOST_ERROR = 0.1  # as a share of a layer's output. A layer that int8 would change more stays as it is
_GELU_MINIMUM = -0.17


class Range(NamedTuple):
    """The levels -128 to 127 stand for `centre + step * level`, in each channel."""

    centre: Tensor
    step: Tensor

    def levels(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.step


class Product:
    """A linear layer that takes its input as uint8 levels."""

    def __init__(self, weight: Tensor, bias: Tensor, levels: Range, inputs: Tensor) -> None:
        """`inputs` [n, K] are typical ones. The bias makes the output exact for their mean."""
        scaled, mean = weight * levels.step, inputs.mean(0)
        scales = scaled.abs().amax(1).clamp(min=1e-12) / 127
        rounded = (scaled / scales[:, None]).round()
        corrected = F.linear(mean, weight, bias) - scales * (rounded @ (levels.levels(mean) + 128))
        packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)
        self._weights = (packed, scales, torch.zeros(len(weight), dtype=torch.long), corrected)
        sample = inputs[::8]
        exact = F.linear(sample, weight, bias)
        error = self(_rounded(levels.levels(sample)), torch.float32) - exact
        self.accurate = bool(error.norm() <= _MOST_ERROR * (exact - exact.mean(0)).norm())

    def __call__(
        self, x: Tensor, dtype: torch.dtype | None, then: str = "none", step: float = 1, zero: int = 0
    ) -> Tensor:
        """`then` names an activation. With no `dtype` the result is uint8 too, by `step` and `zero`."""
        return torch.ops.onednn.qlinear_pointwise(x, 1.0, 0, *self._weights, step, zero, dtype, then, [], "none")


class Int8Block(nn.Module):
    """Every change of scale is folded into the weights before it, so little but the products is left to compute."""

    def __init__(self, block: Any, inputs: dict[nn.Module, Tensor], dtype: torch.dtype) -> None:
        """`inputs` are typical ones of each linear layer. Attention is computed in `dtype`."""
        super().__init__()
        attention, mlp = block.attn, block.mlp
        self.heads, self.dtype, self.eps = attention.num_heads, dtype, block.norm1.eps
        ranges = {layer: input_range(layer, inputs[layer]) for layer in (attention.qkv, attention.proj, mlp.fc1)}
        self.norms = [
            (norm.weight / levels.step, levels.levels(norm.bias))
            for norm, levels in ((block.norm1, ranges[attention.qkv]), (block.norm2, ranges[mlp.fc1]))
        ]
        # GELU's output is rounded inside the first product, which takes one step for all channels.
        step = (_HEADROOM * inputs[mlp.fc2].max().clamp(min=0) - _GELU_MINIMUM) / 255
        self.hidden_step, self.hidden_zero = float(step), int((-_GELU_MINIMUM / step).ceil())
        ranges[mlp.fc2] = Range((128 - self.hidden_zero) * step, step)

        def product(layer: nn.Linear, factor: Tensor | float = 1.0, shift: Tensor | float = 0.0) -> Product:
            """Gives `(layer(x) - shift) * factor`."""
            bias = layer(torch.zeros(layer.in_features))
            return Product((layer.weight.T * factor).T, (bias - shift) * factor, ranges[layer], inputs[layer])

        # Attention averages the values, so values that are levels give levels.
        centre, step = ranges[attention.proj]
        factor = torch.cat([torch.full_like(step, attention.scale), torch.ones_like(step), 1 / step])
        self.qkv = product(attention.qkv, factor, F.pad(centre, (2 * len(centre), 0)))
        self.proj = product(attention.proj, getattr(block.ls1, "gamma", 1.0))
        self.fc1, self.fc2 = product(mlp.fc1), product(mlp.fc2, getattr(block.ls2, "gamma", 1.0))
        self.float_fc2 = None if self.fc2.accurate else nn.Sequential(mlp.fc2, block.ls2)
        self.accurate = self.qkv.accurate and self.proj.accurate and self.fc1.accurate

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        qkv = self.qkv(self._normalised(x, 0), self.dtype).unflatten(2, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        mixed = attend(query, key, value, scale=1).transpose(1, 2)  # [B, N, H, D / H]
        x = self.proj(_rounded(x.new_empty(mixed.shape).copy_(mixed).flatten(2)), x.dtype).add_(x)
        levels = self._normalised(x, 1)
        if self.float_fc2:
            return self.float_fc2(self.fc1(levels, self.dtype, "gelu")) + x
        return self.fc2(self.fc1(levels, None, "gelu", self.hidden_step, self.hidden_zero), x.dtype).add_(x)

    def _normalised(self, x: Tensor, branch: int) -> Tensor:
        return _rounded(F.layer_norm(x, x.shape[-1:], *self.norms[branch], self.eps))


@torch.no_grad()
def quantize_blocks(classifier: Classifier, dtype: torch.dtype) -> None:
    """Replaces those blocks of a plain ViT that gain from int8 and bear it."""
    if not isinstance(classifier, ViTClassifier) or classifier.backbone.embed_dim < _NARROWEST:
        return
    count = min(max(_TOKENS // classifier.grid**2, 1), _IMAGES)
    images = generated_images(count, len(classifier.mean), classifier.grid * classifier.patch_size)
    inputs, blocks = layer_inputs(classifier, images), classifier.backbone.blocks
    if not all(values.sum().isfinite() for values in inputs.values()):  # a model that training has ruined
        return
    # The first block is left out: it sees raw pixels, whose range no generated image foretells.
    for index, block in list(enumerate(blocks))[1:]:
        if is_plain(block) and (quantized := Int8Block(block, inputs, dtype)).accurate:
            blocks[index] = quantized
    classifier.run_block = _run_either


def _run_either(block: nn.Module, x: Tensor, *options: Any) -> Tensor:
    return block(x) if isinstance(block, Int8Block) else run_block(block, x, *options)


def _rounded(levels: Tensor) -> Tensor:
    """Overwrites `levels`. torch converts to int8 far faster than to uint8, and flipping the sign bit adds 128."""
    return levels.round_().clamp_(-128, 127).to(torch.int8).view(torch.uint8).bitwise_xor_(128)


def input_range(layer: nn.Linear, inputs: Tensor) -> Range:
    """SmoothQuant (Xiao et al., 2023): the weights take over half of the channels' differences in range."""
    centre = inputs.mean(0)
    reach, norms = (inputs - centre).abs_().amax(0), layer.weight.norm(dim=0)
    reach, norms = reach + 0.3 * reach.median() + 1e-6, norms + 0.1 * norms.median() + 1e-6
    step = (reach / norms).sqrt()
    return Range(centre, step * _HEADROOM * (reach / step).max() / 127)


def is_plain(block: Any) -> bool:
    attention, mlp = block.attn, block.mlp
    return (
        type(mlp) is Mlp
        and type(mlp.act).__name__ == "GELU"
        and getattr(mlp.act, "approximate", "none") == "none"
        and all(isinstance(norm, nn.LayerNorm) and norm.bias is not None for norm in (block.norm1, block.norm2))
        and all(
            isinstance(norm, nn.Identity) for norm in (attention.q_norm, attention.k_norm, attention.norm, mlp.norm)
        )
    )


def layer_inputs(classifier: ViTClassifier, images: Tensor) -> dict[nn.Module, Tensor]:
    """What each linear layer takes on `images`: [tokens, channels]."""
    inputs: dict[nn.Module, Tensor] = {}
    layers = [module for module in classifier.backbone.blocks.modules() if isinstance(module, nn.Linear)]
    hooks = [one.register_forward_pre_hook(lambda one, x: inputs.update({one: x[0].flatten(0, 1)})) for one in layers]
    classifier.descriptors(images)
    for hook in hooks:
        hook.remove()
    return inputs


def generated_images(count: int, channels: int, size: int) -> Tensor:
    """Noise at every scale, as in photographs; every other image has hard edges. [count, channels, size, size]."""
    generator, images = torch.Generator().manual_seed(0), torch.zeros(count, channels, size, size)
    for cells in (2, 4, 8, 16, 32, 64, 128):
        noise = F.interpolate(torch.randn(count, channels, cells, cells, generator=generator), size, mode="bicubic")
        noise = 1.5 * noise.mean(1, keepdim=True) + 0.4 * noise
        noise[::2] = 2.0 * (noise[::2] > 1)
        images += noise / cells**0.15
    deviation, mean = torch.std_mean(images, (1, 2, 3), keepdim=True)
    return (0.45 + 0.25 * (images - mean) / deviation).clamp(0, 1)
