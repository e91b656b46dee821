"""Any effort over the suite of real data sets, through the product and beside a linear probe.

    python benchmarks/suite.py FOLDER --effort quick

FOLDER is where suite_data/build.py laid the sets out. Embeddings are cached, so only the first run of a set is slow.
Seeds below 10 are scored on the test images. Seeds from 10 are for tuning, and scored on the pool's hidden labels.
"""

import argparse
import csv
import random
import tempfile
from contextlib import nullcontext
from itertools import product
from pathlib import Path

import numpy as np
from probe import compare

import maskmatch_cli
from maskmatch_cli.console import stderr
from maskmatch_cli.inference.scores import calibration, wilson_interval
from maskmatch_cli.recipe.loading import parse_overrides
from maskmatch_cli.runs.folder import RunFolder

SETS = sorted(path.stem for path in Path(__file__).with_name("suite_data").glob("*.csv"))
FIRST_TUNING_SEED = 10


def read_labels(path: Path) -> dict[Path, str]:
    with path.open(newline="") as file:
        return {(path.parent / row["path"]).resolve(): row["label"] for row in csv.DictReader(file)}


def with_mistakes(labels: dict[Path, str], share: float, seed: int) -> dict[Path, str]:
    """`share` of the labels become another class, at random. No class loses its last label."""
    generator, result, classes = random.Random(seed), dict(labels), sorted(set(labels.values()))
    for path in generator.sample(sorted(labels), round(share * len(labels))):
        if list(result.values()).count(labels[path]) > 1:
            result[path] = generator.choice([name for name in classes if name != labels[path]])
    return result


def run_once(folder: Path, name: str, budget: int, seed: int, wrong: float, overrides: dict, keep: Path | None) -> dict:
    truth = read_labels(folder / f"labels/{name}-{budget}-{seed}.csv")
    given = with_mistakes(truth, wrong, seed)
    hidden = {path.name: label for path, label in read_labels(folder / f"labels/{name}-all.csv").items()}
    with nullcontext(keep / f"{name}-{budget}-{seed}") if keep else tempfile.TemporaryDirectory() as scratch:
        Path(scratch).mkdir(parents=True, exist_ok=True)
        with Path(scratch, "labels.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("path", "label"), *given.items()])
        run = maskmatch_cli.train(folder / name, Path(scratch, "run"), {"data.labels": file.name} | overrides)
        result = compare(run.folder, hidden if seed >= FIRST_TUNING_SEED else None)
        remark = ""
        if run.summary["effort"] != "quick":
            frozen = {
                "data.labels": file.name,
                "model.image_size": RunFolder(run.folder).read_recipe().model.image_size,
            }
            quick = maskmatch_cli.train(folder / name, Path(scratch, "quick"), frozen | {"train.effort": "quick"})
            start = compare(quick.folder, hidden if seed >= FIRST_TUNING_SEED else None)
            mended, broken = (result["right"] & ~start["right"]).sum(), (start["right"] & ~result["right"]).sum()
            steps = RunFolder(run.folder).read_metrics()
            remark = (
                f"; quick {start['error']:.2f}%, {mended} mended, {broken} broken of {len(start['right'])}; "
                f"{steps[-2]['seconds'] - steps[0]['seconds']:.0f} s in steps; {run.summary['fine_tuning']}; "
                f"calibration error {result['calibration_error']:.1f}; {run.summary['seconds']:.0f} s"
            )
    estimate, count = run.summary["estimated_error"], len(run.summary["labeled"])
    mistakes = {path.name for path in truth if truth[path] != given[path]}
    listed = {Path(suspect["path"]).name for suspect in run.summary["suspect_labels"]}
    result |= {"set": name, "budget": budget, "seconds": run.summary["seconds"], "covered": False}
    result |= {"mistakes": len(mistakes), "listed": len(listed), "found": len(mistakes & listed), "labels": count}
    if estimate:
        wilson = np.ptp(wilson_interval(estimate["value"] / 100, count))
        result["covered"] = estimate["low"] <= result["error"] <= estimate["high"]
        result["width"] = (estimate["high"] - estimate["low"]) / 100 / wilson
    print(f"{name}, budget {budget}, seed {seed}: {result['error']:.2f}%, estimated {estimate}{remark}", flush=True)
    return result


def print_tables(results: list[dict], sets: list[str], budgets: list[int]) -> None:
    def cell(names: list[str], budget: int, key: str) -> str:
        runs = [result for result in results if result["set"] in names and result["budget"] == budget]
        return " / ".join(
            f"{np.mean([run[column] for run in runs]):.{2 if len(names) > 1 else 1}f}"
            for column in (key, f"probe_{key}")
        )

    columns = list(product(("error", "balanced_error"), budgets))
    print("\nEach cell: ours / the probe's, in percent.")
    print("| Data |", " | ".join(f"{key.replace('_', ' ')}, {budget}" for key, budget in columns), "|")
    for title, names in (*((name, [name]) for name in sets), ("Mean", sets)):
        print(f"| {title} |", " | ".join(cell(names, budget, key) for key, budget in columns), "|")
    for budget in budgets:
        runs = [result for result in results if result["budget"] == budget]
        confidence, right = (np.concatenate([run[key] for run in runs]) for key in ("confidence", "right"))
        pooled, _ = calibration(np.stack([confidence, np.zeros_like(confidence)], 1), 1 - right)
        total = {key: sum(run[key] for run in runs) for key in ("covered", "mistakes", "listed", "found", "labels")}
        print(
            f"Budget {budget}: the interval holds the error in {total['covered']} of {len(runs)} runs, and is at most "
            f"{max(run.get('width', 0) for run in runs):.2f} Wilson intervals wide. Pooled calibration error "
            f"{pooled:.1f}. Of {total['labels']} labels {total['listed']} are listed, with {total['found']} of the "
            f"{total['mistakes']} made wrong. A run takes {np.mean([run['seconds'] for run in runs]):.0f} s."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--budgets", nargs="+", type=int, default=[4, 10, 30])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--wrong", type=float, default=0, help="the share of the labels to make wrong")
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs in, as SET-BUDGET-SEED/run")
    parser.add_argument("--set", action="append", default=[], dest="assignments", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    stderr.quiet = True
    overrides = {"train.effort": arguments.effort} | parse_overrides(arguments.assignments)
    draws = product(arguments.sets, arguments.budgets, arguments.seeds)
    results = [
        run_once(arguments.folder.resolve(), *draw, arguments.wrong, overrides, arguments.keep) for draw in draws
    ]
    print_tables(results, arguments.sets, arguments.budgets)
