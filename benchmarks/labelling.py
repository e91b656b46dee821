"""A simulated person labels on the page, from no labels and no class list. Then `quick` trains on those labels.

    python benchmarks/labelling.py FOLDER                  # the suite's sets with under 20 classes
    python benchmarks/labelling.py FOLDER --random         # as many labels, drawn at random
    python benchmarks/labelling.py eurosat --labels 4 --set model.image_size=168

The person answers from the pool's hidden labels, without mistakes. Errors are those on the test images.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from suite import SETS, read_labels

import maskmatch_cli
from maskmatch_cli.console import stderr
from maskmatch_cli.data.resolver import resolve_images
from maskmatch_cli.inference.scores import score
from maskmatch_cli.labeling.job import plan_job
from maskmatch_cli.labeling.requests import Label
from maskmatch_cli.labeling.workbench import IN_VIEW, Workbench
from maskmatch_cli.recipe.loading import parse_overrides
from maskmatch_cli.recipe.schema import DataSettings
from maskmatch_cli.runs.folder import RunFolder

SMALL_SETS = [name for name in SETS if name not in ("grocery", "plankton")]
LABELS_A_REFRESH = 3  # the page refreshes after every label, which would only make this slower


def hidden_labels(folder: Path, name: str) -> dict[str, str]:
    if name == "eurosat":
        table = resolve_images(DataSettings(source=name))
        return {Path(path).name: table.label_of(row) for row, path in enumerate(table.items.names)}
    return {path.name: label for path, label in read_labels(folder / f"labels/{name}-all.csv").items()}


def sitting(folder: Path, name: str, seed: int, arguments: argparse.Namespace) -> list[dict]:
    truth, target = hidden_labels(folder, name), name if name == "eurosat" else str(folder / name)
    assignments, results, done = [f"seed={seed}", *arguments.assignments], [], 0
    with tempfile.TemporaryDirectory() as scratch:
        if name == "eurosat":  # remove the benchmark's own training labels
            table = resolve_images(DataSettings(source=name))
            rows = (f"{table.items.names[row]},,unlabeled\n" for row in np.flatnonzero(table.in_split("train")))
            Path(scratch, "labels.csv").write_text("path,label,split\n" + "".join(rows))
        job = plan_job(target, Path(scratch, "labels.csv"), assignments)
        bench = Workbench(job)
        names = bench.collection.table.items.names
        for budget in arguments.labels:
            while done < budget * len(set(truth.values())):
                image = int(bench.random_order[done]) if arguments.random else bench.queue()[0]
                answer = {truth[Path(names[image]).name]: [image]}
                bench.edit(Label(kind="label", images=answer, chosen="picked", create=True))
                done += 1
                if not arguments.random and done % IN_VIEW == 0:
                    bench.spread()
                if not arguments.random and done % LABELS_A_REFRESH == 0:
                    bench.refresh()
            labels = job.out
            if arguments.random:  # on the page, only the test set is drawn at random
                (labels := Path(scratch, "random.csv")).write_text(job.out.read_text().replace(",picked", ",random"))
            overrides = parse_overrides(assignments) | {"data.labels": labels, "train.effort": "quick"}
            results.append(scored(maskmatch_cli.train(target, Path(scratch, str(budget)), overrides)))
            print(f"{name}, seed {seed}, {done} labels: {results[-1]}", flush=True)
    return results


def scored(run) -> dict:
    arrays, estimate = RunFolder(run.folder).read_diagnostics(), run.summary["estimated_error"]
    labels = arrays["test_labels"]
    scores = score(arrays["test_probabilities"], labels, [""] * (max(labels.max() + 1, len(arrays["classes"]))))
    held = estimate and estimate["low"] <= scores["error"] <= estimate["high"]
    errors = {key: round(scores[key], 2) for key in ("error", "balanced_error")}
    return errors | {"classes": len(arrays["classes"]), "estimate": estimate and estimate["value"], "held": held}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the suite lies, or the word eurosat")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SMALL_SETS)
    parser.add_argument("--labels", nargs="+", type=int, default=[4, 10, 20], help="for each class, on average")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--random", action="store_true")
    parser.add_argument("--set", action="append", default=[], dest="assignments", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    stderr.quiet = True
    sets = ["eurosat"] if str(arguments.folder) == "eurosat" else arguments.sets
    runs = {draw: sitting(arguments.folder.resolve(), *draw, arguments) for draw in product(sets, arguments.seeds)}
    for title, names in (*((name, [name]) for name in sets), ("Mean", sets)):
        own = [results for (name, _), results in runs.items() if name in names]
        columns = product(("error", "balanced_error"), range(len(arguments.labels)))
        print(f"| {title} |", " | ".join(f"{np.mean([one[at][key] for one in own]):.1f}" for key, at in columns), "|")
    for at, budget in enumerate(arguments.labels):
        held = [results[at]["held"] for results in runs.values() if results[at]["held"] is not None]
        print(f"{budget} a class: {len(held)} of {len(runs)} runs have an interval, and {sum(held)} hold the error.")
