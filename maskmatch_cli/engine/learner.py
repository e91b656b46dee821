"""One optimisation step under mixed precision, and the state that steps carry."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from maskmatch_cli.devices import ranks
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.engine.acceleration import Acceleration, CapturedStep, compiled_block
from maskmatch_cli.engine.meters import Meters
from maskmatch_cli.engine.optimizer import Optimizer, lr_factor
from maskmatch_cli.methods.base import Batch, Method
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.recipe.schema import OptimizerSettings


class Learner:
    def __init__(
        self, method: Method, settings: OptimizerSettings, steps: int, hardware: Hardware, acceleration: Acceleration
    ) -> None:
        self.method = method.to(hardware.device).train()
        self.settings, self.steps, self.hardware = settings, steps, hardware
        self.parameters = list(method.parameters())
        self.optimizer = Optimizer(method, method.classifier.depth, settings, acceleration.captured)
        # fp16 gradients underflow unless the loss is scaled up. With a fused optimizer this reads nothing back.
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        if acceleration.compiled:
            method.classifier.run_block = compiled_block()
        self.decay: float = settings.ema
        self.average = deepcopy(method.classifier).requires_grad_(False) if self.decay else None
        method.follow(self.result)
        self.meters = Meters()
        self._forward: nn.Module = DistributedDataParallel(method) if ranks.count() > 1 else method
        self.replay: Callable[[Batch], None] | None = None
        if acceleration.captured:
            self.replay = CapturedStep(self.update, hardware.device, self._changing_tensors, self._abandon_step)

    @property
    def result(self) -> Classifier:
        """The model that is evaluated and kept."""
        return self.average or self.method.classifier

    def step(self, batch: Batch, step: int) -> None:
        self.optimizer.scale_rates(lr_factor(step, self.steps, self.settings))
        (self.replay or self.update)(batch)

    def update(self, batch: Batch) -> None:
        """All of a step's work on the device. What differs between steps arrives as tensors, so it can be replayed."""
        with self.hardware.autocast():
            loss, statistics = self._forward({name: value for name, value in batch.items() if name != "hidden"})
        self.scaler.scale(loss).backward()
        if self.settings.clip:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.settings.clip, foreach=loss.device.type != "mps")
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        with torch.no_grad():
            if self.average:
                live = self.method.classifier
                torch._foreach_lerp_([*self.average.parameters()], [*live.parameters()], 1 - self.decay)
                torch._foreach_copy_([*self.average.buffers()], [*live.buffers()])
            self.meters.add(statistics | {"loss": loss}, batch.get("hidden"))

    def _changing_tensors(self) -> list[Tensor]:
        modules = (self.method, *([self.average] if self.average else ()))
        tensors = [tensor for module in modules for tensor in (*module.parameters(), *module.buffers())]
        tensors += [tensor for state in self.optimizer.state.values() for tensor in state.values()]
        scale = (self.scaler._scale, self.scaler._growth_tracker) if self.scaler.is_enabled() else ()
        return [*tensors, *self.meters.sums.values(), *(tensor for tensor in scale if tensor is not None)]

    def _abandon_step(self) -> None:
        self.optimizer.zero_grad()
        self.scaler.update(self.scaler.get_scale())

    def is_finite(self) -> bool:
        """Of the weights, and of the losses since the last log line."""
        sums: list[Tensor] = [p.detach().sum() for p in self.parameters]
        return bool(torch.stack([*sums, self.meters.sums["loss"]]).isfinite().all())

    def state(self) -> dict[str, Any]:
        """All but `result`, which the checkpoint holds as its model."""
        parts: dict[str, Any] = {"method": self.method, "optimizer": self.optimizer, "scaler": self.scaler}
        return {name: part.state_dict() for name, part in parts.items()} | self.meters.state()

    def restore(self, state: dict[str, Any]) -> None:
        self.method.load_state_dict(state["method"])
        self.optimizer.restore(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.meters.restore(state, self.hardware.device)
