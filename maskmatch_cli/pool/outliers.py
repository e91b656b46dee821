"""Images of no class: which the pool holds, and from what distance a new image is one."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from maskmatch_cli.data.image_table import with_own_groups
from maskmatch_cli.inference.rejection import NEIGHBOURS, scores_from, unknown_scores
from maskmatch_cli.pool.reduction import chunks
from maskmatch_cli.runs.checkpoint import Rejection

FEWEST_IMAGES = 12  # fewer do not show how far apart a class's own images lie
MOST_UNKNOWN = 500
_SAMPLE = 4000
_FEWEST_TO_WHITEN = 200
_STORED_BYTES = 4_000_000
_START_SHARE, _ROUNDS = 0.8, 5
_USUAL_SHARE = 0.985  # of the known images' own scores; this quantile is the usual distance
# As multiples of the usual distance. Images that differ little from each other leave room for a wide margin, as
# unrelated ones lie beyond `_UNRELATED`. Varied images leave none.
_JOINING, _JOINING_IF_ALIKE, _REJECTING_IF_ALIKE = 1.25, 2.0, 1.3
_UNRELATED = 0.5


def find_foreign(read: Callable[[np.ndarray], Tensor], count: int, labeled: np.ndarray, unknown: Tensor) -> np.ndarray:
    """Positions of the pool's images that no chain of similar images joins to a labelled one.

    `read` gives the final features of positions. labeled: positions. unknown: features [U, D] of images marked so.
    """
    if count < FEWEST_IMAGES or len(labeled) in (0, count):
        return labeled[:0]
    random, unknown = np.random.default_rng(0), F.normalize(unknown, dim=1)
    sample = np.union1d(random.permutation(count)[:_SAMPLE], random.permutation(labeled)[: _SAMPLE // 2])
    vectors, has_label = F.normalize(read(sample), dim=1), torch.from_numpy(np.isin(sample, labeled))
    distances, to_unknown = 1 - vectors @ vectors.T, 1 - vectors @ unknown.T
    to_label, nearest_unknown = distances[:, has_label].amin(1), F.pad(to_unknown, (0, 1), value=2).amin(1)
    # Foreign images have near neighbours too, among themselves. So start from the labels, and grow.
    near = to_label <= to_label[~has_label].quantile(_START_SHARE) if not has_label.all() else has_label
    known = has_label | (near & (to_label <= nearest_unknown))
    if known.sum() <= NEIGHBOURS:
        return labeled[:0]
    distances.fill_diagonal_(torch.inf)
    for _ in range(_ROUNDS):
        scores = scores_from(distances[:, known], to_unknown)
        usual = float(scores[known].quantile(_USUAL_SHARE))
        limit = max(_JOINING * usual, _widened(usual, _JOINING_IF_ALIKE))
        known |= (scores <= limit) & (distances[:, known].amin(1) <= nearest_unknown)
    foreign = np.zeros(count, bool)
    for part in chunks(count) if len(sample) < count else ():
        foreign[part] = unknown_scores(read(part), vectors[known], unknown) > limit
    foreign[sample], foreign[labeled] = ~known.numpy(), False
    return np.flatnonzero(foreign)


def fit_rejection(
    features: Tensor,
    classes: np.ndarray,
    groups: np.ndarray,
    unknown: Tensor,
    foreign_share: float,
    tuned: bool = False,
) -> Rejection | None:
    """From the final features [n, D] of images of the model's classes, with their `classes` and `groups` [n].

    unknown: features [U, D] of images marked so. foreign_share: of the pool, how much was left out of `features`.
    tuned: whether the features were trained on these classes.
    """
    if len(features) < FEWEST_IMAGES or not features.isfinite().all():
        return None
    capacity, scored, whitening = _STORED_BYTES // (2 * features.shape[1]), np.arange(len(features)), None
    if tuned and len(features) >= _FEWEST_TO_WHITEN and features.shape[1] < capacity // 2:
        # Whitening draws together the images that it is fitted to, so the others set the threshold.
        fitted, scored = np.array_split(np.random.default_rng(0).permutation(scored), 2)
        whitening, capacity = _whitening(features[torch.from_numpy(fitted)]), capacity - features.shape[1]
        features, unknown = features @ whitening.float(), unknown @ whitening.float()
    vectors, unknown = (F.normalize(one, dim=1).half().float() for one in (features, unknown[: capacity // 4]))
    stored = _evenly_by_class(classes, capacity - len(unknown))
    # An image is scored as a new one would be: without itself, and without the rest of its patient, lot or video.
    own = with_own_groups(groups)
    if len(stored) - np.unique(own[stored], return_counts=True)[1].max() < FEWEST_IMAGES - 1:
        own = np.arange(len(groups))

    def held_out(part: np.ndarray) -> Tensor:
        related = torch.from_numpy(own[part, None] == own[stored])
        distances = (1 - vectors[part] @ vectors[stored].T).masked_fill_(related, torch.inf)
        return scores_from(distances, 1 - vectors[part] @ unknown.T)

    scores = torch.cat([held_out(scored[part]) for part in chunks(len(scored))])
    usual = float(scores.quantile(_USUAL_SHARE, interpolation="higher"))
    threshold = _widened(usual, _REJECTING_IF_ALIKE if whitening is None else 1)
    share = foreign_share + (1 - foreign_share) * float((scores > threshold).float().mean())
    return Rejection(vectors[stored].half(), unknown.half(), threshold, share, whitening)


def _whitening(features: Tensor) -> Tensor:
    """float16 [D, D]. Fine-tuning spreads the classes along a few axes, which hide what else an image shows."""
    variances, axes = torch.linalg.eigh(F.normalize(features, dim=1).T.cov())
    return (axes / (variances.clamp(min=0) / variances.mean().clamp(min=1e-12) + 1).sqrt()).half()


def _widened(usual: float, margin: float) -> float:
    return max(usual, min(margin * usual, _UNRELATED), 1e-3)  # float16 cannot tell smaller distances apart


def _evenly_by_class(classes: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` positions. The largest classes give up images first, so a rare class keeps all of its own."""
    shuffled = np.random.default_rng(0).permutation(len(classes))
    by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
    rank = np.arange(len(classes)) - np.searchsorted(classes[by_class], classes[by_class])
    return np.sort(by_class[np.argsort(rank, kind="stable")[:count]])
