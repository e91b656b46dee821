"""A sweep file: seeds by variants by recipes, turned into the list of its runs."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from maskmatch_cli.errors import UserError, listing, suggestion
from maskmatch_cli.recipe.bundled import bundled_recipes
from maskmatch_cli.recipe.explain import explain
from maskmatch_cli.recipe.fields import Table, Text
from maskmatch_cli.recipe.loading import Tables, find_recipe, overlay, read_toml, recipe_tables, validate
from maskmatch_cli.recipe.schema import Recipe

_MOST_RUNS = 10_000

Figures = list[Annotated[float, Field(allow_inf_nan=True)]]  # one for each recipe; nan where there is none


class Variant(Table):
    name: Annotated[Text, Field(max_length=60)]
    set: dict[str, Any] = Field(default_factory=dict)
    set_for: dict[str, dict[str, Any]] = Field(default_factory=dict)
    skip: list[str] = Field(default_factory=list)
    paper: Figures = Field(default_factory=list)
    paper_std: Figures = Field(default_factory=list)


class SweepFile(Table):
    recipes: Annotated[list[Text], Field(min_length=1)]
    seeds: Annotated[list[int], Field(min_length=1)] = Field(default=[0, 1, 2])
    measure: Literal["error", "time", "utilization"] = "error"
    set: dict[str, Any] = Field(default_factory=dict)
    variants: Annotated[list[Variant], Field(min_length=1)]


@dataclass
class Cell:
    """One variant on one recipe: a row of the final table."""

    recipe: str
    variant: str
    paper: float | None
    paper_std: float | None
    runs: dict[Path, Recipe]  # by folder within the sweep's; one for each seed


@dataclass
class Sweep:
    name: str
    measure: str
    cells: list[Cell]

    @property
    def runs(self) -> dict[Path, Recipe]:
        return {folder: recipe for cell in self.cells for folder, recipe in cell.runs.items()}


def is_sweep(target: str) -> bool:
    path = bundled_recipes().get(target, Path(target).expanduser())
    return path.suffix.lower() == ".toml" and path.is_file() and "variants" in read_toml(path)


def load_sweep(
    target: str,
    overrides: Mapping[str, Any] | None = None,
    recipes: Sequence[str] = (),
    variants: Sequence[str] = (),
    seeds: Sequence[int] = (),
) -> Sweep:
    """`recipes` and `seeds` replace the file's, and `variants` chooses among its own. Every run is validated."""
    path = find_recipe(target, Path.cwd())
    file = _read(path, variants)
    chosen, seeds = [v for v in file.variants if not variants or v.name in variants], seeds or file.seeds
    if len(recipes or file.recipes) * len(chosen) * len(seeds) > _MOST_RUNS:
        raise UserError(f"{path} makes more than {_MOST_RUNS:,} runs. Split it.")
    own = {name: recipe_tables(name, path.parent) for name in file.recipes}
    cells = []
    for name, tables in ({name: recipe_tables(name, Path.cwd()) for name in recipes} or own).items():
        # Another recipe for the same task takes over the paper's figures and the settings for that task.
        column = name if name in own else next((key for key in own if _task(own[key]) == _task(tables)), "")
        for variant in (v for v in chosen if column not in v.skip):
            layered = tables
            for layer in (file.set, variant.set, variant.set_for.get(column, {})):
                layered = overlay(layered, layer, path.parent)
            layered = overlay(layered, overrides or {}, Path.cwd())
            if layered.get("seed") != tables.get("seed"):
                raise UserError(f"{path}: variants share their seeds. List them in `seeds` or with --seed.")
            folder, origin = Path(_slug(name.removesuffix(".toml")), _slug(variant.name)), f"{variant.name} on {name}"
            runs = {folder / f"seed{seed}": validate(layered | {"seed": seed}, origin) for seed in seeds}
            published = (
                dict(zip(own, figures, strict=False)).get(column) for figures in (variant.paper, variant.paper_std)
            )
            paper, paper_std = (figure if figure == figure else None for figure in published)
            cells.append(Cell(name, variant.name, paper, paper_std, runs))
    folders = Counter(next(iter(cell.runs)).parent for cell in cells)
    if shared := [str(folder) for folder, count in folders.items() if count > 1]:
        raise UserError(f"{path}: names are too alike, and would share these folders. Rename them:{listing(shared)}")
    if not cells:
        raise UserError(f"{path}: every chosen variant skips every chosen recipe. Choose others.")
    return Sweep(path.stem, file.measure, cells)


def _read(path: Path, wanted: Sequence[str]) -> SweepFile:
    tables = read_toml(path)
    if "variants" not in tables and ("data" in tables or "extends" in tables):
        raise UserError(f"{path} is a recipe, not a sweep. Name it in a sweep's `recipes`, or use `maskmatch train`.")
    try:
        file = SweepFile.model_validate(tables)
    except ValidationError as error:
        raise UserError(f"{path} is not a valid sweep:{listing(explain(error, SweepFile))}") from None
    names = [variant.name for variant in file.variants]
    for name in set(wanted) - set(names):
        raise UserError(f"--variant: {path} has no variant '{name}'. {suggestion(name, names)}")
    for variant in file.variants:
        for name in {*variant.set_for, *variant.skip} - set(file.recipes):
            raise UserError(f"{path}: {variant.name} names the recipe '{name}'. {suggestion(name, file.recipes)}")
        if {len(variant.paper), len(variant.paper_std)} - {0, len(file.recipes)}:
            raise UserError(f"{path}: give {variant.name} one paper figure for each recipe, with nan for none.")
    return file


def _task(tables: Tables) -> list[Any]:
    data = tables.get("data")
    return [data.get("source"), data.get("labels_per_class")] if isinstance(data, dict) else []


def _slug(name: str) -> str:
    return re.sub(r"[^\w.+]+", "-", name.casefold())[-60:].strip(".-") or "unnamed"
