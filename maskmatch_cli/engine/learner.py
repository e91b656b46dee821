"""One optimisation step under mixed precision, and the state that steps carry."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from maskmatch_cli.engine.hardware import Hardware
from maskmatch_cli.engine.optimizer import build_optimizer, lr_factor
from maskmatch_cli.methods.base import Batch, Method
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.recipe.fields import settled
from maskmatch_cli.recipe.schema import OptimizerSettings


class Learner:
    def __init__(self, method: Method, settings: OptimizerSettings, steps: int, hardware: Hardware) -> None:
        self.method = method.to(hardware.device).train()
        self.settings, self.steps, self.hardware = settings, steps, hardware
        self.parameters = list(method.parameters())
        self.optimizer = build_optimizer(method, method.classifier.depth, settings)
        # fp16 gradients underflow unless the loss is scaled up. With a fused optimizer this reads nothing back.
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        self.decay: float = settled(settings.ema)
        self.average = deepcopy(method.classifier).requires_grad_(False) if self.decay else None
        self._sums: dict[str, Tensor] = {}
        self._summed = 0

    @property
    def result(self) -> Classifier:
        """The model that is evaluated and kept."""
        return self.average or self.method.classifier

    def step(self, batch: Batch, step: int) -> None:
        factor = lr_factor(step, self.steps, self.settings)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        with self.hardware.autocast():
            loss, statistics = self.method(batch)
        self.scaler.scale(loss).backward()
        if self.settings.clip:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.parameters, self.settings.clip, foreach=loss.device.type != "mps")
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        with torch.no_grad():
            if self.average:
                live = self.method.classifier
                torch._foreach_lerp_([*self.average.parameters()], [*live.parameters()], 1 - self.decay)
                for ours, theirs in zip(self.average.buffers(), live.buffers(), strict=True):
                    ours.copy_(theirs)
            for name, value in (statistics | {"loss": loss}).items():
                self._sums[name] = self._sums.get(name, 0) + value.float()
        self._summed += 1

    def take_means(self) -> dict[str, Any]:
        """The statistics' means since the last call. This waits for the device."""
        means = {name: (total / self._summed).tolist() for name, total in self._sums.items()}
        self._sums, self._summed = {}, 0
        return means

    def is_finite(self) -> bool:
        return bool(torch.stack([p.detach().sum() for p in self.parameters]).isfinite().all())

    def state(self) -> dict[str, Any]:
        """All but `result`, which the checkpoint holds as its model."""
        return {
            "method": self.method.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "sums": self._sums,
            "summed": self._summed,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.method.load_state_dict(state["method"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self._sums = {name: total.to(self.hardware.device) for name, total in state["sums"].items()}
        self._summed = state["summed"]
