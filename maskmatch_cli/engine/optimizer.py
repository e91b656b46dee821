"""AdamW with layer decay, and the learning-rate schedule."""

import math
import re

import torch
from torch import nn

from maskmatch_cli.recipe.schema import OptimizerSettings

_EMBEDDINGS = ("patch_embed", "pos_embed", "cls_token", "reg_token", "norm_pre")


def build_optimizer(method: nn.Module, depth: int, settings: OptimizerSettings) -> torch.optim.AdamW:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in method.named_parameters():
        scale = settings.layer_decay ** _levels_below_head(name, depth)
        exempt = parameter.ndim <= 1 or name.endswith(_EMBEDDINGS)
        groups.setdefault((scale, 0.0 if exempt else settings.weight_decay), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "peak_lr": settings.lr * scale, "weight_decay": decay}
            for (scale, decay), parameters in groups.items()
        ],
        fused=True,
    )


def _levels_below_head(name: str, depth: int) -> int:
    """0 for the head and a method's own parts, 1 for the last block, depth + 1 for the embeddings."""
    inner = name.removeprefix("classifier.backbone.")
    if inner == name or not depth:
        return 0
    if block := re.match(r"blocks\.(\d+)\.", inner):
        return depth - int(block[1])
    return depth + 1 if inner.startswith(_EMBEDDINGS) else int(inner.startswith("norm."))


def lr_factor(step: int, steps: int, settings: OptimizerSettings) -> float:
    """A linear rise from 0, then the arc of a cosine from 1 down to `final_lr`."""
    warmup = round(settings.warmup * steps)
    if step < warmup:
        return step / warmup
    return math.cos(math.acos(settings.final_lr) * (step - warmup) / (steps - warmup))
