"""Why an NVIDIA GPU that is present cannot be used, and the command that mends it."""

import os
import shutil
import subprocess
from functools import cache

import torch

_INSTALL = "pip install --force-reinstall {} torchvision --index-url https://download.pytorch.org/whl/{}"
# CUDA 13 needs compute capability 7.5 and driver 580. torch 2.14 is the last with a build for CUDA 12.
_FOR_NEW, _FOR_OLD = _INSTALL.format("torch", "cu130"), _INSTALL.format('"torch<2.15"', "cu126")
_NEW_CAPABILITY, _NEW_DRIVER, _TOO_NEW_FOR_CUDA_12 = 7.5, 580, 10.0


def unusable_gpu() -> str | None:
    """A sentence or two if there is one, and None if the GPU works or there is none."""
    if torch.cuda.is_available():
        major, minor = torch.cuda.get_device_capability()
        built = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
        if torch.version.hip or not built or 10 * major + minor >= min(built):
            return None
        return f"This torch has no kernels for the {torch.cuda.get_device_name()}. Run: {_FOR_OLD}"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (card := _listed_card()):
        return None
    name, driver, capability = card
    cause = "this torch was built without CUDA"
    if torch.version.cuda:
        if driver >= _NEW_DRIVER or torch.version.cuda.startswith("12."):
            return (
                f"The {name} is hidden from torch. Check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` reports no fault."
            )
        cause = f"its driver, {driver}, is older than the {_NEW_DRIVER} that this torch needs"
    is_old = capability < _NEW_CAPABILITY or (driver < _NEW_DRIVER and capability < _TOO_NEW_FOR_CUDA_12)
    update = "" if is_old or driver >= _NEW_DRIVER else f"Update the driver to {_NEW_DRIVER} or later. "
    return f"The {name} cannot be used: {cause}. {update}Run: {_FOR_OLD if is_old else _FOR_NEW}"


@cache
def _listed_card() -> tuple[str, int, float] | None:
    """The first card's name, driver version and compute capability, as the driver's own tool gives them."""
    if not (tool := shutil.which("nvidia-smi")):
        return None
    command = [tool, "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout
        name, driver, capability = answer.splitlines()[0].rsplit(", ", 2)
        return name, int(driver.partition(".")[0]), float(capability)
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return None
