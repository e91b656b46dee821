"""A classifier's outputs for many images: the one forward path of embedding, `eval`, `predict` and `label`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.devices.threads import in_parallel
from maskmatch_cli.devices.transfer import upload
from maskmatch_cli.inference.packing import packed_copy
from maskmatch_cli.inference.rejection import unknown_scores
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.runs.checkpoint import Rejection

# Answers are computed again in fp32 if the best two logits are this close, or the score is within this share of the
# threshold. Cached descriptors are rounded even where they were computed in fp32.
_MARGINS = {"int8": (1.0, 0.05), "fp16": (0.5, 0.05), "bf16": (0.5, 0.05), "fp32": (0.01, 0.005)}
_PIXELS_A_BATCH = {"cpu": 2**19, "other": 2**23}  # a CPU is fastest while activations fit its cache
_USUAL_PATCH = 14
_BATCHES_A_CHUNK = 16
_PIXELS_WORTH_INT8 = 2**22  # quantizing a model takes as long as it saves on these


class Answers(NamedTuple):
    logits: Tensor  # [N, C]
    unknown: Tensor  # [N]: whether the image is of no class


def batch_size(image_size: int, hardware: Hardware) -> int:
    pixels = _PIXELS_A_BATCH.get(hardware.device.type, _PIXELS_A_BATCH["other"])
    return max(pixels // max(image_size, 64) ** 2, 1)


def chunk_size(image_size: int, hardware: Hardware) -> int:
    """How many images to hand to `Inference` at once."""
    return _BATCHES_A_CHUNK * batch_size(image_size, hardware)


class Inference:
    """Takes uint8 images [N, C, S, S] and returns CPU tensors. Make a new one when the weights change."""

    def __init__(self, classifier: Classifier, hardware: Hardware, rejection: Rejection | None = None) -> None:
        self._source, self.hardware, self._rejection = classifier, hardware, rejection
        self._copies: dict[Hardware, Classifier] = {}  # packed on first use: a full cache of embeddings needs none

    def descriptors(self, images: Tensor) -> Tensor:
        return self._batched(lambda model, x: (model.descriptors(x).half(),), images, self.hardware)[0]

    def logits(self, images: Tensor) -> Tensor:
        return self.answers(images).logits

    def answers(self, images: Tensor) -> Answers:
        hardware = self.hardware
        if hardware not in self._copies and images[:, 0].numel() < _PIXELS_WORTH_INT8:
            hardware = replace(hardware, int8=False)
        logits, features = self._batched(Classifier.outputs, images, hardware)
        if hardware == hardware.exact():
            return Answers(logits, self._excess(features) > 0)
        return self.settled(logits, features, lambda rows: images[rows])

    def settled(self, logits: Tensor, features: Tensor, images: Callable[[Tensor], Tensor]) -> Answers:
        """Decides in fp32 where rounding could have changed an answer. `images` gives those of some rows.

        Lower precision is several times faster, and this keeps its answers those of an exported model.
        """
        exact, excess = self.hardware.exact(), self._excess(features)
        tie, near = _MARGINS["int8" if self.hardware.int8 else self.hardware.precision]
        first, second = logits.topk(2).values.unbind(1)
        close = (~(first - second >= tie) | (excess.abs() < near)).nonzero()[:, 0]
        for rows in close.split(_BATCHES_A_CHUNK * 4) if len(close) else ():
            logits[rows], features = self._batched(Classifier.outputs, images(rows), exact)
            excess[rows] = self._excess(features)
        return Answers(logits, excess > 0)

    def _excess(self, features: Tensor) -> Tensor:
        """How far each image's unknown score is above the threshold, as a share of it."""
        if not self._rejection:
            return torch.full((len(features),), -1.0)
        return unknown_scores(features, *self._references) / self._rejection.threshold - 1

    @cached_property
    def _references(self) -> tuple[Tensor, Tensor, Tensor | None]:
        assert self._rejection
        return self._rejection.references()

    def _batched(
        self, compute: Callable[[Classifier, Tensor], tuple[Tensor, ...]], images: Tensor, hardware: Hardware
    ) -> list[Tensor]:
        if hardware not in self._copies:
            self._copies[hardware] = packed_copy(self._source, hardware)
        model = self._copies[hardware]
        # Smaller patches make more tokens of an image, so it takes the memory of a larger one.
        enlargement = max(_USUAL_PATCH // getattr(model, "patch_size", _USUAL_PATCH), 1)
        size = batch_size(enlargement * images.shape[-1], hardware)

        def run(batch: Tensor) -> tuple[Tensor, ...]:
            with torch.no_grad(), hardware.inference():  # each holds for one thread only
                return compute(model, upload(batch, hardware.device) / 255)

        threads = torch.get_num_threads()
        if hardware.device.type == "cpu" and threads > 1 and len(images) >= 2 * threads:
            # Threads that each take their own images never wait for each other, as they do within one operation.
            rounds = math.ceil(len(images) / (threads * math.ceil(size / 2)))
            batches = images.tensor_split(min(threads * rounds, len(images)))
            parts = list(in_parallel(run, batches, threads, inputs_a_task=1))
        else:
            parts = [run(batch) for batch in images.split(size)]
        return [torch.cat(column).cpu() for column in zip(*parts, strict=True)]
