from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from maskmatch_cli.cli.options import JsonOption, RecipeArgument, RunOption, SetOption, checked_overrides, print_json
from maskmatch_cli.console import duration, show
from maskmatch_cli.engine.signals import immediate_signals

if TYPE_CHECKING:
    from maskmatch_cli.pipeline.run import Run


class Effort(StrEnum):
    quick = "quick"
    normal = "normal"
    thorough = "thorough"


@immediate_signals()
def train(
    recipe: RecipeArgument,
    out: RunOption = None,
    effort: Annotated[
        Effort | None,
        typer.Option(
            help="quick: a head on the frozen model. normal (the default): minutes of fine-tuning. "
            "thorough: longer, and taught by larger encoders (a download of 1.8 GB)."
        ),
    ] = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a classifier. The same command again resumes."""
    if effort:
        assignments = [*(assignments or ()), f"train.effort={effort}"]
    overrides = checked_overrides(recipe, assignments)
    from maskmatch_cli.workflows.train import train

    show_run(train(recipe, out, overrides), as_json)


def show_run(run: "Run", as_json: bool) -> None:
    from maskmatch_cli.devices import ranks
    from maskmatch_cli.report.verdict import assessment_sentences

    if not ranks.leads():
        return
    if as_json:
        return print_json(run.summary | {"run": str(run.folder), "checkpoint": str(run.checkpoint)})
    errors = [(split, run.summary[f"{split}_error"]) for split in ("test", "val")]
    measured = [f"{split.capitalize()} error {error:.2f}%." for split, error in errors if error is not None]
    if rejected := run.summary.get("test_rejected"):
        measured.append(f"It rejects {rejected:.2f}% of the test images as being of no class.")
    show(" ".join(measured) or "No test set, so no error was measured.")
    for sentence in assessment_sentences(run.summary):
        show(sentence)
    show(f"Trained in {duration(run.summary['seconds'])}. The model is {run.checkpoint}")
