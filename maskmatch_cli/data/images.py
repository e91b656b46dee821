"""Batches of a store's images at the model's size."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from maskmatch_cli.data.preprocessing import Preprocessing
from maskmatch_cli.data.resize import channels_first, resize
from maskmatch_cli.data.store import Store
from maskmatch_cli.devices.transfer import upload

_UPLOAD_ROWS = 1024
MIRRORS: dict[str, Callable[[Tensor], Tensor]] = {
    "horizontal": lambda images: images.flip(3),
    "vertical": lambda images: images.flip(2),
    "diagonal": lambda images: images.mT.flip(2, 3),
}


class Images:
    def __init__(self, store: Store, preprocessing: Preprocessing, mirror: str | None = None) -> None:
        """With a `mirror`, `take` gives mirror images."""
        self.store, self.preprocessing, self.mirror = store, preprocessing, mirror
        self._resident: Tensor | None = None
        self._place = np.zeros(len(store.index), np.int64)  # of each row in `_resident`
        # Where all images are alike, the store is one array and a batch is one gather.
        self._dense: np.ndarray | None = None
        readable = store.index[store.index["shape"][:, 0] > 0]
        shape = readable["shape"][0].tolist()
        kind = np.dtype(readable["type"][0].decode())
        size = math.prod(shape) * kind.itemsize
        alike = (readable["shape"] == shape).all() and (readable["type"] == readable["type"][0]).all()
        if alike and not (readable["offset"] % size).any():
            self._dense = np.ndarray((len(store.data) // size, *shape), kind, store.data.data)

    def digests(self, rows: np.ndarray) -> np.ndarray:
        return self.store.index["digest"][rows]

    def take(self, rows: np.ndarray, training: bool = False) -> Tensor:
        """uint8 [B, C, S, S] on the host."""
        if self._dense is not None:
            images = self.preprocessing.apply(self._gather(self._dense, rows), training)
        else:
            images = torch.stack([self.preprocessing.apply(self.store.pixels(row), training) for row in rows.tolist()])
        return MIRRORS[self.mirror](images).contiguous() if self.mirror else images

    def _gather(self, dense: np.ndarray, rows: np.ndarray) -> np.ndarray:
        self.store.check(rows)
        return dense[self.store.index["offset"][rows] // dense[0].nbytes]

    def keep_on(self, device: torch.device, rows: np.ndarray, budget: int) -> bool:
        """Moves `rows` to the device if they fit in `budget` bytes. Otherwise `take_to` streams them."""
        p = self.preprocessing
        dense = self._dense
        # Images that only need enlarging wait on the device at their own, smaller size.
        plain = dense is not None and dense.dtype == np.uint8 and p.bands == list(range(dense.shape[3]))
        shape = (p.channels, *(dense.shape[1:3] if dense is not None and plain else (p.decoding.size,) * 2))
        if len(rows) * np.prod(shape) > budget:
            return False
        self._resident = torch.empty(len(rows), *shape, dtype=torch.uint8, device=device)
        self._place[rows] = np.arange(len(rows))
        for start in range(0, len(rows), _UPLOAD_ROWS):
            part = rows[start : start + _UPLOAD_ROWS]
            images = channels_first(self._gather(dense, part)) if dense is not None and plain else self.take(part, True)
            self._resident[start : start + len(part)] = images
        return True

    def take_to(self, device: torch.device, rows: np.ndarray) -> Tensor:
        """The frames that training views are cut from."""
        if self._resident is None:
            return upload(self.take(rows, True), device).contiguous()
        places = upload(torch.from_numpy(self._place[rows]), device)
        size = self.preprocessing.decoding.size
        return resize(self._resident[places], size, size, self.preprocessing.interpolation)
