"""What models reject on the suite, and whether a class without labels is offered as missed.

    python benchmarks/rejection.py FOLDER [--effort normal] [--sets ...] [--keep RUNS]

FOLDER is as for suite.py, and so is --keep, whose runs are used again. Foreign images are those of the other sets: the
three that follow a set in alphabetical order make 6% of its dirty pool, and the other four are new to it. The class
that loses its labels is drawn by the seed. For the unseen class, its images also leave the pool.
"""

import argparse
import csv
import random
import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from common import link
from PIL import Image, ImageFilter
from suite import SETS, read_labels

import maskmatch_cli
from maskmatch_cli.console import stderr
from maskmatch_cli.data.catalog import build_catalog
from maskmatch_cli.devices.hardware import Hardware
from maskmatch_cli.pipeline.embed import open_pool
from maskmatch_cli.pipeline.open_data import open_dataset
from maskmatch_cli.pool.missed import Hierarchy
from maskmatch_cli.recipe.loading import parse_overrides
from maskmatch_cli.runs.folder import RunFolder

BUDGET, FOREIGN_SHARE, NEW_A_SET, FRAMES = 10, 0.06, 25, 20


def train(source: Path, labels: dict[Path, str], out: Path, overrides: dict, ignored=()):
    out.mkdir(parents=True, exist_ok=True)
    with (out / "labels.csv").open("w", newline="") as file:
        rows = [("path", "label", "split"), *((*row, "") for row in labels.items())]
        csv.writer(file).writerows([*rows, *((path, "", "ignore") for path in ignored)])
    return maskmatch_cli.train(source, out / "run", {"data.labels": file.name} | overrides)


def share_rejected(run, images) -> float:
    return 100 * np.mean([one.status == "unknown" for one in maskmatch_cli.predict(run.checkpoint, images)])


def on_test_images(run) -> dict[str, float]:
    arrays = RunFolder(run.folder).read_diagnostics()
    rejected, labels = arrays["test_rejected"], arrays["test_labels"]
    by_class = [rejected[labels == label].mean() for label in np.unique(labels) if (labels == label).sum() >= 20]
    return {"error": run.summary["test_error"], "true": 100 * rejected.mean(), "class": 100 * max(by_class, default=0)}


def offered_first(run, truth: dict[Path, str], source: Path) -> dict[str, bool]:
    """For each class: without its labels, whether it makes up most of the first group that is offered as missed."""
    recipe = RunFolder(run.folder).read_recipe()
    dataset = open_dataset(build_catalog(recipe.data, recipe.seed), recipe)
    hierarchy = Hierarchy(open_pool(recipe, dataset.catalog, dataset.pool, Hardware.choose()).index)
    classes = np.array([truth[(source / name).resolve()] for name in dataset.catalog.names(dataset.pool)])
    groups = {name: hierarchy.missed((dataset.labels[dataset.pool] >= 0) & (classes != name)) for name in set(classes)}
    return {name: bool(found) and (classes[found[0]] == name).mean() > 0.5 for name, found in groups.items()}


def measure(folder: Path, name: str, seed: int, overrides: dict, runs: Path, with_classes: bool) -> dict[str, float]:
    generator, source, stem = random.Random(seed), folder / name, f"{name}-{BUDGET}-{seed}"
    given, pool = (read_labels(folder / f"labels/{part}.csv") for part in (stem, f"{name}-all"))
    test = read_labels(source / "test.csv")
    others = [sorted((folder / SETS[(SETS.index(name) + step) % 8] / "images").iterdir()) for step in range(1, 8)]
    planted = round(len(pool) * FOREIGN_SHARE / (1 - FOREIGN_SHARE) / 3)
    for path in (path for paths in others[:3] for path in generator.sample(paths, planted)):
        if not (runs / f"{stem}-junk" / path.name).exists():
            link(path, runs / f"{stem}-junk" / path.name)
    new = [path for paths in others[3:] for path in generator.sample(paths, NEW_A_SET)]

    clean = train(source, given, runs / stem, overrides)
    dirty = train(source, given, runs / f"{stem}-dirty", overrides | {"data.unlabeled": str(runs / f"{stem}-junk")})
    result = {}
    for kind, run in (("clean", clean), ("dirty", dirty)):
        figures = on_test_images(run) | {"foreign": share_rejected(run, new)}
        result |= {f"{kind} {key}": value for key, value in figures.items()}
    found = sum("-junk/" in path for path in dirty.summary["foreign_images"])
    result["planted left out"] = 100 * found / (3 * planted)
    if not with_classes:
        return result

    frames = [Image.open(path).convert("RGB").resize((224, 224)) for path in generator.sample(sorted(test), FRAMES)]
    result["blank"] = share_rejected(
        clean, [Image.new("RGB", (224, 224), (level,) * 3) for level in (0, 64, 128, 192, 255)]
    )
    result["blurred"] = share_rejected(clean, [frame.filter(ImageFilter.GaussianBlur(8)) for frame in frames])
    gone = generator.choice(sorted(set(given.values())))
    rest = {path: label for path, label in given.items() if label != gone}
    offered = offered_first(clean, pool, source)
    result |= {"missed class": 100 * offered[gone], "...over all classes": 100 * np.mean(list(offered.values()))}
    unseen = train(source, rest, runs / f"{stem}-unseen", overrides, [path for path in pool if pool[path] == gone])
    arrays = RunFolder(unseen.folder).read_diagnostics()
    result["unseen class"] = 100 * arrays["test_rejected"][arrays["test_labels"] >= len(arrays["classes"])].mean()
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--set", action="append", default=[], dest="assignments", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    stderr.quiet = True
    overrides, rows = {"train.effort": arguments.effort} | parse_overrides(arguments.assignments), []
    with nullcontext(arguments.keep) if arguments.keep else tempfile.TemporaryDirectory() as runs:
        for name in arguments.sets:
            quick = arguments.effort == "quick"
            rows.append(
                measure(arguments.folder.resolve(), name, arguments.seed, overrides, Path(runs).resolve(), quick)
            )
            if len(rows) == 1:
                print("| Percent |", " | ".join(rows[0]), "|")
            print(f"| {name} |", " | ".join(f"{value:.1f}" for value in rows[-1].values()), "|", flush=True)
    print("| Mean |", " | ".join(f"{np.mean([row[key] for row in rows]):.1f}" for key in rows[0]), "|")
