"""`ckpt.pt`: tensors and plain values only, so that opening one never runs code."""

from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from torch import Tensor
from xxhash import xxh3_64

from maskmatch_cli.console import notice
from maskmatch_cli.data.preprocessing import Preprocessing
from maskmatch_cli.errors import UserError
from maskmatch_cli.files import replacing
from maskmatch_cli.recipe.loading import stored_recipe
from maskmatch_cli.recipe.schema import ResolvedRecipe
from maskmatch_cli.runs.folder import CHECKPOINT

FORMAT_VERSION = 3


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass
class HeadTargets:
    """What label inference found, for fitting a head on the pool's descriptors."""

    logits: Tensor  # [n, C]
    labels: Tensor  # [n]: the trusted given labels, and -1 elsewhere
    error: float  # expected on new images, as a share
    foreign: Tensor | None = None  # positions of the images of no class, which no head learns from


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass
class Refit:
    """What the end of a run needs to fit a new head, and to judge the steps."""

    targets: HeadTargets
    withheld: Tensor  # positions in the pool that no step sees
    start: dict[str, Tensor]  # the weights before the first step


@dataclass
class Comparison:
    """The fine-tuned model against its start, on images whose class is known or all but certain."""

    images: int
    mended: int
    broken: int
    kept: bool  # whether the checkpoint holds the fine-tuned model


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass
class Plan:
    """What was decided from the labels before the first step, so that a resume does not depend on the cache."""

    rows: Tensor  # the images that labelled batches draw from, as positions in the pool
    labels: Tensor  # a class, or class probabilities, for each of `rows`
    uncertainty: Tensor | None = None  # for each pool image, the probability that its inferred label is wrong
    in_catalog: bool = False  # format 1 counted `rows` through all listed images, and not through the pool
    refit: Refit | None = None
    foreign: Tensor | None = None  # positions in the pool of the images of no class; None if nobody has looked

    def unseen(self) -> np.ndarray:
        """Positions in the pool that no step may see."""
        parts = (self.foreign, self.refit.withheld if self.refit else None)
        return np.concatenate([np.zeros(0, int), *(part.numpy() for part in parts if part is not None)])

    def catalog_rows(self, pool: np.ndarray) -> np.ndarray:
        return self.rows.numpy() if self.in_catalog else pool[self.rows.numpy()]


