"""What the benchmark scripts share."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

if sys.platform == "linux":  # by Python's default, each of a peer's loader workers would first import torch again
    multiprocessing.set_start_method("fork", force=True)

# A model so small that a timing is that of the data path.
TINY_MODEL = {"model.name": "test_vit", "model.pretrained": False, "model.image_size": 32, "model.patch_size": 16}


class Measured(NamedTuple):
    result: dict
    seconds: float
    megabytes: float  # the peak, apart from memory-mapped files


def settings(overrides: dict) -> list[str]:
    return [word for key, value in overrides.items() for word in ("--set", f"{key}={json.dumps(value)}")]


def maskmatch(*arguments, overrides=None, cache=None, log=subprocess.DEVNULL) -> Measured:
    """Runs one command with `--json` in a new process. `cache` replaces the usual cache folder."""
    command = [sys.executable, "-m", "maskmatch_cli", *map(str, arguments), "--json", *settings(overrides or {})]
    environment = os.environ | ({"MASKMATCH_CACHE": str(cache)} if cache else {})
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log)
    while True:
        try:
            output, _ = process.communicate(timeout=0.1)
            break
        except subprocess.TimeoutExpired:
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
    if process.returncode:
        sys.exit(f"Failed: {' '.join(command)}")
    return Measured(json.loads(output), time.perf_counter() - began, peak / 2**20)


def class_folders(root: Path) -> dict[str, list[Path]]:
    return {folder.name: sorted(folder.iterdir()) for folder in sorted(root.iterdir()) if folder.is_dir()}


def link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.symlink_to(source.absolute())


def peak_bytes(device: str) -> int:
    """Of this process so far: on the GPU, or resident on the host. Its worker processes do not count."""
    import resource

    import torch

    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@contextmanager
def timed(name: str):
    began = time.perf_counter()
    yield
    print(f"{name}: {time.perf_counter() - began:.1f} s; peak so far {peak_bytes('cpu') / 2**30:.1f} GiB", flush=True)
