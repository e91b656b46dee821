"""A model's outputs on the held-out images and on a sample of the pool. No training step depends on them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from maskmatch_cli.data.dataset import Dataset
from maskmatch_cli.data.draws import generator
from maskmatch_cli.devices import ranks
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.engine.loop import Pause
from maskmatch_cli.inference.batches import Answers, Inference, chunk_size
from maskmatch_cli.inference.scores import error_rate
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.pool.embeddings import Embeddings
from maskmatch_cli.runs.checkpoint import Rejection

_SAMPLE_A_CLASS, _LEAST_SAMPLE, _MOST_SAMPLE, _MOST_LABELED = 10, 300, 1000, 100


@dataclass
class Evaluation:
    sample: np.ndarray  # rows
    descriptors: Tensor  # of the sample
    sample_logits: Tensor
    held_out_logits: dict[str, Tensor]  # by split
    rejected: dict[str, np.ndarray] = field(default_factory=dict)  # masks, by split

    def errors(self, dataset: Dataset) -> dict[str, float]:
        return {
            f"{split}_error": error_rate(logits.numpy(), dataset.labels[dataset.held_out[split]])
            for split, logits in self.held_out_logits.items()
        } | {f"{split}_rejected": 100 * float(mask.mean()) for split, mask in self.rejected.items()}


def evaluate_in_training(classifier: Classifier, dataset: Dataset, hardware: Hardware, pause: Pause) -> Evaluation:
    """Runs the model on the images. Every rank calls this, and computes its part of each chunk."""
    inference = Inference(classifier, replace(hardware, int8=False))  # which would be quantized anew each time
    sample, images = sample_rows(dataset), dataset.images
    size = chunk_size(images.preprocessing.image_size, hardware) * ranks.count()
    done, total = 0, len(sample) + sum(map(len, dataset.held_out.values()))

    def outputs(compute: Callable[[Tensor], Tensor], rows: np.ndarray) -> Tensor:
        nonlocal done
        parts = []
        for chunk in np.split(rows, range(size, len(rows), size)):
            own = np.array_split(chunk, ranks.count())[ranks.rank()]
            parts += ranks.from_all(compute(images.take(own)) if len(own) else None)
            done += len(chunk)
            pause(done, total)
        return torch.cat([part for part in parts if part is not None])

    descriptors = outputs(inference.descriptors, sample)
    with torch.no_grad():
        logits = classifier.logits_from(descriptors.to(hardware.device)).cpu()
    held_out = {split: outputs(inference.logits, rows) for split, rows in reversed(dataset.held_out.items())}
    return Evaluation(sample, descriptors, logits, held_out)


def evaluate_embedded(
    classifier: Classifier, rejection: Rejection | None, dataset: Dataset, hardware: Hardware
) -> Evaluation:
    """From cached embeddings. Close calls are run again in fp32, so that the answers are those of `predict`."""
    inference, sample = Inference(classifier, hardware, rejection), sample_rows(dataset)

    def answers(rows: np.ndarray) -> Answers:
        embeddings = Embeddings(classifier, dataset.images, rows, hardware)
        return inference.settled(
            embeddings.logits(classifier), embeddings.features(), lambda at: dataset.images.take(rows[at.numpy()])
        )

    embeddings = Embeddings(classifier, dataset.images, sample, hardware)
    held_out = {split: answers(rows) for split, rows in reversed(dataset.held_out.items())}
    return Evaluation(
        sample,
        embeddings.read(np.arange(len(sample))),
        embeddings.logits(classifier),
        {split: one.logits for split, one in held_out.items()},
        {split: one.unknown.numpy() for split, one in held_out.items() if rejection},
    )


def sample_rows(dataset: Dataset) -> np.ndarray:
    count = min(max(_SAMPLE_A_CLASS * len(dataset.catalog.classes), _LEAST_SAMPLE), _MOST_SAMPLE)
    shuffled = generator(0, "sample").permutation(dataset.pool)
    return np.union1d(shuffled[:count], shuffled[dataset.labels[shuffled] >= 0][:_MOST_LABELED])
