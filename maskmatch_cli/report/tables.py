"""Results as terminal tables."""

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.table import Table

from maskmatch_cli.console import duration, printable
from maskmatch_cli.report.comparison import cells

_LARGEST_CONFUSION = 12


def table(headers: Iterable[str], rows: Iterable[Iterable[object]], title: str | None = None) -> Table:
    """The first column is text and the others are figures."""
    result = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        result.add_column(printable(header), justify="right" if index else "left", overflow="fold")
    for row in rows:
        result.add_row(*(printable(str(cell)) for cell in row))
    return result


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}%"


def score_tables(scores: dict[str, Any]) -> list[Table]:
    names, confusion = [entry["class"] for entry in scores["per_class"]], scores["confusion"]

    def commonest_mistake(actual: int) -> str:
        count, guess = max((count, guess) for guess, count in enumerate(confusion[actual]) if guess != actual)
        return f"{names[guess]} ({count})" if count else "-"

    figures = ("precision", "recall", *(["rejected"] if scores["rejected"] else ()))
    rows = [
        (e["class"], e["count"], *(percent(e[key]) for key in figures), commonest_mistake(c))
        for c, e in enumerate(scores["per_class"])
    ]
    tables = [table(("Class", "Images", *map(str.capitalize, figures), "Most often taken for"), rows)]
    if len(names) <= _LARGEST_CONFUSION:
        numbered = [(f"{c + 1} {name}", *confusion[c]) for c, name in enumerate(names)]
        tables.append(table(("Actual \\ predicted", *(str(c + 1) for c in range(len(names)))), numbered))
    answered = [(f"{e['min_confidence']:g}", percent(e["answered"]), percent(e["error"])) for e in scores["coverage"]]
    return [*tables, table(("--min-confidence", "Answered", "Error among those"), answered)]


def pair_table(first: dict[str, Any], second: dict[str, Any]) -> Table:
    keys = ("error", "balanced_error", "rejected", "calibration_error")
    rows = [(key.replace("_", " ").capitalize(), percent(first[key]), percent(second[key])) for key in keys]
    return table(("", "A", "B"), rows)


def count_table(class_counts: dict[str, dict[str, int]]) -> Table:
    headers = [part.replace("labeled", "labelled").capitalize() for part in class_counts]
    rows = [(name, *(counts[name] for counts in class_counts.values())) for name in class_counts["labeled"]]
    return table(("Class", *headers), rows)


def run_table(runs: list[dict[str, Any]]) -> Table:
    def row(run: dict[str, Any]) -> tuple[object, ...]:
        steps = f"{run['step']:,}" if run["finished"] else f"{run['step']:,} of {run['stage']}, unfinished"
        error = (
            f"{percent(run['val_error'])} (val)" if run["test_error"] is None and run["val_error"] is not None else None
        )
        return run["run"], run["method"], steps, duration(run["seconds"]), error or percent(run["test_error"])

    return table(("Run", "Method", "Steps", "Time", "Test error"), map(row, runs))


def utilization_table(runs: list[dict[str, Any]]) -> Table:
    def cell(part: dict[str, float] | None) -> str:
        if part is None:
            return "-"
        bar = "#" * round(4 * part["theoretical"])
        return f"{part['actual']:.0%} / {part['theoretical']:4.0%} {bar:.<12}"

    columns = zip(*(run["utilization"] for run in runs), strict=True)
    rows = [(f"{10 * index}-{10 * index + 10}%", *map(cell, parts)) for index, parts in enumerate(columns)]
    return table(("Steps", *(run["run"] for run in runs)), rows, "Utilization: actual / theoretical")


def ratio_table(runs: list[dict[str, Any]]) -> Table:
    def row(run: dict[str, Any]) -> list[str]:
        terms = [run["loss_ratios"].get(term, {}) for term in ("sdt", "mae")]
        return [run["run"], *(f"{term[key]:.3g}" if term else "-" for term in terms for key in ("ratio", "weight"))]

    title = "The paper sets lambda_sdt near the SDT ratio, and lambda_mae below the MAE ratio"
    return table(("Run", "SDT ratio", "lambda_sdt", "MAE ratio", "lambda_mae"), map(row, runs), title)


def sweep_tables(rows: list[dict[str, Any]], measure: str) -> list[Table]:
    """A terminal is narrow, so what the rows of a table have in common stands above it."""
    (_, variant, _, _, _, *headers), *body = cells(rows, measure)
    groups: dict[str, list[list[str]]] = {}
    for recipe, name, backbone, steps, warm, *figures in body:
        title = f"{recipe}: {backbone}, {steps} steps, {'a' if warm == 'yes' else 'no'} warm start"
        groups.setdefault(title, []).append([name, *figures])
    return [table((variant, *headers), group, title) for title, group in groups.items()]
