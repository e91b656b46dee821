"""A trained model, and its predictions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from maskmatch_cli.data.items import Item, Unreadable
from maskmatch_cli.data.reading import Decoded, read_item
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.devices.threads import in_parallel
from maskmatch_cli.errors import UserError
from maskmatch_cli.inference.batches import Inference, chunk_size
from maskmatch_cli.inference.inputs import Inputs, find_images
from maskmatch_cli.models.build import stored_classifier
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.runs.checkpoint import Checkpoint, open_checkpoint


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None  # None unless `status` is ok
    confidence: float | None  # of the most probable class
    top: list[tuple[str, float]]  # the most probable classes, best first
    error: str | None = None  # why the image is unreadable
    status: Literal["ok", "unknown", "unreadable"] = "ok"
    probabilities: dict[str, float] = field(default_factory=dict, repr=False)  # of every class, in the model's order


class Answer(NamedTuple):
    probabilities: np.ndarray  # [C]
    unknown: bool  # far from every training image


@dataclass(frozen=True)
class Policy:
    """How an answer becomes a prediction."""

    top_k: int = 1
    always_answer: bool = False
    min_confidence: float = 0.0

    def __post_init__(self) -> None:
        if self.top_k < 1:
            raise UserError(f"top_k is {self.top_k}. It should be at least 1.")
        if not 0 <= self.min_confidence <= 1:
            raise UserError(f"The minimum confidence is {self.min_confidence}. It should be from 0 to 1, as in 0.9.")
        if self.always_answer and self.min_confidence:
            raise UserError("A model cannot always answer and also have a minimum confidence. Leave one out.")

    def prediction(self, path: str, answer: Answer | Unreadable, classes: list[str]) -> Prediction:
        if isinstance(answer, Unreadable):
            return Prediction(path, None, None, [], str(answer), "unreadable")
        shares = dict(zip(classes, answer.probabilities.tolist(), strict=True))
        top = [(classes[c], shares[classes[c]]) for c in np.argsort(-answer.probabilities, kind="stable")[: self.top_k]]
        label, confidence = top[0]
        if not self.always_answer and (answer.unknown or confidence < self.min_confidence):
            return Prediction(path, None, confidence, top, None, "unknown", shares)
        return Prediction(path, label, confidence, top, None, "ok", shares)


class Model:
    def __init__(self, checkpoint: Checkpoint, hardware: Hardware) -> None:
        self.checkpoint, self.hardware = checkpoint, hardware
        self.classes, self.preprocessing = checkpoint.classes, checkpoint.preprocessing
        self.classifier = classifier_of(checkpoint, hardware).eval()
        self.inference = Inference(self.classifier, hardware, checkpoint.rejection)

    def predict(
        self, paths: Inputs, top_k: int = 1, *, always_answer: bool = False, min_confidence: float = 0.0
    ) -> Iterator[Prediction]:
        """One prediction for each image, as it is made. `paths` may also be PIL images, arrays or files' bytes."""
        policy, items = Policy(top_k, always_answer, min_confidence), find_images(paths, self.preprocessing)
        return (policy.prediction(item.name, answer, self.classes) for item, answer in self.outputs(items))

    def outputs(self, items: Iterable[Item]) -> Iterator[tuple[Item, Answer | Unreadable]]:
        return self.answers(items, self.prepared)

    def prepared(self, image: Item | np.ndarray) -> Tensor | Unreadable:
        """The model's input, uint8 [C, S, S], for an item or for decoded pixels."""
        if isinstance(image, Item):
            decoded: Decoded | Unreadable = read_item(image, self.preprocessing.decoding)
            return decoded if isinstance(decoded, Unreadable) else self.prepared(decoded.pixels)
        try:
            return self.preprocessing.apply(image)
        except Unreadable as error:
            return error

    def answers[T](
        self, keys: Iterable[T], prepare: Callable[[T], Tensor | Unreadable]
    ) -> Iterator[tuple[T, Answer | Unreadable]]:
        """Each key with the answer for the input that `prepare` makes of it."""
        # Decoding and the model take turns in large chunks, because they slow each other when they share cores.
        for chunk in batched(keys, chunk_size(self.preprocessing.image_size, self.hardware)):
            inputs = list(in_parallel(prepare, chunk) if len(chunk) > 1 else map(prepare, chunk))
            results: Iterator[Answer] = iter(())
            if images := [image for image in inputs if isinstance(image, Tensor)]:
                logits, unknown = self.inference.answers(torch.stack(images))
                results = map(Answer, logits.softmax(1).numpy(), unknown.tolist())
            for key, image in zip(chunk, inputs, strict=True):
                yield key, next(results) if isinstance(image, Tensor) else image


def classifier_of(checkpoint: Checkpoint, hardware: Hardware) -> Classifier:
    settings, classes = checkpoint.recipe.model, len(checkpoint.classes)
    classifier = stored_classifier(settings, checkpoint.preprocessing, classes, checkpoint.model)
    if checkpoint.head:
        classifier.set_descriptor_head(checkpoint.head.weight, checkpoint.head.bias)
    return classifier.place(hardware.device)


def load(checkpoint: str | Path, device: str = "auto", *, exact: bool = False) -> Model:
    """Opens a `ckpt.pt` or its run folder. It needs no network, pretrained weights or training data.

    With `exact` it computes in fp32 throughout.
    """
    return Model(open_checkpoint(Path(checkpoint)), Hardware.choose(device, "fp32" if exact else "auto"))
