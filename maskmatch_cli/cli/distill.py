from typing import Annotated

import typer

from maskmatch_cli.cli.options import CheckpointArgument, JsonOption, RunOption, SetOption
from maskmatch_cli.cli.train import show_run
from maskmatch_cli.engine.signals import immediate_signals


@immediate_signals()
def distill(
    checkpoint: CheckpointArgument,
    student: Annotated[str, typer.Option(metavar="NAME", help="A timm model, such as resnet18.")],
    out: RunOption = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Teach a small, fast model from a trained run. The same command again resumes."""
    from maskmatch_cli.recipe.loading import parse_overrides

    overrides = parse_overrides(assignments or ())
    from maskmatch_cli.workflows.distill import distill

    show_run(distill(checkpoint, student, out, overrides), as_json)
