"""What an effort supplies where a recipe is silent."""

from typing import Any

from maskmatch_cli.recipe.fields import AUTO
from maskmatch_cli.recipe.schema import SIGLIP, EncoderSettings, Recipe

# Keys whose best value differs in a short run that ends in a refit. Other runs keep the schema's default.
REFIT_VALUES: dict[str, dict[str, Any]] = {
    "optimizer": {"lr": 6e-5},
    "method": {"decoder_depth": 1, "normalize_pixels": True, "mask_ratio": 0.75},
}
# Keys that `auto` sets only in such a run. Other runs, and those of earlier releases, lack them.
REFIT_KEYS = (("train", "image_size"), ("train", "frozen_blocks"), ("warm_start", "mirrors"))
_LARGER_ENCODERS = [{"name": "vit_base_patch14_dinov2.lvd142m"}, SIGLIP]


def with_effort(recipe: Recipe) -> Recipe:
    """Only a fine-tuning run with a warm start gains anything. The published protocol has none."""
    if recipe.frozen or not recipe.warm_started:
        return recipe
    tables = recipe.tables()
    if recipe.train.effort == "thorough" and "encoders" not in recipe.warm_start.model_fields_set:
        own = {key: value for key, value in tables["model"].items() if key in EncoderSettings.model_fields}
        tables["warm_start"]["encoders"] = [own, *_LARGER_ENCODERS]
    if recipe.train.refit is not False:
        tables["train"] = {"refit": AUTO} | tables["train"]
        for name, key in REFIT_KEYS:
            tables[name].setdefault(key, AUTO)
        for name, values in REFIT_VALUES.items():
            unset = (values.keys() & tables[name].keys()) - getattr(recipe, name).model_fields_set
            tables[name] |= dict.fromkeys(unset, AUTO)
    return Recipe.model_validate(tables)


def without_refit(recipe: Recipe) -> Recipe:
    """The recipe with train.refit off, and the usual defaults in place of `auto` for the keys that depend on it."""
    tables = recipe.tables()
    tables["train"]["refit"] = False
    for name, key in REFIT_KEYS:
        tables[name].pop(key, None)
    for name, values in REFIT_VALUES.items():
        tables[name] = {key: value for key, value in tables[name].items() if key not in values or value != AUTO}
    return Recipe.model_validate(tables)
