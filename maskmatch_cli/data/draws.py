"""Randomness as a pure function of the seed, the step and a name, so that there is no generator to save."""

from functools import lru_cache
from zlib import crc32

import numpy as np


def generator(seed: int, name: str, counter: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, crc32(name.encode()), counter])


def uniform(seed: int, name: str, step: int, shape: tuple[int, ...]) -> np.ndarray:
    """float32 in [0, 1). A row's values do not depend on how many rows follow it."""
    return generator(seed, name, step).random(shape, np.float32)


def batch_positions(seed: int, name: str, step: int, batch: int, count: int) -> np.ndarray:
    """This step's slice of an endless chain of shuffles of range(count)."""
    first, last = step * batch, (step + 1) * batch - 1
    epochs = [_shuffle(seed, name, epoch, count) for epoch in range(first // count, last // count + 1)]
    return (np.concatenate(epochs) if len(epochs) > 1 else epochs[0])[first % count :][:batch]


@lru_cache(maxsize=8)
def _shuffle(seed: int, name: str, epoch: int, count: int) -> np.ndarray:
    return generator(seed, name, epoch).permutation(count)
