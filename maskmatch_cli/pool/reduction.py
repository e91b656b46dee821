"""PCA of an image's descriptors, joined under a weighting that says which of them count."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# For positions [n], each encoder's descriptors [n, K, D]. The last of the K is the encoder's final feature.
Reader = Callable[[np.ndarray], Sequence[Tensor]]
# For K descriptors, the weight of each: [K].
Weighting = Callable[[int], Tensor]

_SAMPLE = 6000
_CHUNK = 4096


def chunks(count: int) -> Iterator[np.ndarray]:
    """All positions below `count`, a few thousand at a time."""
    return (np.arange(start, min(start + _CHUNK, count)) for start in range(0, count, _CHUNK))


class Projection(NamedTuple):
    """From the joined descriptors that a weighting uses, to their largest axes."""

    mean: Tensor  # [F]
    axes: Tensor  # [F, W], with each descriptor's scale folded in
    singular: Tensor  # [W]

    def coordinates(self, read: Reader, positions: np.ndarray, weighting: Weighting) -> Tensor:
        """[len(positions), W]"""
        result = torch.empty(len(positions), len(self.singular))
        for part in chunks(len(positions)):
            used = [one.flatten(1) for one in _used(read(positions[part]), weighting)]
            result[part] = torch.cat(used, 1).float().sub_(self.mean) @ self.axes
        return result


def fit_projection(read: Reader, positions: np.ndarray, weighting: Weighting, width: int) -> Projection:
    """PCA, on a sample of `positions`."""
    parts = read(positions[:: math.ceil(len(positions) / _SAMPLE)])
    weights = [weighting(part.shape[1]) for part in parts]
    centred, means, scales = [], [], []
    for part, weight in zip(_used(parts, weighting), weights, strict=True):
        means.append(mean := part.float().mean(0))
        centred.append(part := part - mean)
        # Scale each descriptor so that its variance equals its share of the weight.
        scale = (weight[weight > 0] / weight.sum() / part.square().sum(2).mean(0).clamp(min=1e-12)).sqrt()
        scales.append(scale[:, None].expand_as(mean))
    mean, scale = (torch.cat([one.flatten() for one in column]) for column in (means, scales))
    values = torch.cat([part.flatten(1) for part in centred], 1).mul_(scale)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        _, singular, axes = torch.svd_lowrank(values, min(width + 32, *values.shape), niter=1)
    singular = singular[:width] + 1e-3 * singular[0] + 1e-12  # whitening divides by these
    return Projection(mean, scale[:, None] * axes[:, :width], singular)


def _used(parts: Sequence[Tensor], weighting: Weighting) -> list[Tensor]:
    masks = (weighting(part.shape[1]) > 0 for part in parts)
    return [part if mask.all() else part[:, mask] for part, mask in zip(parts, masks, strict=True)]
