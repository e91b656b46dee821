"""Every command's time on a small and a large input, with two backbones and batch sizes, from an empty cache.

python benchmarks/commands.py EUROSAT_RGB
"""

import sys
import tempfile
from pathlib import Path

from common import class_folders, link, maskmatch

SHARED = {"model.image_size": 64, "data.labels_per_class": 2, "train.steps": 20, "warm_start.steps": 20}
MODELS = {
    "ViT-Ti/16, 8 + 8": {"model.name": "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "train.labeled_batch": 8},
    "resnet18, 32 + 32": {"model.name": "resnet18", "train.labeled_batch": 32, "method.name": "freematch"},
}


def seconds(images, model, scratch):
    overrides = SHARED | model | {"train.unlabeled_batch": model["train.labeled_batch"]}
    run, sweep = scratch / "run", scratch / "sweep.toml"
    sweep.write_text(f"recipes = ['{images}']\nseeds = [1]\n[[variants]]\nname = 'one'\n")
    commands = {
        "check": ([images, "--out", scratch / "views.sheet.png"], overrides),
        "pick": ([images, "--count", 20, "--out", scratch / "labels.csv"], overrides),
        "train": ([images, "--out", run], overrides),
        "eval": ([run], {}),
        "predict": ([run, images, "--out", scratch / "predictions.csv"], {}),
        "export": ([run, "--out", scratch / "model.onnx"], {}),
        "report": ([run, "--html", scratch / "report.html"], {}),
        "sweep": ([sweep, "--out", scratch / "sweep"], overrides),
        "distill": ([run, "--student", "resnet18", "--out", scratch / "student"], {"train.steps": 20}),
    }
    for name, (arguments, changes) in commands.items():
        yield f"{name} {maskmatch(name, *arguments, overrides=changes, cache=scratch / 'cache').seconds:.1f}"


if __name__ == "__main__":
    for stride in (100, 1):
        with tempfile.TemporaryDirectory() as root:
            for label, files in class_folders(Path(sys.argv[1])).items():
                for index, file in enumerate(files[::stride]):
                    link(file, Path(root, "images", "train" if index % 5 else "test", label, file.name))
            for number, (name, model) in enumerate(MODELS.items()):
                (scratch := Path(root, str(number))).mkdir()
                timings = ", ".join(seconds(Path(root, "images"), model, scratch))
                print(f"{27_000 // stride:,} images, {name}: {timings}", flush=True)
