from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from maskmatch_cli.cli.options import CheckpointArgument, JsonOption, print_json
from maskmatch_cli.console import counted, show
from maskmatch_cli.errors import UserError


class Format(StrEnum):
    onnx = "onnx"
    timm = "timm"


class Precision(StrEnum):
    fp32 = "fp32"
    int8 = "int8"


def export(
    checkpoint: CheckpointArgument,
    out: Annotated[Path, typer.Option(help="The ONNX file, or the folder for timm.")],
    kind: Annotated[Format, typer.Option("--format", help="What will load the model.")] = Format.onnx,
    precision: Annotated[Precision, typer.Option(help="int8 makes a smaller, faster ONNX model.")] = Precision.fp32,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Images to check an int8 model on. Default: the run's own.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a model that runs without this package."""
    if precision is Precision.int8 and kind is Format.timm:
        raise UserError("--precision int8 is for ONNX. Leave it out, or use --format onnx.")
    if data and precision is Precision.fp32:
        raise UserError("--data is for checking an int8 model. Add --precision int8, or leave it out.")
    from maskmatch_cli.workflows.export import export

    result = export(checkpoint, out, kind, precision, data)
    if as_json:
        return print_json(result)
    show(f"Wrote {out}, with its {len(result['classes'])} class names and its preprocessing.")
    if "checked" in result:
        show(
            f"It gives the checkpoint's answer for {result['agreement']:.1%} of {counted(result['checked'], 'image')}."
        )
    elif "agreement" in result:
        show(
            "This model's head reads several blocks, which timm cannot do, so the export's head reads only the last. "
            f"The two agree on {result['agreement']:.1%} of the training images. The ONNX export is exact."
        )
    if result["rejects"]:
        show("An image is of no class if its unknown_score is above the metadata's unknown_threshold.")
    elif result.get("checkpoint_rejects"):
        show("A timm export gives every image a class. Only the ONNX export rejects images of no class.")
