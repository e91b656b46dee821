"""Time and peak memory of the stages that follow embedding, on generated descriptors of DINOv2-S's shape.

    python benchmarks/neighbours.py 1000000 [--classes 100] [--labels 5000]

Making the descriptors stands in for reading them from the cache, and is part of each time.
"""

import argparse
import os
import tempfile

import numpy as np
import torch
from common import timed

from maskmatch_cli.console import stderr
from maskmatch_cli.pool.index import Identity, PoolIndex
from maskmatch_cli.pool.label_inference import infer_labels
from maskmatch_cli.pool.missed import Hierarchy
from maskmatch_cli.pool.outliers import find_foreign
from maskmatch_cli.pool.predictors import Labels

LATENT, DESCRIPTORS, WIDTH = 48, 15, 384


def measure(count: int, classes: int, labels: int) -> None:
    torch.manual_seed(0)
    added = count // 100
    truth = np.arange(count + added) % classes
    latent = (0.8 * torch.randn(classes, LATENT)[truth] + torch.randn(len(truth), LATENT)).bfloat16()
    mixing, digests = torch.randn(LATENT, DESCRIPTORS * WIDTH).bfloat16(), np.arange(len(truth), dtype=np.uint64)

    def read(positions):
        return [(latent[positions] @ mixing).unflatten(1, (DESCRIPTORS, WIDTH))]

    with timed(f"Indexing {count:,} images"):
        index = PoolIndex.build(read, count, Identity("generated", digests[:count]))
    with timed(f"Label inference from {labels:,} labels of {classes} classes"):
        predicted = infer_labels(index, Labels(np.arange(labels), truth[:labels], classes)).logits.argmax(1)
    print(f"{(predicted.numpy() != truth[:count]).mean():.1%} of the inferred labels are wrong")
    with timed("Images of no class"):
        find_foreign(
            lambda at: (latent[at] @ mixing[:, -WIDTH:]).float(), count, np.arange(labels), torch.empty(0, WIDTH)
        )
    with timed("Missed classes"):
        Hierarchy(index).missed(np.arange(count) < labels)
    del index
    with timed(f"Adding {added:,} images to the index"):
        PoolIndex.build(read, len(truth), Identity("generated", digests))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("--classes", type=int, default=100)
    parser.add_argument("--labels", type=int, default=5000)
    arguments = parser.parse_args()
    stderr.quiet = True
    with tempfile.TemporaryDirectory() as os.environ["MASKMATCH_CACHE"]:
        measure(arguments.count, arguments.classes, arguments.labels)
