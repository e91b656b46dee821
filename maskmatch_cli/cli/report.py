from pathlib import Path
from typing import Annotated

import typer

from maskmatch_cli.cli.options import JsonOption, print_json
from maskmatch_cli.console import stdout


def report(
    runs: Annotated[list[Path] | None, typer.Argument(help="Run folders. Default: the newest under runs/.")] = None,
    utilization: Annotated[bool, typer.Option("--utilization", help="Show how much unlabelled data was used.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Summarise a run, or compare several."""
    from maskmatch_cli.report.overview import overview
    from maskmatch_cli.report.tables import run_table, utilization_table
    from maskmatch_cli.runs.folder import RunFolder, newest_run

    folders = [RunFolder(path.parent if path.is_file() else path) for path in runs] if runs else [newest_run()]
    overviews = [overview(folder, utilization) for folder in folders]
    if as_json:
        return print_json({"runs": overviews})
    stdout.print(run_table(overviews))
    if utilization:
        stdout.print(utilization_table(overviews))
