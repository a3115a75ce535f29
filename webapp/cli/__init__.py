"""The `immlab` command. Slow imports are inside the command functions, so that --help is fast."""

import importlib
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from detector.errors import DetectorError

MODULES = (
    "serve",
    "worker",
    "data",
    "train",
    "evaluate",
    "compare",
    "review",
    "detect",
    "export",
    "export_metrics",
    "doctor",
    "admin",
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for module in MODULES:
    app.add_typer(importlib.import_module(f"{__name__}.{module}").app)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"immlab {version('immlab')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train object detectors with Inflated Multinomial Matching, and see what they learn."""


def main() -> None:
    try:
        app(prog_name="immlab")
    except (DetectorError, OSError) as error:
        from webapp.cli.terminal import escape_control_characters
        from webapp.core.errors import describe_error

        sys.exit(f"Error: {escape_control_characters(describe_error(error))}")
