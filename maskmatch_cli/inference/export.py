"""Models that run without this package."""

import json
import logging
import tempfile
import warnings
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from timm.models._hub import save_for_hf
from torch import Tensor, nn

from maskmatch_cli.errors import RunFailed, UserError
from maskmatch_cli.inference.model import Model
from maskmatch_cli.inference.rejection import unknown_scores
from maskmatch_cli.outputs import Output

if TYPE_CHECKING:
    from onnx import ModelProto

_ONNX_BYTES = 2 * 10**9  # protobuf stops at 2 GiB, which has to hold the graph too
_METADATA = {"classes", "preprocessing"}


class Exported(nn.Module):
    """Takes normalised images. Gives the logits and, for a model that rejects, the unknown scores."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.classifier, self.rejection = deepcopy(model.classifier), model.checkpoint.rejection
        self.classifier.mean.zero_()
        self.classifier.std.fill_(1)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        logits, features = self.classifier.outputs(images)
        if not self.rejection:
            return (logits,)
        return logits, unknown_scores(features, *self.rejection.references())


def onnx_output(out: Path) -> Output:
    return Output(out, "an ONNX model that maskmatch exported", _is_our_onnx)


def as_onnx(model: Model, network: Exported | None = None) -> "ModelProto":
    """`network` takes the place of the model's own."""
    p, network, rejection = model.preprocessing, network or Exported(model), model.checkpoint.rejection
    if sum(tensor.nbytes for tensor in network.state_dict().values()) > _ONNX_BYTES:
        raise UserError("One ONNX file holds 2 GB, and this model is larger. Use --format timm, or distill it first.")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network.eval(),
                (torch.zeros(2, p.channels, p.image_size, p.image_size),),  # a batch of 1 would be fixed at 1
                input_names=["images"],
                output_names=["logits", "unknown_score"] if rejection else ["logits"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError:
        name = model.checkpoint.recipe.model.name
        raise RunFailed(f"torch cannot translate {name} to ONNX. Use --format timm, or distill it first.") from None
    assert program is not None
    program.model.metadata_props["classes"] = json.dumps(model.classes)
    program.model.metadata_props["preprocessing"] = json.dumps(_preprocessing(model))
    if rejection:
        program.model.metadata_props["unknown_threshold"] = json.dumps(rejection.threshold)
    # The exporter notes on each node where in the source it came from, with this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    return program.model_proto


def _is_our_onnx(path: Path) -> bool:
    import onnx

    try:
        keys = {entry.key for entry in onnx.load(path, "protobuf", False).metadata_props}
        return keys - {"unknown_threshold"} == _METADATA
    except Exception:  # whatever a foreign file makes protobuf raise
        return False


def _is_our_timm_export(file: Path) -> bool:
    """Judged by the config.json beside `file`."""
    try:
        return {"label_names", "preprocessing"} <= json.loads(file.with_name("config.json").read_bytes()).keys()
    except (OSError, ValueError, AttributeError):
        return False


def export_timm(model: Model, out: Path) -> None:
    ours = ("config.json", "model.safetensors")
    if out.is_file() or (out.is_dir() and {child.name for child in out.iterdir()} not in (set(), {*ours})):
        raise UserError(f"{out} exists and is not an exported model. Name a new folder.")
    outputs = [Output(out / name, "part of a model that maskmatch exported", _is_our_timm_export) for name in ours]
    p = model.preprocessing
    frame = {
        "crop_pct": p.crop or 1.0,
        "crop_mode": "center" if p.crop else "squash",
        "input_size": (p.channels, p.image_size, p.image_size),
    }
    with tempfile.TemporaryDirectory() as scratch:
        save_for_hf(
            model.classifier.backbone,
            scratch,
            model_config={"label_names": model.classes, "preprocessing": _preprocessing(model)},
            data_config=frame | {"interpolation": p.interpolation, "mean": p.mean, "std": p.std},
            safe_serialization=True,
        )
        for output in outputs:
            output.write(Path(scratch, output.path.name).read_bytes())


def _preprocessing(model: Model) -> dict[str, Any]:
    """The fields that docs/deploy.md describes. Bands count from 1 there, as in a recipe."""
    p = model.preprocessing
    kept = {key: getattr(p, key) for key in ("image_size", "interpolation", "mean", "std", "scale", "nodata", "crop")}
    return kept | {"bands": [band + 1 for band in p.bands]}
