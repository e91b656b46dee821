"""Which images to label: those that stand for many uncertain others, and some that are unlike every label.

The first is uncertainty herding (Bae et al., 2024). The second finds rare classes sooner. The very first labels go to
the centres of clusters.
"""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from maskmatch_cli.pool.index import PoolIndex

_EXPLORE_EVERY = 4
_CLASS_SIZE_EXPONENT = 0.5  # makes uncertainty count more in small classes
_SAMPLE, _PICKS_A_SAMPLE = 2000, 50
_MOST_LABELED, _SIMILARITIES_TO_EXPLORE = 2000, 2**21
_CLUSTERED, _MOST_CLUSTERS, _CLUSTER_AXES, _CLUSTER_SMOOTHING_STEPS = 10_000, 200, 64, 8


class Picker:
    def __init__(self, index: PoolIndex) -> None:
        # Nothing says yet which descriptors suit the classes, so the final ones count as much as all the others.
        self._spaces = spaces = index.main_spaces().values()
        self.vectors = torch.cat([space.vectors() for space in spaces], 1) / len(spaces) ** 0.5  # [n, W], unit length
        neighbours = torch.from_numpy(index.spaces["all"].graph.neighbour_mean(self.vectors.numpy()))
        self._neighbour_similarity = (self.vectors * neighbours).sum(1)

    def choose(
        self, count: int, labeled: np.ndarray, free: np.ndarray, probabilities: Tensor | None = None, seed: int = 0
    ) -> np.ndarray:
        """Positions of up to `count` images, the most useful first.

        labeled: mask of the images that have a label or are about to get one. free: mask of those that may be chosen.
        probabilities: [n, C], from the labels so far. Without them all images are equally uncertain.
        """
        labeled, free = labeled.copy(), free & ~labeled
        random, chosen = np.random.default_rng([seed, int(labeled.sum())]), list[int]()
        if count and free.any() and not labeled.any():
            chosen = self._cluster_centres(min(count, _MOST_CLUSTERS), random.permutation(np.flatnonzero(free)), seed)
            labeled[chosen], free[chosen] = True, False
        uncertainty = np.ones(len(free)) if probabilities is None else _uncertainty(probabilities)
        while size := min(count - len(chosen), int(free.sum()), _PICKS_A_SAMPLE):
            done = int(labeled.sum())
            explores = [done > 0 and (done + turn + 1) % _EXPLORE_EVERY == 0 for turn in range(size)]
            covered = self.vectors[random.permutation(np.flatnonzero(labeled))[:_MOST_LABELED]]
            novel = self._novel(sum(explores), covered, random.permutation(np.flatnonzero(free)))
            free[novel] = False
            sample = _weighted_sample(np.flatnonzero(free), uncertainty, random)
            typical = self._herd(size - len(novel), torch.cat([covered, self.vectors[novel]]), *sample)
            picks = [(novel if explore else typical).pop(0) for explore in explores]
            labeled[picks], free[picks] = True, False
            chosen += picks
        return np.array(chosen, int)

    def _cluster_centres(self, count: int, candidates: np.ndarray, seed: int) -> list[int]:
        """The most central image of each k-means cluster, the largest cluster first."""
        from sklearn.cluster import KMeans

        # Averaging over the graph draws each natural group together and leaves outliers no cluster of their own.
        parts = (
            space.graph.smooth(space.vectors(0.5)[:, :_CLUSTER_AXES].numpy(), 1, _CLUSTER_SMOOTHING_STEPS)
            for space in self._spaces
        )
        candidates = candidates[:_CLUSTERED]
        points = torch.cat([F.normalize(torch.from_numpy(part[candidates]), dim=1) for part in parts], 1).numpy()
        with warnings.catch_warnings(action="ignore"):  # k-means warns about empty clusters; they are skipped below
            means = KMeans(min(count, len(points)), n_init=4, random_state=seed).fit(points)
        centrality = np.einsum("nd,nd->n", points, means.cluster_centers_[means.labels_])
        order = np.argsort(-centrality, kind="stable")
        _, most_central, sizes = np.unique(means.labels_[order], return_index=True, return_counts=True)
        return candidates[order[most_central[np.argsort(-sizes, kind="stable")]]].tolist()

    def _novel(self, count: int, covered: Tensor, candidates: np.ndarray) -> list[int]:
        """Images that are much nearer to their neighbours than to any of `covered`. A lone outlier is not."""
        if not count:
            return []
        candidates = candidates[: _SIMILARITIES_TO_EXPLORE // len(covered)]
        vectors, chosen = self.vectors[candidates], []
        nearest = (vectors @ covered.T).amax(1)
        for _ in range(count):
            best = int((self._neighbour_similarity[candidates] - nearest).argmax())
            nearest = torch.maximum(nearest, vectors @ vectors[best])
            nearest[best] = torch.inf
            chosen.append(int(candidates[best]))
        return chosen

    def _herd(self, count: int, covered: Tensor, sample: np.ndarray, weights: Tensor) -> list[int]:
        """Greedily raises the weighted sum, over `sample`, of each image's kernel similarity to its nearest label."""
        if not count:
            return []
        vectors = self.vectors[sample]
        distance = 1 - vectors @ vectors.T
        to_label = 1 - (vectors @ covered.T).amax(1) if len(covered) else torch.full((len(sample),), torch.inf)
        # The kernel narrows as the labels get denser.
        width = (to_label.mean() if len(covered) else distance.mean()).clamp(min=1e-3)
        gain = distance.div_(-width).exp_().sub_((-to_label / width).exp()).clamp_(min=0)  # [candidate, image]
        chosen: list[int] = []
        for _ in range(count):
            totals = gain @ weights
            totals[chosen] = -1
            chosen.append(int(totals.argmax()))
            gain.sub_(gain[chosen[-1]].clone()).clamp_(min=0)
        return sample[chosen].tolist()


def _uncertainty(probabilities: Tensor) -> np.ndarray:
    """One minus the margin between the two likeliest classes: [n]."""
    first, second = probabilities.topk(2).values.unbind(1)
    rarity = probabilities @ probabilities.mean(0).clamp(min=1e-6) ** -_CLASS_SIZE_EXPONENT
    return ((1 - first + second) * rarity).numpy() + 1e-6


def _weighted_sample(free: np.ndarray, weights: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, Tensor]:
    """Priority sampling: positions, and weights under which they stand for all of `free`."""
    priority = weights[free] / (1 - random.random(len(free)))
    order = np.argsort(-priority)
    threshold = priority[order[_SAMPLE]] if len(free) > _SAMPLE else 0
    sample = free[order[:_SAMPLE]]
    return sample, torch.from_numpy(np.maximum(weights[sample], threshold)).float()
