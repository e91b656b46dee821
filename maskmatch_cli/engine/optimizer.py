"""AdamW with layer decay, and the learning-rate schedule."""

import math
import re
from typing import Any

import torch
from torch import nn

from maskmatch_cli.recipe.schema import OptimizerSettings

_EMBEDDINGS = ("patch_embed", "pos_embed", "cls_token", "reg_token", "norm_pre")


class Optimizer(torch.optim.AdamW):
    """Its rates are views of one tensor on the device, so that a replayed step sees them change."""

    def __init__(self, method: nn.Module, depth: int, settings: OptimizerSettings, capturable: bool) -> None:
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in method.named_parameters():
            peak = settings.lr * settings.layer_decay ** _levels_below_head(name, depth)
            exempt = parameter.ndim <= 1 or name.endswith(_EMBEDDINGS)
            groups.setdefault((peak, 0.0 if exempt else settings.weight_decay), []).append(parameter)
        self._peaks = torch.tensor([peak for peak, _ in groups], device=parameter.device)
        self._rates = self._peaks.clone()
        tables = [
            {"params": parameters, "lr": rate, "weight_decay": decay}
            for ((_, decay), parameters), rate in zip(groups.items(), self._rates, strict=True)
        ]
        super().__init__(tables, fused=True, capturable=capturable)

    def scale_rates(self, factor: float) -> None:
        torch.mul(self._peaks, factor, out=self._rates)

    def restore(self, stored: dict[str, Any]) -> None:
        """Takes the moments only: the rest follows from the recipe and from today's hardware."""
        self.load_state_dict(self.state_dict() | {"state": stored["state"]})
        for group, rate in zip(self.param_groups, self._rates, strict=True):
            group["lr"] = rate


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
