"""Images whose decoded pixels are equal, and what training and scoring do about them."""

import numpy as np


def contradicted(digests: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Mask of the labelled images that also occur under another label."""
    labeled = labels >= 0
    pairs = np.unique(np.stack([digests[labeled], labels[labeled].astype(np.uint64)]), axis=1)
    values, counts = np.unique(pairs[0], return_counts=True)
    return labeled & np.isin(digests, values[counts > 1])


def repeated(digests: np.ndarray) -> np.ndarray:
    """Mask of every copy after the first."""
    mask = np.ones(len(digests), bool)
    mask[np.unique(digests, return_index=True)[1]] = False
    return mask


def unscorable(digests: np.ndarray, labels: np.ndarray, trained: np.ndarray) -> dict[str, np.ndarray]:
    """Masks, by reason, of the held-out images that would distort a score. No image is in two."""
    seen = np.isin(digests, trained)
    two_labels = contradicted(digests, labels) & ~seen
    return {
        "Held-out images that are also training images, not scored": seen,
        "Held-out images under two labels, not scored": two_labels,
        "Copies of held-out images, not scored again": repeated(digests) & ~seen & ~two_labels,
    }
