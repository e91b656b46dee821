"""Many runs from one file, ending in a table."""

import gc
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock
from xxhash import xxh3_64_hexdigest

from maskmatch_cli.console import notice
from maskmatch_cli.errors import Failure, UserError, first_line
from maskmatch_cli.outputs import Output
from maskmatch_cli.recipe.identity import differences, with_stored_autos
from maskmatch_cli.recipe.loading import DATA_PATH_KEYS
from maskmatch_cli.recipe.schema import BENCHMARKS, Recipe
from maskmatch_cli.recipe.sweep import Sweep
from maskmatch_cli.report.comparison import FORMATS, summarise
from maskmatch_cli.runs.folder import RUNS, RunFolder


def default_folder(sweep: Sweep, overrides: Mapping[str, Any]) -> Path:
    """The file's content stays out of the name, so that adding a variant or a seed keeps the finished runs."""
    changes = xxh3_64_hexdigest(json.dumps(overrides, sort_keys=True, default=str).encode())[:8]
    return RUNS / (f"{sweep.name}-{changes}" if overrides else sweep.name)


def run_sweep(sweep: Sweep, out: Path, shard: tuple[int, int] | None) -> dict[str, Any]:
    """Trains share I of N of the runs, or none, and tabulates all that are finished."""
    mark = out / ".sweep"
    if out.exists() and (out.is_file() or any(out.iterdir())) and not mark.exists():
        raise UserError(f"{out} holds files that are no sweep's. Name a new folder with --out.")
    out.mkdir(parents=True, exist_ok=True)
    mark.touch()
    with FileLock(out / ".lock"):
        _outputs(out)  # refuses a table that someone has edited, before the long work
    own = list(sweep.runs.items())[shard[0] % shard[1] :: shard[1]] if shard else []
    failed, trained = {}, set()
    for number, (folder, recipe) in enumerate(own, 1):
        # Other data than a benchmark's has to be opened to tell, which `train` does anyway.
        if not _is_local_data(recipe) and _is_finished(out / folder, recipe):
            continue
        notice(f"Run {number} of {len(own)}: {out / folder}", style="bold")
        if cause := _train(recipe, out / folder):
            notice(f"Failed: {cause}", style="red")
            failed[folder] = cause
        else:
            trained.add(folder)
        gc.collect()  # so that no run's model is still in memory during the next

    with FileLock(out / ".lock"):  # shards may end together
        finished = {
            f: RunFolder(out / f)
            for f, r in sweep.runs.items()
            if f in trained or (f not in failed and _is_finished(out / f, r))
        }
        rows = summarise(sweep, finished)
        outputs = _outputs(out)
        for suffix, render in FORMATS.items():
            outputs[f"table{suffix}"].write(render(rows, sweep.measure).encode(errors="backslashreplace"))
        if finished:
            from maskmatch_cli.report.plots import sweep_plot

            sweep_plot(sweep, rows, finished, outputs["figure.pdf"])
    return {"out": str(out), "rows": rows, "failed": {str(out / folder): cause for folder, cause in failed.items()}}


def _train(recipe: Recipe, folder: Path) -> str | None:
    """The cause, if it fails. A signal is no failure, and ends the sweep."""
    from maskmatch_cli.devices import ranks
    from maskmatch_cli.pipeline.run import train_recipe

    if ranks.launched():
        raise UserError("A sweep does not run under torchrun. Start one for each GPU, with --shard.")
    try:
        train_recipe(recipe, "", folder)
    except Exception as error:
        return str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {first_line(error)}"
    return None


def _outputs(out: Path) -> dict[str, Output]:
    """Their checksums stay in the sweep's folder, as shards on several machines write them in turn."""
    names = [*(f"table{suffix}" for suffix in FORMATS), "figure.pdf"]
    return {name: Output(out / name, "a sweep's", lambda _: True, out / ".checksums") for name in names}


def _is_finished(path: Path, recipe: Recipe) -> bool:
    """Whether the folder holds the finished run of this recipe, data and weights."""
    from maskmatch_cli.data.catalog import build_catalog
    from maskmatch_cli.devices.hardware import Hardware
    from maskmatch_cli.pipeline.provenance import as_begun, has_other_weights, reopen
    from maskmatch_cli.runs.checkpoint import load_checkpoint

    folder = RunFolder(path)
    try:
        if not folder.read_summary():
            return False
        stored = folder.read_recipe()
        if not folder.checkpoint.exists():  # copied without it, so the recipe is all there is to go by
            return recipe.data == stored.data and not differences(with_stored_autos(recipe, stored), stored)
        checkpoint = load_checkpoint(folder.checkpoint)
        # A benchmark cannot change, and data that is on another machine cannot be read.
        same = recipe.data == stored.data and not differences(as_begun(recipe, checkpoint), stored)
        if same and not _is_local_data(recipe):
            return not has_other_weights(recipe, checkpoint)
        reopen(
            path, checkpoint, recipe, build_catalog(recipe.data, recipe.seed, recipe.named_classes), Hardware.choose()
        )
    except (UserError, FileNotFoundError):
        return False
    return True


def _is_local_data(recipe: Recipe) -> bool:
    paths = (getattr(recipe.data, key) for key in DATA_PATH_KEYS)
    return any(path and path not in BENCHMARKS and Path(path).exists() for path in paths)
