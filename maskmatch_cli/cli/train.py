from pathlib import Path
from typing import Annotated

import typer

from maskmatch_cli.cli.options import JsonOption, RecipeArgument, SetOption, checked_overrides, print_json
from maskmatch_cli.console import duration, show


def train(
    recipe: RecipeArgument,
    out: Annotated[Path | None, typer.Option(help="The run folder. Default: runs/<name>-<hash>.")] = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a classifier. The same command again resumes."""
    overrides = checked_overrides(recipe, assignments)
    from maskmatch_cli.workflows.train import train

    run = train(recipe, out, overrides)
    if as_json:
        return print_json(run.summary | {"run": str(run.folder), "checkpoint": str(run.checkpoint)})
    errors = [(split, run.summary[f"{split}_error"]) for split in ("test", "val")]
    measured = [f"{split.capitalize()} error {error:.2f}%." for split, error in errors if error is not None]
    show(" ".join(measured) or "No test set, so no error was measured.")
    show(f"Trained in {duration(run.summary['seconds'])}. The model is {run.checkpoint}")
