"""The device and the precision to compute in."""

import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import psutil
import torch

from maskmatch_cli.console import counted, notice, stderr
from maskmatch_cli.devices import ranks
from maskmatch_cli.devices.allocator import keep_freed_memory
from maskmatch_cli.devices.nvidia import unusable_gpu
from maskmatch_cli.errors import UserError

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    int8: bool = False  # whether inference may use int8 products

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        found = ["cpu"]
        if torch.backends.mps.is_available():
            found.append("mps")
        obstacle = unusable_gpu() if device == "auto" or device.startswith("cuda") else None
        if obstacle and device != "auto":
            raise UserError(obstacle)
        if obstacle:
            notice(f"Running on the CPU. {obstacle}", style="yellow")
        elif torch.cuda.is_available():
            found += [*(f"cuda:{index}" for index in range(torch.cuda.device_count())), "cuda"]
        if device == "auto":
            device = "cuda" if "cuda" in found else "mps" if "mps" in found else "cpu"
        if device not in found:
            raise UserError(
                f"The device is set to {device}, which this machine lacks. Choose from: auto, {', '.join(found)}."
            )
        chosen = torch.device(device)
        if chosen.type == "cpu":
            keep_freed_memory()
        if precision != "auto":
            return cls(chosen, precision)
        return cls(chosen, _fastest_precision(chosen), chosen.type == "cpu" and _has_vnni())

    @classmethod
    def of_rank(cls, device: str, precision: str) -> "Hardware":
        """As `choose`. Under torchrun it takes this rank's share of the machine, and joins the other ranks."""
        hardware = cls.choose(device, precision)
        if ranks.launched():
            own = f"cuda:{os.environ['LOCAL_RANK']}" if hardware.device.type == "cuda" else "cpu"
            hardware = cls.choose(own, precision)
            ranks.join(hardware.device)
            stderr.quiet |= not ranks.leads()
            if os.environ.get("OMP_NUM_THREADS") == "1":  # torchrun's default, which leaves most cores idle
                torch.set_num_threads(max(_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1))
            hardware = replace(hardware, int8=all(ranks.from_all(hardware.int8)))
        return hardware

    def exact(self) -> "Hardware":
        return Hardware(self.device, "fp32")

    @staticmethod
    def has_bf16_cpu() -> bool:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return native and torch.backends.mkldnn.is_available()

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.precision]

    def autocast(self) -> Any:
        if self.precision == "fp32":
            return torch.autocast("cpu", enabled=False)
        return torch.autocast(self.device.type, self.dtype)

    @contextmanager
    def inference(self) -> Iterator[None]:
        """As `autocast`, but fp32 means fp32: CUDA's convolutions would otherwise take TF32."""
        with ExitStack() as stack:
            if self.device.type == "cuda":
                stack.callback(setattr, torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
                torch.backends.cudnn.allow_tf32 = False
            stack.enter_context(self.autocast())
            yield

    def card_memory(self) -> int | None:
        """A CUDA card's total bytes. What is free would differ from run to run."""
        return torch.cuda.mem_get_info(self.device)[1] if self.device.type == "cuda" else None

    def memory_for_images(self) -> int:
        """Bytes of the device that the image store may take; the rest is the model's."""
        if self.device.type == "cuda":
            free, total = torch.cuda.mem_get_info(self.device)
            return min(free // 3, total // 8)
        return torch.mps.recommended_max_memory() // 8 if self.device.type == "mps" else 0

    def __str__(self) -> str:
        name = f"{platform.machine()} CPU, {counted(torch.get_num_threads(), 'thread')}"
        if self.device.type != "cpu":
            name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "Apple GPU"
        if ranks.count() > 1:
            name = f"{ranks.count()} x {name}"
        return f"{name}, {self.precision}"


def _cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def _has_vnni() -> bool:
    """Without these instructions int8 products are no faster, and their sums can overflow."""
    return torch.cpu._is_vnni_supported() and torch.backends.mkldnn.is_available()


def _fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        capability = torch.cuda.get_device_capability(device)
        return "bf16" if capability >= (8, 0) else "fp16" if capability >= (7, 0) else "fp32"
    # Without these instructions a CPU emulates bf16, which is slower than fp32.
    return "bf16" if device.type == "cpu" and Hardware.has_bf16_cpu() else "fp32"
