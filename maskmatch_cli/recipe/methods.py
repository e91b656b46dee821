"""The `[method]` table: one schema for each file in `methods/`."""

from typing import Annotated, ClassVar, Literal, get_args

from pydantic import Field

from maskmatch_cli.recipe.fields import Auto, BelowOne, Count, Share, Table, Weight


class MethodTable(Table):
    uses_unlabeled: ClassVar[bool] = True


class SupervisedSettings(MethodTable):
    uses_unlabeled: ClassVar[bool] = False
    name: Literal["supervised"] = "supervised"


class PseudoLabelTable(MethodTable):
    lambda_u: Weight = 1.0
    weak_drop_path: bool = False


class FixMatchSettings(PseudoLabelTable):
    name: Literal["fixmatch"] = "fixmatch"
    threshold: Share = 0.95


class FreeMatchSettings(PseudoLabelTable):
    name: Literal["freematch"] = "freematch"
    momentum: BelowOne | Auto = "auto"
    lambda_fairness: Weight = 0.001


class MaskMatchSettings(PseudoLabelTable):
    name: Literal["maskmatch"] = "maskmatch"
    lambda_mae: Weight = 0.01
    lambda_sdt: Weight = 0.5
    momentum: BelowOne | Auto = "auto"
    initial_threshold: Literal["one", "uniform"] = "one"
    mask_ratio: Annotated[float, Field(gt=0, lt=1)] = 0.3
    normalize_pixels: bool = False
    decoder_depth: Annotated[Count, Field(le=64)] = 4
    decoder_width: Annotated[Count, Field(le=8192, multiple_of=32)] | None = None


MethodSettings = MaskMatchSettings | FreeMatchSettings | FixMatchSettings | SupervisedSettings
METHODS = {schema.model_fields["name"].default: schema for schema in get_args(MethodSettings)}
