from pathlib import Path
from typing import Annotated

import typer

from maskmatch_cli.cli.options import JsonOption, print_json
from maskmatch_cli.console import show
from maskmatch_cli.errors import UserError, suggestion
from maskmatch_cli.recipe.bundled import bundled_recipes

app = typer.Typer(rich_markup_mode=None)
Name = Annotated[str, typer.Argument(help="A bundled recipe's name.")]


@app.callback(invoke_without_command=True)
def recipes(context: typer.Context, as_json: JsonOption = False) -> None:
    """List, show and copy the bundled recipes and sweeps."""
    if context.invoked_subcommand is None:
        list_recipes(as_json)


@app.command("list")
def list_recipes(as_json: JsonOption = False) -> None:
    """List the bundled recipes."""
    about = {name: _text(name).partition("\n")[0].lstrip("# ") for name in bundled_recipes()}
    if as_json:
        return print_json(
            [{"name": name, "description": line, "sweep": name.startswith("sweeps/")} for name, line in about.items()]
        )
    for name, line in about.items():
        show(f"{name:{max(map(len, about))}}  {line}")


@app.command("show")
def show_recipe(name: Name) -> None:
    """Print a recipe."""
    print(_text(name), end="")


@app.command()
def copy(name: Name, to: Annotated[Path | None, typer.Argument(help="Default: <name>.toml here.")] = None) -> None:
    """Copy a recipe, to edit it."""
    text, to = _text(name), to or Path()
    path = to / f"{Path(name).name}.toml" if to.is_dir() else to
    if path.exists():
        raise UserError(f"{path} exists. Name another file.")
    path.write_text(text, encoding="utf-8")
    show(f"Wrote {path}")


@app.command()
def schema() -> None:
    """Print the JSON Schema of a recipe, for editors."""
    from maskmatch_cli.recipe.schema import file_schema

    print_json(file_schema())


def _text(name: str) -> str:
    known = bundled_recipes()
    if name not in known:
        raise UserError(f"There is no bundled recipe '{name}'. {suggestion(name, known)}")
    return known[name].read_text(encoding="utf-8")
