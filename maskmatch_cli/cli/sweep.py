import re
from pathlib import Path
from typing import Annotated

import typer

from maskmatch_cli.cli.options import JsonOption, RecipesOption, SetOption, VariantsOption, print_json
from maskmatch_cli.console import show, stdout
from maskmatch_cli.engine.signals import immediate_signals
from maskmatch_cli.errors import RunFailed, UserError, listing


@immediate_signals()
def sweep(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A sweep's TOML file, or a bundled sweep's name.")],
    out: Annotated[Path | None, typer.Option(help="The sweep's folder. Default: runs/<name>.")] = None,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Train every Nth run. I counts from 0 or from 1.")] = "1/1",
    recipes: RecipesOption = None,
    variants: VariantsOption = None,
    seeds: Annotated[list[int] | None, typer.Option("--seed", help="A seed in place of the file's. Repeats.")] = None,
    table_only: Annotated[bool, typer.Option("--table-only", help="Train nothing; tabulate what is finished.")] = False,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train seeds by variants, and tabulate them. The same command again resumes."""
    from maskmatch_cli.recipe.loading import parse_overrides
    from maskmatch_cli.recipe.sweep import load_sweep

    share = re.fullmatch(r"([0-9]{1,6})/([1-9][0-9]{0,5})", shard)
    if not share or int(share[1]) > int(share[2]):
        raise UserError(f"--shard {shard}: expected I/N with I at most N, as in --shard 2/8.")
    overrides = parse_overrides(assignments or ())
    plan = load_sweep(file, overrides, recipes or (), variants or (), seeds or ())
    from maskmatch_cli.report.tables import sweep_tables
    from maskmatch_cli.workflows.sweep import default_folder, run_sweep

    result = run_sweep(
        plan, out or default_folder(plan, overrides), None if table_only else (int(share[1]), int(share[2]))
    )
    if as_json:
        print_json(result)
    else:
        stdout.print(*sweep_tables(result["rows"], plan.measure))
        show(f"The table is also in {result['out']}, as table.md, table.csv and table.tex.")
    if result["failed"]:
        causes = listing(f"{folder}: {cause}" for folder, cause in result["failed"].items())
        raise RunFailed(f"These runs failed, and the same command tries them again:{causes}")
