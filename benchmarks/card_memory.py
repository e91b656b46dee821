"""The peak of a default run's live tensors in a step on CUDA cards of several sizes, counted on fake tensors.

    python benchmarks/card_memory.py

It needs no GPU. The allocator's waste and CUDA's own memory are not in the count.
"""

import tempfile
import weakref
from pathlib import Path
from unittest.mock import patch

import torch
from PIL import Image
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from maskmatch_cli.console import stderr
from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.engine.acceleration import Acceleration
from maskmatch_cli.engine.learner import Learner
from maskmatch_cli.models.build import empty_classifier
from maskmatch_cli.pipeline.open_data import open_dataset
from maskmatch_cli.pipeline.resolve import resolve
from maskmatch_cli.pipeline.stages import trial_stages
from maskmatch_cli.recipe.loading import load_recipe


class Peak(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sizes, self.live, self.peak = {}, 0, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(result) if torch.is_tensor(leaf)):
            if id(storage) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                self.live += storage.nbytes()
                weakref.finalize(storage, self.free, id(storage))
        self.peak = max(self.peak, self.live)
        return result

    def free(self, key):
        self.live -= self.sizes.pop(key)


def count(folder: Path, gibibytes: int, precision: str) -> str:
    requested = load_recipe(folder, {"model.image_size": 224})
    catalog, card = build_catalog(requested.data, 0), Hardware(torch.device("cuda"), precision)
    with patch("torch.cuda.mem_get_info", lambda _: (gibibytes * 2**30,) * 2):
        recipe, for_images = resolve(requested, catalog, card), card.memory_for_images()
    dataset = open_dataset(catalog, recipe)
    # Fake CPU tensors have CUDA's shapes and types once no row is skipped and attention is fused.
    hardware = Hardware(torch.device("cpu"), precision)
    (stage,) = trial_stages(recipe, dataset, empty_classifier(recipe.model, dataset.images.preprocessing, 2))
    batch = next(stage.loader.batches(stage.method, hardware.device, 0, 1))
    state = 2 * sum(parameter.nbytes for parameter in stage.method.parameters())  # the weights, and their average
    learner = Learner(stage.method, stage.optimizer, stage.steps, hardware, Acceleration())
    fused = patch("maskmatch_cli.models.blocks._PLAIN_ATTENTION_TOKENS", 0)
    with fused, FakeTensorMode(allow_non_fake_inputs=True), Peak() as peak, hardware.autocast():
        learner.method({name: value for name, value in batch.items() if name != "hidden"}).loss.backward()
    total = (peak.peak + 2 * state + for_images) / 2**30  # Adam's two moments are as large again
    plan = f"{recipe.train.labeled_batch} + {recipe.train.unlabeled_batch} at {recipe.train.image_size or 224} px"
    return f"{plan}; {total:.1f} GiB, of which images {for_images / 2**30:.1f}"


if __name__ == "__main__":
    stderr.quiet = True
    with tempfile.TemporaryDirectory() as root:
        for number in range(4):
            Path(root, "ab"[number % 2]).mkdir(exist_ok=True)
            Image.effect_noise((224, 224), 50).save(Path(root, "ab"[number % 2], f"{number}.png"))
        for size, precision in ((6, "bf16"), (6, "fp32"), (8, "bf16"), (24, "bf16")):
            print(f"{size} GiB, {precision}: {count(Path(root), size, precision)}", flush=True)
