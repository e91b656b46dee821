"""Frozen descriptors of images, cached by each image's pixels so that every run and `pick` share them."""

import io
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64, xxh3_64_hexdigest

from maskmatch_cli.cache import cache_folder, cache_key, cache_lock, checksum
from maskmatch_cli.console import progress
from maskmatch_cli.data.images import Images
from maskmatch_cli.devices import ranks
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.files import replacing
from maskmatch_cli.inference.batches import Inference, batch_size
from maskmatch_cli.models.blocks import run_block
from maskmatch_cli.models.classifier import Classifier
from maskmatch_cli.pool.reduction import chunks

_VERSION = 2  # part of the cache key; raise it when `Classifier.descriptors` or the shards' format changes
_BATCHES_A_PART, _PARTS_A_SHARD = 4, 8  # a signal can lose a part, and a kill a shard


class Embeddings:
    """The descriptors of `rows`, read from the cache as needed and never all held in memory.

    The cache holds shards of images, each named by its checksum.
    """

    def __init__(self, classifier: Classifier, images: Images, rows: np.ndarray, hardware: Hardware) -> None:
        folder = cache_folder("embeddings", _encoder_key(classifier, images, hardware))
        self.of = partial(Embeddings, classifier, images, hardware=hardware)  # other rows, by the same encoder
        self.encoder, self.digests = folder.name, images.digests(rows)
        self._wanted, first, self._inverse = np.unique(self.digests, return_index=True, return_inverse=True)
        self._shards: list[Path] = []
        self._places = np.full((len(self._wanted), 2), -1)  # shard, and row in it
        self._add_shards(folder)
        if (self._places >= 0).all():
            return
        # All data sets share an encoder's folder. Each has its own lock, so that none waits for another.
        with cache_lock(folder / f"{images.store.source_key}.lock", "embedding the same images"):
            self._add_shards(folder)  # those written while this waited
            if len(missing := rows[np.sort(first[self._places[:, 0] < 0])]):
                self._embed(classifier, images, missing, hardware, folder)

    def __len__(self) -> int:
        return len(self._inverse)

    def read(self, positions: np.ndarray, which: int | slice = slice(None)) -> Tensor:
        """float16 [n, K, D], for positions in `rows`. `which` chooses among the K descriptors."""
        shards, rows = self._places[self._inverse[positions]].T
        parts = [np.load(self._shards[s], mmap_mode="r")["values"][rows[shards == s], which] for s in np.unique(shards)]
        return torch.from_numpy(np.concatenate(parts)[np.argsort(np.argsort(shards, kind="stable"))])

    def features(self, positions: np.ndarray | None = None) -> Tensor:
        """The final features of `positions`, or of all of `rows`: [n, D]."""
        parts = chunks(len(self)) if positions is None else (positions[part] for part in chunks(len(positions)))
        return torch.cat([self.read(part, -1).float() for part in parts])

    def logits(self, classifier: Classifier) -> Tensor:
        """What `classifier`, whose encoder made these descriptors, gives for all of `rows`: [n, C]."""
        parts = (self.read(positions).to(classifier.mean.device) for positions in chunks(len(self)))
        with torch.no_grad():
            return torch.cat([classifier.logits_from(part).cpu() for part in parts])

    def _add_shards(self, folder: Path) -> None:
        for path in sorted(set(folder.glob("*.npy")) - set(self._shards)):
            self._add_shard(path)

    def _add_shard(self, path: Path) -> None:
        """Notes which of the wanted images it holds. A damaged shard is removed, so its images are embedded again."""
        if not len(digests := _digests_in(path)):
            return path.unlink(missing_ok=True)
        at = np.searchsorted(self._wanted, digests).clip(max=len(self._wanted) - 1)
        if not len(hits := np.flatnonzero(self._wanted[at] == digests)):
            return
        if checksum(path) != path.stem:
            return path.unlink(missing_ok=True)
        self._places[at[hits], 0], self._places[at[hits], 1] = len(self._shards), hits
        self._shards.append(path)

    def _embed(
        self, classifier: Classifier, images: Images, rows: np.ndarray, hardware: Hardware, folder: Path
    ) -> None:
        size = _BATCHES_A_PART * batch_size(images.preprocessing.image_size, hardware)
        batches = (images.take(rows[start : start + size]) for start in range(0, len(rows), size))
        if ranks.can_share():
            results = ranks.shared(_embedder, (_portable(classifier), hardware), batches)
        else:
            results = map(Inference(classifier, hardware).descriptors, batches)
        done, parts = 0, list[Tensor]()

        def save() -> None:
            values = torch.cat(parts).numpy()
            parts.clear()
            self._add_shard(_save_shard(folder, images.digests(rows[done - len(values) : done]), values))

        with progress("Embedding images", len(rows)) as advance:
            try:
                for part in results:
                    done, parts = done + len(part), [*parts, part]
                    advance(done)
                    if len(parts) == _PARTS_A_SHARD:
                        save()
            finally:
                if parts:
                    save()


def count_missing(classifier: Classifier, images: Images, rows: np.ndarray, hardware: Hardware) -> int:
    """How many of `rows` the cache lacks."""
    shards = cache_folder("embeddings", _encoder_key(classifier, images, hardware)).glob("*.npy")
    held = np.concatenate([np.zeros(0, np.uint64), *map(_digests_in, shards)])
    return len(np.setdiff1d(images.digests(rows), held))


def _digests_in(shard: Path) -> np.ndarray:
    """Empty if its header is damaged."""
    try:
        return np.array(np.load(shard, mmap_mode="r")["digest"])
    except Exception:  # NumPy has many ways to fail on a damaged header
        return np.zeros(0, np.uint64)


def _portable(classifier: Classifier) -> Classifier:
    """A copy that can be sent to another rank."""
    copy = deepcopy(classifier).cpu()
    copy.run_block = run_block  # a compiled one cannot be
    return copy


def _embedder(classifier: Classifier, leaders: Hardware) -> Callable[[Tensor], Tensor]:
    hardware = replace(leaders, device=torch.device(leaders.device.type))  # without an index, it is this rank's own
    return Inference(classifier.place(hardware.device), hardware).descriptors


def _encoder_key(classifier: Classifier, images: Images, hardware: Hardware) -> str:
    """A hash of all that decides a descriptor, the weights included and the head left out."""
    architecture = classifier.backbone.pretrained_cfg.get("architecture")
    arithmetic = (hardware.precision, "int8") if hardware.int8 else (hardware.precision,)
    view = images.preprocessing.fields() | ({"mirror": images.mirror} if images.mirror else {})
    state = xxh3_64(cache_key(_VERSION, architecture, view, *arithmetic).encode())
    head = {tensor.data_ptr() for tensor in classifier.linear.parameters()} if classifier.linear else set()
    for tensor in classifier.backbone.state_dict().values():
        if tensor.data_ptr() not in head:
            state.update(np.ascontiguousarray(tensor.cpu().numpy()).data)
    return state.hexdigest()


def _save_shard(folder: Path, digests: np.ndarray, values: np.ndarray) -> Path:
    shard = np.empty(len(digests), [("digest", "u8"), ("values", "f2", values.shape[1:])])
    shard["digest"], shard["values"] = digests, values
    np.save(content := io.BytesIO(), shard)
    path = folder / f"{xxh3_64_hexdigest(content.getbuffer())}.npy"
    with cache_lock(folder / "lock", "saving embeddings"), replacing(path) as file:
        file.write(content.getbuffer())
    return path
