"""A classifier's outputs for many images."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from maskmatch_cli.data.images import Images
from maskmatch_cli.engine.hardware import Hardware
from maskmatch_cli.models.classifier import Classifier

# Logits whose best two are closer than this are computed again in fp32.
_TIE_MARGIN = 0.5
_PIXELS_A_BATCH = {"cpu": 2**19, "other": 2**23}  # a CPU is fastest while activations fit its cache


def batch_size(image_size: int, hardware: Hardware) -> int:
    pixels = _PIXELS_A_BATCH.get(hardware.device.type, _PIXELS_A_BATCH["other"])
    return max(pixels // max(image_size, 112) ** 2, 1)


@contextmanager
def evaluating(classifier: Classifier) -> Iterator[None]:
    was_training = classifier.training
    classifier.eval()
    with torch.no_grad():
        yield
    classifier.train(was_training)


def probabilities(classifier: Classifier, images: Tensor, hardware: Hardware) -> Tensor:
    """For uint8 images [B, C, S, S]: [B, classes] on the host.

    Half precision is several times faster, but its rounding could flip a close call. Deciding those
    in fp32 makes the labels those of an exported model, whatever the batch or the machine.
    """
    with evaluating(classifier):
        inputs = images.to(hardware.device) / 255
        with hardware.autocast():
            logits = classifier(inputs)
        if hardware.precision != "fp32":
            first, second = logits.topk(2).values.unbind(1)
            if (close := ~(first - second >= _TIE_MARGIN)).any():
                logits[close] = classifier(inputs[close])
    return logits.softmax(1).cpu()


def stored_probabilities(classifier: Classifier, images: Images, rows: np.ndarray, hardware: Hardware) -> np.ndarray:
    size = batch_size(images.preprocessing.image_size, hardware)
    parts = (images.take(rows[start : start + size]) for start in range(0, len(rows), size))
    return torch.cat([probabilities(classifier, part, hardware) for part in parts]).numpy()
