from pathlib import Path
from typing import Annotated

import typer

from maskmatch_cli.cli.options import ImagesArgument, SetOption
from maskmatch_cli.engine.signals import immediate_signals


@immediate_signals()
def label(
    path: ImagesArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="The labels file. Default: PATH/labels.csv.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, show_default=False, help="Default: any free one.")] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    assignments: SetOption = None,
) -> None:
    """Label images in the browser, with a model that learns as you go."""
    from maskmatch_cli.workflows.label import label

    label(path, out, assignments or [], port, not no_browser)
