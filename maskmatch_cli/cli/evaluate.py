from pathlib import Path
from typing import Annotated, Any

import typer

from maskmatch_cli.cli.options import CheckpointArgument, DeviceOption, ExactOption, JsonOption, print_json
from maskmatch_cli.console import counted, show, stdout
from maskmatch_cli.errors import UserError, listing

_LISTED = 10


def evaluate(
    checkpoint: CheckpointArgument,
    other: Annotated[Path | None, typer.Argument(metavar="[OTHER]", help="A second model, to compare with.")] = None,
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="Labelled images in place of the test split.")
    ] = None,
    sheet: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.sheet.png", help="Draw the worst mistakes, or the images on which two models differ."
        ),
    ] = None,
    exact: ExactOption = False,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Score a model on held-out images, or say which of two is better."""
    if sheet and sheet.suffix.lower() != ".png":
        raise UserError(f"--sheet {sheet}: the name should end in .sheet.png.")
    from maskmatch_cli.inference.model import load
    from maskmatch_cli.workflows.evaluate import evaluate, evaluate_pair

    model = load(checkpoint, device, exact=exact)
    if other:
        result = evaluate_pair(model, load(other, device, exact=exact), data, sheet)
    else:
        result = evaluate(model, data, sheet)
    if as_json:
        return print_json(result)
    if other:
        _show_comparison(result, checkpoint, other)
    else:
        _show_scores(result, model.checkpoint.rejection is not None)
    if sheet:
        show(f"Wrote {sheet}" if result["sheet"] else f"There is no image to draw, so {sheet} was not written.")


def _show_scores(scores: dict[str, Any], rejects: bool) -> None:
    from maskmatch_cli.report.tables import score_tables

    stdout.print(*score_tables(scores))
    if mistakes := scores["worst_mistakes"][:_LISTED]:
        lines = (f"{e['path']}: {e['label']}, taken for {e['predicted']} ({e['confidence']:.0%})" for e in mistakes)
        show(f"The worst mistakes, which --sheet draws:{listing(lines)}")
    low, high = scores["error_interval"]
    images = "images" if scores["split"] == "data" else f"{scores['split']} images"
    show(f"Error {scores['error']:.2f}% on {scores['count']:,} {images} (95% interval {low:.2f} to {high:.2f}%).")
    if rejects:
        show(f"Rejected as being of no class: {scores['rejected']:.2f}%. The error counts their nearest class.")
    top5 = f" Top-5 error {scores['top5_error']:.2f}%." if len(scores["confusion"]) > 5 else ""
    show(f"Balanced error {scores['balanced_error']:.2f}%.{top5}")
    show(f"Calibration error {scores['calibration_error']:.1f} points.")


def _show_comparison(result: dict[str, Any], first: Path, second: Path) -> None:
    from maskmatch_cli.report.tables import pair_table

    show(f"A is {first} and B is {second}, on {counted(result['count'], 'image')} that neither was trained on.")
    stdout.print(pair_table(result["a"], result["b"]))
    for kind, title in (("mended", "Only B is right"), ("broken", "Only A is right")):
        lines = (f"{e['path']}: {e['label']}; A says {e['a']}, B says {e['b']}" for e in result[kind])
        show(f"{title} on {counted(len(result[kind]), 'image')}.{listing(lines, _LISTED)}")
    test = f"McNemar's test, p = {result['p_value']:.2g}"
    if result["better"]:
        show(f"{result['better']} is better, by {abs(result['difference']):.2f} points ({test}).")
    else:
        show(f"These images do not show that either is better ({test}).")
