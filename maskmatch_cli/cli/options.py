"""Arguments and options that several commands take."""

import json
from pathlib import Path
from typing import Annotated

import typer

RecipeArgument = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A TOML file, a bundled recipe's name, or a folder of images.")
]
ImagesArgument = Annotated[str, typer.Argument(metavar="PATH", help="A folder of images, or a recipe that names them.")]
CheckpointArgument = Annotated[Path, typer.Argument(metavar="CKPT", help="A run's ckpt.pt, or its folder.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one key of the recipe. Repeats."),
]
RunOption = Annotated[Path | None, typer.Option("--out", help="The run folder. Default: runs/<name>-<hash>.")]
RecipesOption = Annotated[list[str] | None, typer.Option("--recipe", help="A recipe in place of the sweep's. Repeats.")]
VariantsOption = Annotated[list[str] | None, typer.Option("--variant", help="Only this variant of the sweep. Repeats.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else on stdout.")]
ExactOption = Annotated[bool, typer.Option("--exact", help="Compute in fp32 throughout, which is slower.")]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")]


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2))


def checked_overrides(recipe: str, assignments: list[str] | None) -> dict[str, object]:
    """Parses `--set` and validates the recipe with it, so that a mistake is told before torch loads."""
    from maskmatch_cli.recipe.loading import load_recipe, parse_overrides

    overrides = parse_overrides(assignments or ())
    load_recipe(recipe, overrides)
    return overrides
