"""Groups of similar images that hold no label: classes that the user may have missed."""

import numpy as np
import torch
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from maskmatch_cli.pool.index import PoolIndex

_SAMPLE = 3000
_FEWEST_IMAGES = 5
_LEAST_EXPECTED = 1  # a group is offered if labels drawn at random would have fallen into it this often
_OFFERED = 3


class Hierarchy:
    """Average-linkage clustering of a sample of the pool. Every other image goes with the nearest of the sample."""

    def __init__(self, index: PoolIndex) -> None:
        self._space = index.spaces.get("final", index.spaces["all"])
        vectors = self._space.vectors()
        chosen = np.sort(np.random.default_rng(0).permutation(len(vectors))[:_SAMPLE])
        sample = vectors[torch.from_numpy(chosen)]
        self._leaf = torch.cat([(part @ sample.T).argmax(1) for part in vectors.split(4096)]).numpy()
        merges = linkage(squareform(torch.cdist(sample, sample).nan_to_num_().numpy(), checks=False), "average")
        # Number the leaves from left to right. Each node then covers a span of them.
        count, children = len(sample), merges[:, :2].astype(int)
        width = np.append(np.ones(count, int), merges[:, 3].astype(int))
        start, self._parent = np.zeros_like(width), np.full_like(width, len(width) - 1)
        for node, (left, right) in reversed(list(enumerate(children.tolist(), count))):
            start[left], start[right] = start[node], start[node] + width[left]
            self._parent[[left, right]] = node
        self._leaf, self._start, self._end = start[self._leaf], start, start + width
        self._apart = merges[self._parent - count, 2]  # how far each node lies from its sibling

    def missed(self, answered: np.ndarray) -> list[np.ndarray]:
        """The likeliest groups, each as positions with its most typical first. answered: mask of the pool."""
        sizes, answers = self._totals(np.ones_like(answered)), self._totals(answered)
        whole = (answers == 0) & (answers[self._parent] > 0)
        nodes = np.flatnonzero(whole & (sizes >= _FEWEST_IMAGES) & (sizes * answered.mean() >= _LEAST_EXPECTED))
        return [self._members(node) for node in nodes[np.argsort(-(sizes * self._apart)[nodes])[:_OFFERED]]]

    def _totals(self, mask: np.ndarray) -> np.ndarray:
        """For each node, how many of its images are in `mask`."""
        running = np.bincount(self._leaf[mask] + 1, minlength=self._end[-1] + 1).cumsum()
        return running[self._end] - running[self._start]

    def _members(self, node: int) -> np.ndarray:
        members = np.flatnonzero((self._leaf >= self._start[node]) & (self._leaf < self._end[node]))
        vectors = self._space.smoothed[torch.from_numpy(members)].float()
        return members[(vectors @ vectors.mean(0)).argsort(descending=True, stable=True).numpy()]
