"""Compiled blocks and CUDA graphs, where they are available and pay. Neither changes the mathematics."""

import gc
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from maskmatch_cli.console import notice
from maskmatch_cli.devices import ranks
from maskmatch_cli.errors import first_line
from maskmatch_cli.methods.base import Batch
from maskmatch_cli.models.blocks import RunBlock, run_block

EAGER_STEPS = 3  # before capture: kernels get chosen, blocks compiled and the optimizer's state created
_STEPS_WORTH_COMPILING = 10_000
_TOLERANCE, _MOST_WRONG = 0.2, 0.05  # of a tensor's change in a step, and of the tensors that change
_BLOCK_VARIANTS = 64  # by batch shape, gradient mode and place in the network

# The first steps are eager on purpose.
warnings.filterwarnings("ignore", message="This instance was constructed with capturable=True")


@dataclass(frozen=True)
class Acceleration:
    compiled: bool = False
    captured: bool = False
    shortfall: str = ""  # what runs eagerly, and why

    @classmethod
    def choose(cls, device: torch.device, steps: int) -> "Acceleration":
        if device.type != "cuda":
            return cls(shortfall="Running eagerly: graph capture and compilation are used on CUDA only.")
        if os.environ.get("MASKMATCH_EAGER"):
            return cls(shortfall="Running eagerly, as MASKMATCH_EAGER is set.")
        obstacle = "they would not pay in so few steps" if steps < _STEPS_WORTH_COMPILING else _compiler_fault(device)
        reasons = [f"Blocks are not compiled: {obstacle}."] if obstacle else []
        if ranks.count() > 1:
            reasons.append("Steps are not captured as a CUDA graph on several ranks.")
        return cls(not obstacle, ranks.count() == 1, " ".join(reasons))


@cache
def compiled_block(backend: str = "inductor") -> RunBlock:
    """One block's code serves all blocks of its shape, so little has to be compiled."""
    config = torch._dynamo.config
    config.recompile_limit = max(config.recompile_limit, _BLOCK_VARIANTS)
    config.optimize_ddp = False  # a block is smaller than a gradient bucket
    return torch.compile(run_block, backend=backend, dynamic=False)


def _compiler_fault(device: torch.device) -> str:
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(2, device=device))
    except Exception as error:  # no Triton, no C compiler, or a GPU too old for them
        return first_line(error)
    return ""


class CapturedStep:
    """Runs `step` eagerly a few times, then records it as one CUDA graph and replays that.

    The eager calls are real steps and recording computes nothing, so capture leaves no trace in the run.
    """

    def __init__(
        self,
        step: Callable[[Batch], None],
        device: torch.device,
        state: Callable[[], list[Tensor]],
        recover: Callable[[], None],
    ) -> None:
        """`state` lists every tensor that a step changes. `recover` cleans up after a step that was cut short."""
        self._step, self._device, self._state, self._recover = step, device, state, recover
        self._stream = torch.cuda.Stream(device)
        self._calls = 0
        self._inputs: Batch = {}
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Batch) -> None:
        with torch.cuda.device(self._device):
            self._calls += 1
            if self._calls == EAGER_STEPS + 1:
                self._capture_and_check(batch)
            elif self.graph is None:
                self._eager(batch)
            else:
                torch._foreach_copy_([self._inputs[name] for name in batch], list(batch.values()))
                self.graph.replay()

    def _eager(self, batch: Batch) -> None:
        """On the stream that records, as autograd ties each weight to the first that it sees."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._step(batch)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture_and_check(self, batch: Batch) -> None:
        """Takes one step both ways, from the same state. The eager way goes first, as the graph keeps its memory."""
        seed, before = int(torch.randint(2**62, ())), self._saved()
        torch.cuda.manual_seed(seed)  # a timm model's dropout then draws alike both times
        self._eager(batch)
        expected = self._saved()
        self._restore(before)
        self._capture(batch)
        if self.graph is not None:
            torch.cuda.manual_seed(seed)
            self.graph.replay()
            if not same_step(before, expected, self._saved()):
                notice("Running eagerly: the step gave another result when it was replayed as a CUDA graph.")
                self.graph = None
                self._recover()
        self._restore(expected)

    def _saved(self) -> list[Tensor]:
        return [tensor.detach().to("cpu", copy=True) for tensor in self._state()]

    @torch.no_grad()
    def _restore(self, saved: list[Tensor]) -> None:
        for tensor, value in zip(self._state(), saved, strict=True):
            tensor.copy_(value)

    def _capture(self, batch: Batch) -> None:
        self._inputs = {name: tensor.clone() for name, tensor in batch.items()}
        gc.collect()  # an earlier stage's graph must not be freed during the recording
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context restores the stream even when a failed recording does not.
            with torch.cuda.stream(self._stream), torch.cuda.graph(graph, stream=self._stream):
                self._step(self._inputs)
        except RuntimeError as error:  # a timm model that reads from the device, or too little memory
            notice(f"Running eagerly: the step cannot be captured as a CUDA graph ({first_line(error)}).")
            self._recover()
        else:
            self.graph = graph


def same_step(before: list[Tensor], eager: list[Tensor], replayed: list[Tensor]) -> bool:
    """Whether both changed the state alike. A GPU adds in no fixed order, so some tensors may differ by chance."""
    changed = wrong = 0
    for start, first, second in zip(before, eager, replayed, strict=True):
        start, first, second = (tensor.double().nan_to_num(1e30, 1e30, -1e30) for tensor in (start, first, second))
        change, difference = (first - start).norm(), (second - first).norm()
        changed += bool(change or difference)
        wrong += bool(difference > _TOLERANCE * change)
    return wrong <= _MOST_WRONG * changed
