from pathlib import Path
from typing import Annotated

import typer

from maskmatch_cli.cli.options import ImagesArgument, JsonOption, SetOption, checked_overrides, print_json
from maskmatch_cli.console import show


def pick(
    path: ImagesArgument,
    count: Annotated[int, typer.Option(min=1, help="How many images to choose.")],
    out: Annotated[Path, typer.Option(help="The labels CSV to add rows to.")],
    run: Annotated[
        Path | None, typer.Option(help="Ask this run what is uncertain, in place of the labels so far.")
    ] = None,
    random: Annotated[bool, typer.Option("--random", help="Draw at random, as a fair test set needs.")] = False,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose the images most worth labelling."""
    overrides = checked_overrides(path, assignments)
    from maskmatch_cli.workflows.pick import pick

    result = pick(path, count, out, run, random, overrides)
    if as_json:
        return print_json(result)
    show(f"Added {len(result['paths']):,} rows to {out}. Fill in their labels; {result['sheet']} shows the images.")
