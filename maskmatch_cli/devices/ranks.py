"""The processes of one `torchrun` job. A lone process is a job of one, and none of this does anything.

Every rank holds the whole batch and computes the whole loss. Only the passes through the network are
divided, so thresholds, mixing and memory banks see the global batch without knowing of ranks.
"""

import atexit
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from itertools import batched
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

# The others wait while the first rank infers labels. A rank that dies is noticed at once, by its socket.
_TIMEOUT = timedelta(days=1)
_others_wait = ContextVar("others_wait", default=False)


def launched() -> bool:
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def join(device: torch.device) -> None:
    if not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)


def leave_at_exit() -> None:
    """Call this after success only: closing the process group waits for the other ranks, which may never come."""
    if count() > 1:
        atexit.unregister(dist.destroy_process_group)
        atexit.register(dist.destroy_process_group)


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def leads() -> bool:
    """Whether this is the rank that reads and writes the run folder."""
    return rank() == 0


def from_leader(value: Any = None) -> Any:
    """While the others wait here, they work for the leader's `shared`."""
    while isinstance(received := _broadcast(value), _Work):
        work = received.make(*received.arguments)
        while _turn(work, None) is not None:
            pass
    return received


def _broadcast(value: Any) -> Any:
    values = [value]
    if count() > 1:
        dist.broadcast_object_list(values, 0, device=torch.device("cpu"))
    return values[0]


class _Work(NamedTuple):
    make: Callable[..., Callable[[Any], Any]]
    arguments: tuple[Any, ...]


@contextmanager
def others_waiting() -> Iterator[None]:
    """Inside, the leader promises that the other ranks are in `from_leader` whenever it calls `shared`."""
    token = _others_wait.set(leads() and count() > 1)
    try:
        yield
    finally:
        _others_wait.reset(token)


def can_share() -> bool:
    return _others_wait.get()


def shared[T, R](make: Callable[..., Callable[[T], R]], arguments: tuple[Any, ...], tasks: Iterable[T]) -> Iterator[R]:
    """`map(make(*arguments), tasks)`, where the ranks take turns at the tasks. Use it only if `can_share`.

    All of it travels between the ranks, so they need no common disk. Take every result.
    """
    _broadcast(_Work(make, arguments))
    work = make(*arguments)
    for turn in batched(tasks, count()):
        results = _turn(work, [[task] for task in turn] + [[]] * (count() - len(turn)))
        yield from (result for part in results or () for result in part)
    _turn(work, [None] * count())


def _turn(work: Callable[[Any], Any], tasks: list[Any] | None) -> list[Any] | None:
    """The leader gives each rank a list of tasks, and gets their results. None in place of a list ends the work."""
    own: list[Any] = [None]
    dist.scatter_object_list(own, tasks, 0)
    if own[0] is None:
        return None
    results: list[Any] = [None] * count()
    dist.gather_object([work(task) for task in own[0]], results if leads() else None, 0)
    return results


def from_all[T](value: T) -> list[T]:
    values = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def largest(value: int) -> int:
    if count() == 1:
        return value
    dist.all_reduce(values := torch.tensor(value), dist.ReduceOp.MAX)
    return int(values)


def divided(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`function(*inputs)`, where each rank computes a share of the rows and all get the whole result."""
    if count() == 1:
        return function(*inputs)
    total = len(inputs[0])
    share = math.ceil(total / count())
    rows = (torch.arange(share, device=inputs[0].device) + rank() * share).clamp(max=total - 1)
    return _Gather.apply(function(*(tensor[rows] for tensor in inputs)))[:total]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, part: Tensor) -> Tensor:
        parts = [part.new_empty(part.shape) for _ in range(count())]
        dist.all_gather(parts, part.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        # DistributedDataParallel takes the mean over ranks, where the shares have to add up.
        return gradient.chunk(count())[rank()] * count()
