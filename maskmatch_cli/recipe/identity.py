"""When two recipes describe the same run."""

from typing import Any

from maskmatch_cli.recipe.effort import REFIT_KEYS
from maskmatch_cli.recipe.loading import DATA_PATH_KEYS, Tables
from maskmatch_cli.recipe.schema import Recipe

# A resume may change these. The data is recognised by its fingerprint, not by where it is.
_FREE_KEYS = {
    *(f"data.{key}" for key in DATA_PATH_KEYS),
    *(f"train.{key}" for key in ("device", "precision", "eval_every", "log_every", "checkpoint_every", "tensorboard")),
    "method.teacher",
}


def identity(recipe: Recipe) -> dict[str, Any]:
    """The values that decide what a run learns, by dotted key."""
    values = _flatten(recipe.tables() | ({} if recipe.named else {"names": {}}))
    unused = (
        {"train.steps", "train.refit", "train.image_size", "train.frozen_blocks", "warm_start.steps"}
        if recipe.frozen
        else set()
    )
    # Keys are left out while they mean what earlier releases did, so that those runs keep their folders' names.
    unused |= {key for key, old in (("train.effort", "normal"), ("train.refit", False)) if values.get(key) == old}
    return {key: value for key, value in values.items() if key not in _FREE_KEYS | unused}


def auto_keys(recipe: Recipe) -> list[str]:
    return [key for key, value in _flatten(recipe.tables()).items() if value == "auto"]


def with_stored_autos(recipe: Recipe, stored: Recipe, keys: list[str] | None = None) -> Recipe:
    """`recipe` with each `auto` as an earlier start resolved it, except those that describe the machine.

    `keys` are those that were `auto` at that start, if known. A value that was stated then is not taken over.
    """
    if recipe.train.effort != stored.train.effort:
        return recipe
    known = _flatten(stored.tables())
    del known["train.device"], known["train.precision"]
    if keys is not None:
        known = {key: value for key, value in known.items() if key in keys}
    known |= {f"{name}.{key}": None for name, key in REFIT_KEYS if getattr(getattr(stored, name), key) is None}
    if stored.train.refit is None:  # a release up to 0.4.0 began it
        known["train.refit"] = None

    def fill(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: fill(inner, f"{key}{name}.") for name, inner in value.items()}
        if isinstance(value, list):
            return [fill(inner, f"{key}{index}.") for index, inner in enumerate(value)]
        return known.get(key[:-1], value) if value == "auto" else value

    return Recipe.model_validate(fill(recipe.tables(), ""))


def differences(recipe: Recipe, stored: Recipe) -> list[str]:
    """One line for each key that differs. An `auto` that is left counts as unset."""
    new, old = ({key: value for key, value in identity(one).items() if value != "auto"} for one in (recipe, stored))
    if recipe.train.effort != stored.train.effort:
        return [f"train.effort: {stored.train.effort} there, {recipe.train.effort} now"]
    return [
        f"{key}: {old.get(key, 'unset')} there, {new.get(key, 'unset')} now"
        for key in old | new
        if old.get(key) != new.get(key)
    ]


def _flatten(tables: Tables, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tables.items():
        if value and isinstance(value, list) and isinstance(value[0], dict):
            value = {str(index): table for index, table in enumerate(value)}
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
