"""The `[augment]` table and its presets."""

from typing import Annotated, Any, Literal, get_args

from pydantic import Field, model_validator

from maskmatch_cli.recipe.fields import Share, Table

Op = Literal[
    "identity", "autocontrast", "equalize", "brightness", "color", "contrast", "posterize", "solarize",
    "sharpness", "rotate", "shear_x", "shear_y", "translate_x", "translate_y",
]  # fmt: skip

_RECOLOURING = ("autocontrast", "equalize", "color", "posterize", "solarize")
PRESETS: dict[str, dict[str, Any]] = {
    "natural": {"flip_horizontal": True},
    "overhead": {"flip_horizontal": True, "flip_vertical": True},
    # Safe where a mirror image or another colour would be another class.
    "mild": {
        "shift": 0.0625,
        "ops": [op for op in get_args(Op) if op not in _RECOLOURING],
        "strength": 0.5,
        "cutout": 0.3,
    },
}


class AugmentSettings(Table):
    preset: Literal["mild", "natural", "overhead"] = "mild"
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.125
    resized_crop: bool | None = None
    flip_horizontal: bool = False
    flip_vertical: bool = False
    transpose: bool = False
    ops: Annotated[list[Op], Field(min_length=1)] = Field(default=list(get_args(Op)))
    ops_per_image: Annotated[int, Field(ge=0, le=16)] = 3
    strength: Share = 1.0
    cutout: Share = 0.5

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        return PRESETS.get(str(table.get("preset", "mild")), {}) | table
