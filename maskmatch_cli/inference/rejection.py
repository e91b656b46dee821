"""How far an image lies from all that a model was trained on (k nearest neighbours; Sun et al., 2022)."""

import torch
import torch.nn.functional as F
from torch import Tensor

NEIGHBOURS = 3
_UNKNOWN_WEIGHT = 3


def unknown_scores(features: Tensor, known: Tensor, unknown: Tensor, whitening: Tensor | None = None) -> Tensor:
    """For final features [n, D]. `known` [R, D] and `unknown` [U, D] are unit vectors, after any `whitening`."""
    vectors = F.normalize(features.float() if whitening is None else features.float() @ whitening, dim=1)
    return scores_from(1 - vectors @ known.float().T, 1 - vectors @ unknown.float().T)


def scores_from(to_known: Tensor, to_unknown: Tensor) -> Tensor:
    """From cosine distances [n, R] and [n, U]: the mean of the smallest, raised where an unknown image is nearer."""
    distance = to_known.topk(NEIGHBOURS, largest=False).values.mean(1)
    if not to_unknown.shape[1]:
        return distance
    return distance + _UNKNOWN_WEIGHT * torch.relu(distance - to_unknown.amin(1))