@dataclass
class Assessment:
    """What cross-validation on the given labels says of the frozen model, and of those labels."""

    estimated_error: dict[str, float | str] | None  # as in summary.json
    advice: str
    # The given labels that look wrong, likeliest first: its place in the pool, the likelier class, the probability.
    suspects: list[tuple[int, int, float]]
    fine_tuning: Comparison | None = None
    # Both hold places in the pool: of the images of no class, and of each group that no label is near.
    foreign: list[int] = field(default_factory=list)
    missed: list[list[int]] = field(default_factory=list)  # each with its most typical images first


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass
class Rejection:
    """What the model knows: the final features of training images, as unit vectors in float16."""

    known: Tensor  # [R, D]
    unknown: Tensor  # [U, D]: of images that were marked unknown
    threshold: float  # an image whose score is higher is of no class
    training_share: float  # of the training pool, how much it rejects
    whitening: Tensor | None = None  # [D, D]: multiplies the features first

    def references(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """As `unknown_scores` takes them."""
        return self.known.float(), self.unknown.float(), None if self.whitening is None else self.whitening.float()


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass
class DescriptorHead:
    """A head that reads several depths. The timm model's own head reads the final features only."""

    weight: Tensor
    bias: Tensor
    agreement: float  # the share of the training images to which the two heads give the same class


@dataclass
class Provenance:
    """What a run began from, beyond its resolved recipe and its data."""

    auto_keys: list[str]  # those that the recipe left to `auto`
    weights: list[str | None]  # the checksum of the model's weights file and of each encoder's, if it is a local one
    inherited: list[dict[str, Any]]  # for each earlier model that this one learnt from, what that was trained on
    uses_unknown: bool = False  # False for a run that a release up to 0.4.0 began, which knew no images of no class


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass
class Checkpoint:
    recipe: ResolvedRecipe
    classes: list[str]
    preprocessing: Preprocessing
    fingerprint: str  # of the data; `recipe.data` says where it was
    trained: Tensor  # pixel hashes of the training images, which scores leave out
    model: dict[str, Tensor]  # the timm model that predicts: the weight average, if there is one
    stage: str
    step: int  # within the stage
    seconds: float
    metrics_lines: int
    plan: Plan | None  # None once finished
    provenance: Provenance | None = None  # None for a run that a release up to 0.3.0 began
    assessment: Assessment | None = None
    head: DescriptorHead | None = None
    rejection: Rejection | None = None  # None for a model that always answers
    temperature: float = 1.0  # fitted at the last evaluation; divides the logits when the run ends
    learner: dict[str, Any] | None = None  # the state of the stage's method and optimizer
    evaluating: bool = False  # the evaluation at `step` has begun and is not logged yet

    @property
    def finished(self) -> bool:
        return self.plan is None

    @property
    def uses_unknown(self) -> bool:
        return bool(self.provenance and self.provenance.uses_unknown)

    def weights_hash(self) -> str:
        state = xxh3_64()
        for tensor in (*self.model.values(), *((self.head.weight, self.head.bias) if self.head else ())):
            state.update(tensor.numpy().tobytes())
        return state.hexdigest()

    def save(self, path: Path) -> None:
        content = _as_tables(self) | {"recipe": self.recipe.tables(), "preprocessing": self.preprocessing.fields()}
        with replacing(path) as file:
            torch.save(content | {"format_version": FORMAT_VERSION}, file)


def _as_tables(value: Any) -> Any:
    """As `dataclasses.asdict`, which would copy every tensor."""
    return {name: _as_tables(part) for name, part in vars(value).items()} if is_dataclass(value) else value


def open_checkpoint(path: Path) -> Checkpoint:
    """For any use of its model but resuming: says so if the run has not ended."""
    stored = load_checkpoint(path)
    if not stored.finished:
        notice(f"{path} is unfinished: it is at step {stored.step:,} of {stored.stage}.", style="yellow")
    return stored


def load_checkpoint(path: Path) -> Checkpoint:
    """`path` is a checkpoint or its run folder."""
    path = path / CHECKPOINT if path.is_dir() else path
    advice = f"Name the {CHECKPOINT} that `maskmatch train` wrote in its run folder."
    if not path.is_file():
        raise UserError(f"{path} does not exist. {advice}")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # whatever a foreign file makes torch raise
        raise UserError(f"{path} is not a maskmatch checkpoint, or is cut short. {advice}") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade maskmatch."
        )
    if version == 1:
        content = _from_format_1(content)
    if version in (1, 2):  # format 3's other additions are recipe keys and inner fields, whose defaults serve
        content["rejection"] = None
    names = [one.name for one in fields(Checkpoint)]
    if version not in (1, 2, FORMAT_VERSION) or any(name not in content for name in names):
        raise UserError(f"{path} is a torch file but not a maskmatch checkpoint. {advice}")
    content["recipe"] = stored_recipe(content["recipe"], f"The recipe in {path}")
    try:
        return TypeAdapter(Checkpoint).validate_python({name: content[name] for name in names})
    except ValidationError as error:
        raise UserError(f"{path} is damaged in its {error.errors()[0]['loc'][0]}. Restore it from a copy.") from None


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Releases up to 0.3.0 kept all that a resume needs in one table, `training`, which was None once finished."""
    training = content.get("training") or {}
    plan = {"rows": training.get("rows"), "labels": training.get("labels"), "uncertainty": training.get("doubt")}
    return content | {
        "plan": plan | {"in_catalog": True} if training else None,
        "provenance": None,
        "assessment": None,
        "head": None,
        "temperature": training.get("temperature", 1.0),
        "learner": training.get("learner"),
        "evaluating": training.get("evaluating", False),
    }
