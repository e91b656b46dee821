"""What a recipe may say. The defaults here are the default recipe; docs/recipes.md explains each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from maskmatch_cli.recipe.augment import AugmentSettings
from maskmatch_cli.recipe.fields import (
    AUTO,
    Auto,
    BelowOne,
    Count,
    Effort,
    ImageSize,
    Positive,
    Share,
    Table,
    Text,
    Weight,
)
from maskmatch_cli.recipe.methods import MaskMatchSettings, MethodSettings

BENCHMARKS = ("cifar100", "digits", "eurosat", "semi_aves", "stl10", "tissuemnist")
DEFAULT_MODEL = "vit_small_patch14_dinov2.lvd142m"
SIGLIP_FILES = "hf://timm/ViT-B-16-SigLIP2"
# SigLIP 2's image tower is a plain ViT, which loses little at fewer pixels than its own 224.
SIGLIP: dict[str, Any] = {
    "name": "vit_base_patch16_siglip_224",
    "weights": f"{SIGLIP_FILES}/open_clip_model.safetensors",
    "image_size": 160,
    "mean": [0.5] * 3,
    "std": [0.5] * 3,
}

Steps = Annotated[int, Field(ge=0, le=10**9)]
Batch = Annotated[Count, Field(le=65536)]


class Columns(Table):
    path: Text | None = None
    label: Text | None = None


class DataSettings(Table):
    source: Text
    labels: Text | None = None
    unlabeled: Text | None = None
    test: Text | None = None
    labels_per_class: Count | None = None
    validation: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    classes: list[str] = Field(default_factory=list)
    columns: Columns | None = None
    bands: Annotated[list[Count], Field(min_length=1)] | None = None
    rgb_bands: Annotated[list[Count], Field(min_length=3, max_length=3)] | None = None
    nodata: float | None = None

    @model_validator(mode="after")
    def _rgb_among_bands(self) -> Self:
        if self.bands and self.rgb_bands and not set(self.rgb_bands) <= set(self.bands):
            raise ValueError("rgb_bands names a band that bands leaves out. Add it to bands")
        return self


class EncoderSettings(Table):
    name: Text = DEFAULT_MODEL
    image_size: ImageSize | Auto = AUTO
    patch_size: Count | None = None
    crop: Annotated[float, Field(ge=0.5, le=1)] | None = None
    pretrained: bool = True
    weights: Text | None = None
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"
    mean: list[float] | None = None
    std: list[Positive] | None = None

    @model_validator(mode="after")
    def _whole_patches(self) -> Self:
        if self.patch_size and self.image_size != AUTO and self.image_size % self.patch_size:
            raise ValueError(f"image_size must be a multiple of patch_size, {self.patch_size}")
        return self


class ModelSettings(EncoderSettings):
    drop_path: BelowOne = 0.0
    head: Literal["fitted", "random"] = "fitted"


class OptimizerSettings(Table):
    lr: Annotated[Positive, Field(le=1)] | Auto = 1e-5
    weight_decay: Weight = 5e-4
    layer_decay: Annotated[Positive, Field(le=1)] = 0.9
    warmup: BelowOne = 0.15
    final_lr: Share = 0.0
    ema: BelowOne | Auto = AUTO
    clip: Weight = 1.0


class TrainSettings(Table):
    effort: Effort = "normal"
    steps: Steps | Auto = AUTO
    refit: bool | Auto | None = None
    image_size: ImageSize | Auto | None = None
    frozen_blocks: Annotated[int, Field(ge=0, le=1000)] | Auto | None = None
    labeled_batch: Batch | Auto = AUTO
    unlabeled_batch: Batch | Auto = AUTO
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:[0-9]{1,2})?)$")] = "auto"
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    eval_every: Count | Auto = AUTO
    log_every: Count | Auto = AUTO
    checkpoint_every: Count = 2048
    tensorboard: bool | None = None

    @field_validator("steps")
    @classmethod
    def _only_quick_takes_no_steps(cls, steps: int, info: ValidationInfo) -> int:
        if steps == 0 and info.data.get("effort") != "quick":
            raise ValueError("is 0, but should be greater than or equal to 1, unless train.effort is quick")
        return steps


class WarmStartSettings(Table):
    enabled: bool = True
    encoders: list[EncoderSettings] = Field(default_factory=list)
    mirrors: bool | Auto | None = None
    steps: Steps | Auto = AUTO
    batch: Batch | Auto = AUTO
    lr: Annotated[Positive, Field(le=1)] = 5e-5
    balanced: bool | Auto = AUTO
    keep: Annotated[Positive, Field(le=1)] = 0.9


class NamesSettings(Table):
    use: bool = False
    about: Annotated[Text, Field(max_length=200)] | None = None
    classes: list[Text] | dict[Text, Annotated[str, Field(max_length=1000)]] = Field(default_factory=list)


class Recipe(Table):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    data: DataSettings
    model: ModelSettings = Field(default_factory=ModelSettings)
    method: MethodSettings = Field(default_factory=MaskMatchSettings, discriminator="name")
    augment: AugmentSettings = Field(default_factory=AugmentSettings)
    optimizer: OptimizerSettings = Field(default_factory=OptimizerSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    warm_start: WarmStartSettings = Field(default_factory=WarmStartSettings)
    names: NamesSettings | None = None

    @field_validator("method", mode="before")
    @classmethod
    def _maskmatch_unless_named(cls, table: Any) -> Any:
        return {"name": "maskmatch"} | table if isinstance(table, dict) else table

    @model_validator(mode="before")
    @classmethod
    def _fully_supervised_sees_every_label(cls, tables: Any) -> Any:
        match tables:
            case {"method": {"name": "fullysupervised"}, "data": dict() as data}:
                return tables | {"data": data | {"labels_per_class": None}}
        return tables

    @model_validator(mode="after")
    def _students_take_steps(self) -> Self:
        if self.frozen and self.method.name == "distill":
            raise ValueError("a student learns by gradient steps, and train.effort quick takes none. Use normal")
        return self

    @model_validator(mode="after")
    def _needs_label_inference(self) -> Self:
        is_student = self.method.name == "distill"  # for which names only say what the classes are
        if self.refits and (is_student or not self.warm_started):
            raise ValueError("train.refit needs the warm start, which this method or warm_start.enabled turns off")
        if self.named and not (is_student or self.warm_started):
            raise ValueError("names.use needs the warm start, which this method or warm_start.enabled turns off")
        return self

    @property
    def named(self) -> NamesSettings | None:
        """The `[names]` table, if it is in use."""
        return self.names if self.names and self.names.use else None

    @property
    def named_classes(self) -> list[str]:
        """Those that need no label."""
        return list(self.named.classes) if self.named else []

    @property
    def refits(self) -> bool:
        """Whether the steps are followed by a new head on all descriptors."""
        return self.train.refit is True and not self.frozen

    @property
    def rejects(self) -> bool:
        """Whether images may be of no class. Benchmarks have none, and the paper's random head keeps its protocol."""
        return self.data.source not in BENCHMARKS and self.model.head == "fitted"

    @property
    def frozen(self) -> bool:
        """Whether only a head is fitted, without gradient steps."""
        return self.train.effort == "quick"

    @property
    def method_name(self) -> str:
        """For summaries and reports."""
        return "frozen" if self.frozen else self.method.name

    @property
    def warm_started(self) -> bool:
        return self.warm_start.enabled and (self.method.uses_unlabeled or self.refits)

    def tables(self) -> dict[str, Any]:
        """As plain values that TOML can hold."""
        return self.model_dump(exclude_none=True)


class ResolvedWarmStartSettings(WarmStartSettings):
    balanced: bool | None = None  # type: ignore[assignment]  # None leaves it to label inference


class ResolvedRecipe(Recipe):
    """A recipe with a value in place of every `auto`. Runs store this kind."""

    warm_start: ResolvedWarmStartSettings

    @model_validator(mode="after")
    def _nothing_is_auto(self) -> Self:
        for table in (self.model, self.method, self.optimizer, self.train, self.warm_start, *self.warm_start.encoders):
            if keys := [key for key, value in table if value == AUTO]:
                raise ValueError(f"{keys[0]} is still auto")
        return self


def file_schema() -> dict[str, Any]:
    """The JSON Schema of one file, which may leave any key to the recipe that it extends."""
    schema = Recipe.model_json_schema()
    schema["properties"]["extends"] = {"type": "string", "title": "Extends"}
    schema["properties"]["method"] = {"anyOf": schema["properties"]["method"]["oneOf"]}
    for table in (schema, *schema["$defs"].values()):
        table.pop("required", None)
    return schema
