"""The `maskmatch` command. Each module imports what is heavy inside its command, so that help is instant."""

import gc
import io
import sys
from typing import Annotated

import typer

from maskmatch_cli import __version__
from maskmatch_cli.cli import (
    cache,
    check,
    distill,
    evaluate,
    export,
    label,
    pick,
    predict,
    recipes,
    report,
    sweep,
    train,
)
from maskmatch_cli.console import notice, stderr
from maskmatch_cli.errors import Failure, Stopped, UserError, is_out_of_memory

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("label")(label.label)
app.command("train")(train.train)
app.command("eval")(evaluate.evaluate)
app.command("report")(report.report)
app.command("predict")(predict.predict)
app.command("export")(export.export)
app.command("check")(check.check)
app.command("pick")(pick.pick)
app.command("sweep")(sweep.sweep)
app.command("distill")(distill.distill)
app.add_typer(cache.app, name="cache")
app.add_typer(recipes.app, name="recipes")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Train an image classifier from a few labels and many unlabelled images."""


def main() -> None:
    # Importing torch creates a million objects that live to the end. Searching them often for cycles would slow it.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that its encoding lacks must not end the command
        # Redirected, it would have the ANSI code page on Windows.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        app(prog_name="maskmatch")
    except Stopped as stop:
        notice(str(stop))
        sys.exit(stop.exit_code)
    except Failure as failure:
        stderr.quiet = False  # a rank that keeps silent otherwise still says why it failed
        notice(f"Error: {failure}", style="red")
        sys.exit(failure.exit_code)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        notice("Error: Out of memory. Close other programs, use the CPU, or choose a smaller model.", style="red")
        sys.exit(Failure.exit_code)
    except OSError as error:  # a path that may not be read or written, or a full disk
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        notice(f"Error: {cause}. Check the path, its permissions and the free space.", style="red")
        sys.exit(UserError.exit_code if error.filename else Failure.exit_code)
