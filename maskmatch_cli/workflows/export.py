"""Writing a model for other programs. An int8 model is first checked on real images."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from maskmatch_cli.data.draws import generator
from maskmatch_cli.data.resolver import resolve_images
from maskmatch_cli.devices.threads import in_parallel
from maskmatch_cli.errors import RunFailed, UserError
from maskmatch_cli.inference.export import as_onnx, export_timm, onnx_output
from maskmatch_cli.inference.inputs import find_images
from maskmatch_cli.inference.model import Model, load
from maskmatch_cli.recipe.schema import BENCHMARKS

_CHECKED_IMAGES = 200
_LEAST_AGREEMENT = 0.9


def export(checkpoint: Path, out: Path, kind: str, precision: str, data: Path | None) -> dict[str, Any]:
    model = load(checkpoint, "cpu")
    rejects, head = model.checkpoint.rejection is not None, model.checkpoint.head
    result = {"out": str(out), "format": kind, "precision": precision, "classes": model.classes, "rejects": rejects}
    if kind == "timm":
        export_timm(model, out)
        return (
            result | {"rejects": False, "checkpoint_rejects": rejects} | ({"agreement": head.agreement} if head else {})
        )
    output = onnx_output(out)
    if precision == "fp32":
        output.write(as_onnx(model).SerializeToString())
        return result
    from maskmatch_cli.inference.export_int8 import agreement, as_int8_onnx

    images = _real_images(model, data)
    content = as_int8_onnx(model, images)
    if (share := agreement(content, model, images)) < _LEAST_AGREEMENT:
        raise RunFailed(
            f"The int8 model agrees with the checkpoint on only {share:.1%} of {len(images):,} images, so {out} was "
            "not written. Export it in fp32, or distill it into a smaller model."
        )
    output.write(content)
    return result | {"agreement": share, "checked": len(images)}


def _real_images(model: Model, data: Path | None) -> Tensor:
    """A sample of `data`, or of the run's own images: uint8 [N, C, S, S]."""
    settings, p = model.checkpoint.recipe.data, model.preprocessing
    if not data and settings.source not in BENCHMARKS and not os.path.exists(settings.source):
        raise UserError(
            f"An int8 model is checked on real images, and {settings.source} is gone. Name some with --data."
        )
    items = list(find_images(data, p)) if data else resolve_images(settings, strict=False).items
    chosen = [items[row] for row in generator(0, "export").permutation(len(items))[:_CHECKED_IMAGES].tolist()]
    images = [image for image in in_parallel(model.prepared, chosen) if isinstance(image, Tensor)]
    if not images:
        raise UserError(
            f"This model can read none of the images of {data or settings.source}. Name others with --data."
        )
    return torch.stack(images)
