"""From a recipe's file, name or folder of images, and `--set`, to a validated recipe."""

import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import tomli
from pydantic import ValidationError

from maskmatch_cli.errors import UserError, listing, suggestion
from maskmatch_cli.recipe.bundled import bundled_recipes
from maskmatch_cli.recipe.effort import with_effort
from maskmatch_cli.recipe.explain import explain
from maskmatch_cli.recipe.methods import METHODS
from maskmatch_cli.recipe.schema import BENCHMARKS, Recipe, ResolvedRecipe
from maskmatch_cli.suffixes import DATA_SUFFIXES

Tables = dict[str, Any]

DATA_PATH_KEYS = ("source", "labels", "unlabeled", "test")
# These keys choose what the rest of their table means, so a new value discards the inherited table.
_SELECTORS = {"method": ("name", "maskmatch"), "augment": ("preset", "mild")}


def load_recipe(target: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """`target` is a TOML file, a bundled recipe's name, or images for the default recipe."""
    return with_overrides(recipe_tables(target, Path.cwd()), overrides, str(target))


def recipe_tables(target: str | Path, base: Path) -> Tables:
    path = base / os.path.expanduser(target)
    if str(target) not in bundled_recipes() and (
        os.path.isdir(path) or path.name.lower().endswith(DATA_SUFFIXES) or str(target) in BENCHMARKS
    ):
        return {"data": {"source": data_source(target, base)}}
    return _read(find_recipe(str(target), base), ())


def with_overrides(tables: Tables, overrides: Mapping[str, Any] | None, origin: str) -> Recipe:
    return validate(overlay(tables, overrides or {}, Path.cwd()), f"{origin} with --set" if overrides else origin)


def overlay(tables: Tables, overrides: Mapping[str, Any], base: Path) -> Tables:
    """`overrides` has dotted keys or nested tables, and paths relative to `base`."""
    changes: Tables = {}
    for key, value in deepcopy(dict(overrides)).items():
        for name in reversed(key.split(".")):
            value = {name: os.fspath(value) if isinstance(value, Path) else value}
        changes = _merge(changes, value)
    return _inherit(tables, _anchor(changes, base))


def data_source(argument: str | Path, base: Path = Path()) -> str:
    """For data named on the command line, where a folder called `digits` comes before the benchmark."""
    if str(argument) in BENCHMARKS and not os.path.isdir(base / argument):
        return str(argument)
    return os.path.abspath(base / os.path.expanduser(argument))


def validate(tables: Tables, origin: str) -> Recipe:
    return with_effort(_validate(Recipe, tables, origin))


def stored_recipe(tables: Tables, origin: str) -> ResolvedRecipe:
    """The recipe of a checkpoint or run folder, of this release or an earlier one."""
    return _validate(ResolvedRecipe, tables, origin)


def _validate[AnyRecipe: Recipe](kind: type[AnyRecipe], tables: Tables, origin: str) -> AnyRecipe:
    try:
        return kind.model_validate(tables)
    except ValidationError as error:
        raise UserError(f"{origin} is not a valid recipe:{listing(explain(error))}") from None


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """`key=value` pairs. A value is TOML where it parses as that, else text; `none` unsets the key."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise UserError(f"--set {assignment}: expected key=value, as in --set train.steps=500.")
        try:
            value = tomli.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            value = None if text == "none" else text
        # A folder may well be called 2024.
        is_path = key.removeprefix("data.") in DATA_PATH_KEYS and not isinstance(value, str | None)
        overrides[key] = text if is_path else value
    return overrides


def find_recipe(name: str, base: Path) -> Path:
    bundled = bundled_recipes()
    path = base / os.path.expanduser(name)
    if os.path.isfile(path):
        return path.resolve()
    if name in bundled:
        return bundled[name].resolve()
    raise UserError(f"{name}: no such file, folder or bundled recipe. {suggestion(Path(name).stem, bundled)}")


def read_toml(path: Path) -> Tables:
    try:
        return tomli.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text. Save this TOML file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{path}: broken TOML: {error}. Write one `key = value` a line, with text in straight "
            "quotes and Windows paths in single quotes."
        ) from None


def _read(path: Path, children: tuple[Path, ...]) -> Tables:
    if path in children:
        raise UserError(f"{path}: `extends` leads back to this file. Remove one link of the circle.")
    tables = _anchor(read_toml(path), path.parent)
    if "variants" in tables:
        raise UserError(f"{path} is a sweep, not a recipe. Run it with `maskmatch sweep`.")
    parent = tables.pop("extends", None)
    if parent is None:
        return tables
    if not isinstance(parent, str):
        raise UserError(f"{path}: `extends` should be one recipe's name or path, in quotes.")
    return _inherit(_read(find_recipe(parent, path.parent), (*children, path)), tables)


def _anchor(tables: Tables, base: Path) -> Tables:
    """Makes paths absolute, while it is still known what they are relative to."""

    def absolute(table: Any, key: str) -> None:
        value = table.get(key) if isinstance(table, dict) else None
        if not isinstance(value, str) or not value or "\0" in value:
            return
        if not ((key == "source" and value in BENCHMARKS) or (key == "weights" and "://" in value)):
            table[key] = os.path.abspath(base / os.path.expanduser(value))

    for key in DATA_PATH_KEYS:
        absolute(tables.get("data"), key)
    absolute(tables.get("method"), "teacher")
    warm_start = tables.get("warm_start")
    encoders = warm_start.get("encoders") if isinstance(warm_start, dict) else None
    for model in (tables.get("model"), *(encoders if isinstance(encoders, list) else ())):
        absolute(model, "weights")
    return tables


def _inherit(parent: Tables, child: Tables) -> Tables:
    parent = dict(parent)
    for table, (key, default) in _SELECTORS.items():
        old, new = parent.get(table), child.get(table)
        if isinstance(old, dict) and isinstance(new, dict) and key in new and new[key] != old.get(key, default):
            # How pseudo-labels are made belongs to the protocol, and holds for every method that makes them.
            fields = getattr(METHODS.get(str(new[key])), "model_fields", ())
            parent[table] = {name: old[name] for name in ("weak_drop_path",) if name in old and name in fields}
    return _merge(parent, child)


def _merge(parent: Tables, child: Tables) -> Tables:
    merged = dict(parent)
    for key, value in child.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge(merged[key], value) if both_tables else value
    return merged
