"""The `[method]` table: one schema for each file in `methods/`. The defaults are USB's for images."""

from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import Field, model_validator

from maskmatch_cli.recipe.fields import AUTO, Auto, BelowOne, Count, Positive, Share, Table, Text, Weight

Size = Annotated[Count, Field(le=8192)]
Temperature = Annotated[float, Field(ge=0.001, le=100)]
Alpha = Annotated[float, Field(ge=0.01, le=100)]
type Average = BelowOne | Auto


class MethodTable(Table):
    uses_unlabeled: ClassVar[bool] = True


class SupervisedSettings(MethodTable):
    uses_unlabeled: ClassVar[bool] = False
    name: Literal["supervised"] = "supervised"


class FullySupervisedSettings(MethodTable):
    uses_unlabeled: ClassVar[bool] = False
    name: Literal["fullysupervised"] = "fullysupervised"


class DistillSettings(MethodTable):
    uses_unlabeled: ClassVar[bool] = False  # as a batch of their own
    name: Literal["distill"] = "distill"
    teacher: Text
    teacher_hash: Text = "auto"
    temperature: Temperature = 1.0


class SemiSupervisedTable(MethodTable):
    lambda_u: Weight = 1.0
    weak_drop_path: bool = False


class MaskMatchSettings(SemiSupervisedTable):
    name: Literal["maskmatch"] = "maskmatch"
    lambda_mae: Weight = 0.01
    lambda_sdt: Weight = 0.5
    momentum: Average = AUTO
    initial_threshold: Literal["one", "uniform"] = "one"
    mask_ratio: Annotated[float, Field(gt=0, lt=1)] | Auto = 0.3
    normalize_pixels: bool | Auto = False
    decoder_depth: Annotated[Count, Field(le=64)] | Auto = 4
    decoder_width: Annotated[Size, Field(multiple_of=32)] | None = None
    strong_view: Literal["augmented", "masked"] | None = None

    @model_validator(mode="after")
    def _masking_needs_mae(self) -> Self:
        if self.strong_view == "masked" and not self.lambda_mae:
            raise ValueError('strong_view = "masked" shares the MAE pass. Set lambda_mae above 0')
        return self


class PseudoMixUpSettings(SemiSupervisedTable):
    name: Literal["pseudomixup"] = "pseudomixup"
    momentum: Average = AUTO


class PseudoLabelSettings(SemiSupervisedTable):
    name: Literal["pseudolabel"] = "pseudolabel"
    threshold: Share = 0.95
    ramp: Share = 0.4


class PiModelSettings(SemiSupervisedTable):
    name: Literal["pimodel"] = "pimodel"
    lambda_u: Weight = 10.0
    ramp: Share = 0.4


class MeanTeacherSettings(SemiSupervisedTable):
    name: Literal["meanteacher"] = "meanteacher"
    lambda_u: Weight = 50.0
    ramp: Share = 0.4
    ema: Average = AUTO


class VATSettings(SemiSupervisedTable):
    name: Literal["vat"] = "vat"
    ramp: Share = 0.4
    radius: Positive = 6.0
    probe: Positive = 6.0
    lambda_entropy: Weight = 0.06


class MixMatchSettings(SemiSupervisedTable):
    name: Literal["mixmatch"] = "mixmatch"
    lambda_u: Weight = 10.0
    ramp: Share = 0.4
    temperature: Temperature = 0.5
    alpha: Alpha = 0.5


class ReMixMatchSettings(SemiSupervisedTable):
    name: Literal["remixmatch"] = "remixmatch"
    lambda_u: Weight = 1.5
    lambda_unmixed: Weight = 0.5
    lambda_rotation: Weight = 0.5
    ramp: Share = 1 / 64
    temperature: Temperature = 0.5
    alpha: Alpha = 0.75
    momentum: Average = AUTO


class AdaMatchSettings(SemiSupervisedTable):
    name: Literal["adamatch"] = "adamatch"
    threshold: Share = 0.95
    momentum: Average = AUTO


class UDASettings(SemiSupervisedTable):
    name: Literal["uda"] = "uda"
    threshold: Share = 0.8
    temperature: Temperature = 0.4


class FixMatchSettings(SemiSupervisedTable):
    name: Literal["fixmatch"] = "fixmatch"
    threshold: Share = 0.95


class FlexMatchSettings(SemiSupervisedTable):
    name: Literal["flexmatch"] = "flexmatch"
    threshold: Share = 0.95


class DashSettings(SemiSupervisedTable):
    name: Literal["dash"] = "dash"
    warmup: Annotated[Positive, Field(lt=1)] = 0.01
    period: Annotated[Positive, Field(le=1)] = 0.05
    shrink: Annotated[float, Field(ge=1)] = 1.27
    floor: Positive = 0.05
    temperature: Temperature = 0.5


class CRMatchSettings(SemiSupervisedTable):
    name: Literal["crmatch"] = "crmatch"
    threshold: Share = 0.95
    lambda_distance: Weight = 1.0
    lambda_rotation: Weight = 1.0


class MemoryTable(SemiSupervisedTable):
    threshold: Share = 0.95
    temperature: Temperature = 0.2
    smoothing: Share = 0.9
    window: Size = 32
    delay: Share = 0.005
    ema: Average = AUTO


class CoMatchSettings(MemoryTable):
    name: Literal["comatch"] = "comatch"
    lambda_contrast: Weight = 1.0
    graph_threshold: Share = 0.8
    projection: Size = 64
    queue: Size = 32


class SimMatchSettings(MemoryTable):
    name: Literal["simmatch"] = "simmatch"
    lambda_instance: Weight = 1.0
    projection: Size = 128
    bank_momentum: BelowOne = 0.7
    teacher_bank: bool = False


class FreeMatchSettings(SemiSupervisedTable):
    name: Literal["freematch"] = "freematch"
    momentum: Average = AUTO
    lambda_fairness: Weight = 0.001


class SoftMatchSettings(SemiSupervisedTable):
    name: Literal["softmatch"] = "softmatch"
    momentum: Average = AUTO
    sigmas: Positive = 2.0


class DeFixMatchSettings(SemiSupervisedTable):
    name: Literal["defixmatch"] = "defixmatch"
    lambda_u: Weight = 0.5
    threshold: Share = 0.95


MethodSettings = (
    MaskMatchSettings | PseudoLabelSettings | PiModelSettings | MeanTeacherSettings | VATSettings | MixMatchSettings
    | ReMixMatchSettings | AdaMatchSettings | UDASettings | FixMatchSettings | FlexMatchSettings | DashSettings
    | CRMatchSettings | CoMatchSettings | SimMatchSettings | FreeMatchSettings | SoftMatchSettings | DeFixMatchSettings
    | PseudoMixUpSettings | SupervisedSettings | FullySupervisedSettings | DistillSettings
)  # fmt: skip
METHODS = {schema.model_fields["name"].default: schema for schema in get_args(MethodSettings)}
