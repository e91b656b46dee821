import codecs
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from maskmatch_cli.cli.options import CheckpointArgument, DeviceOption, ExactOption, JsonOption, print_json
from maskmatch_cli.console import notice, progress
from maskmatch_cli.errors import UserError


def predict(
    checkpoint: CheckpointArgument,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Image files, folders or archives.")],
    out: Annotated[Path | None, typer.Option(help="A .csv or .json file. Default: CSV on stdout.")] = None,
    sort: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also copy each image into DIR/<label>/ or DIR/_unknown/.")
    ] = None,
    top_k: Annotated[int, typer.Option(min=1, help="How many classes to list for each image.")] = 1,
    min_confidence: Annotated[
        float, typer.Option(metavar="P", help="Below this confidence, from 0 to 1, the answer is unknown too.")
    ] = 0.0,
    always_answer: Annotated[
        bool, typer.Option("--always-answer", help="Give the nearest class even to an image of no class.")
    ] = False,
    exact: ExactOption = False,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Classify images, and say which are of no class."""
    if out and out.suffix.lower() not in (".csv", ".json", ".txt", ""):
        raise UserError(f"--out {out}: predictions are written as CSV or JSON. End the name in .csv or .json.")
    from maskmatch_cli.devices import ranks
    from maskmatch_cli.devices.hardware import Hardware
    from maskmatch_cli.inference.model import Model, Policy, Prediction
    from maskmatch_cli.report.predictions import predictions_output, write_csv, write_json
    from maskmatch_cli.runs.checkpoint import open_checkpoint
    from maskmatch_cli.workflows.classify import Counts, classify, closing_lines

    policy, counts = Policy(top_k, always_answer, min_confidence), Counts()
    model = Model(open_checkpoint(checkpoint), Hardware.of_rank(device, "fp32" if exact else "auto"))
    data = model.checkpoint.recipe.data
    output = predictions_output(out, labels=(data.source, data.labels, data.test)) if out and ranks.leads() else None
    predictions = classify(model, paths, policy, sort, counts)

    with ExitStack() as stack:
        file: Any = sys.stdout if ranks.leads() else stack.enter_context(open(os.devnull, "w", errors="ignore"))
        if output:
            file = codecs.getwriter("utf-8")(stack.enter_context(output.open()), "backslashreplace")
        # A live progress line would tear the rows where both go to one terminal.
        advance = (lambda done: None) if file.isatty() else stack.enter_context(progress("Classifying", 0))

        def with_progress() -> Iterator[Prediction]:
            for prediction in predictions:
                advance(counts.classified)
                yield prediction

        if out.suffix.lower() == ".json" if out else as_json:
            write_json(with_progress(), file)
        else:
            write_csv(with_progress(), min(top_k, len(model.classes)), file)
        if not counts.classified:
            raise UserError("None of the files could be read. The lines above say why.")
    ranks.leave_at_exit()
    for line in closing_lines(model, counts):
        notice(line)
    if written := [str(path) for path in (out, sort) if path]:
        notice(f"Wrote {' and '.join(written)}")
    if out and as_json and ranks.leads():
        totals = {key: getattr(counts, key) for key in ("classified", "unknown", "unreadable")}
        print_json(totals | {"by_class": {name: counts.labels[name] for name in model.classes}, "out": str(out)})
