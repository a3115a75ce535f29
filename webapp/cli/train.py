"""`immlab train`."""

import atexit
import contextlib
import gc
import os
import signal
import threading
import time
from pathlib import Path
from typing import Annotated

import typer

from webapp.cli.export_metrics import export_live_metrics
from webapp.core.processes import watch_parent_exit

STOPPED_EXIT_CODE = 3

app = typer.Typer()


@app.command()
def train(
    data: Annotated[Path, typer.Argument(help="A dataset: a directory, an archive or an annotation file.")],
    out: Annotated[Path, typer.Option(help="The run directory to write.")],
    recipe: Annotated[
        str | None, typer.Option(help="A named recipe (see `immlab recipes`), or a JSON or YAML file.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one recipe value. Repeatable.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue from the run's last checkpoint.")] = False,
    supervised: Annotated[bool, typer.Option(hidden=True)] = False,
    name: Annotated[str, typer.Option(hidden=True)] = "",  # of the run in exported metrics
) -> None:
    """Train a detector. Ctrl-C saves a checkpoint and stops."""
    started = time.monotonic()
    stop = _install_stop_handlers()
    if supervised:
        # Once the worker is dead another may claim the run, so this process must write nothing more.
        watch_parent_exit(lambda: os._exit(STOPPED_EXIT_CODE))

    from detector.recipe import load_recipe, parse_assignments
    from detector.run_directory import RECIPE_FILE, find_model_file

    default_recipe = str(out / RECIPE_FILE) if resume and (out / RECIPE_FILE).is_file() else "default"
    loaded_recipe = load_recipe(recipe or default_recipe, parse_assignments(settings or []))

    # The garbage collector would spend over a second walking PyTorch's objects as they load.
    gc.disable()
    from detector.inference.loading import convert_ahead
    from detector.training.run import train as train_model
    from webapp.cli.train_display import TrainingDisplay

    gc.freeze()
    gc.enable()
    # Frozen objects would outlive the interpreter, and Triton's bindings report each of theirs as a leak.
    atexit.register(gc.unfreeze)

    with (
        export_live_metrics(out, name or out.resolve().name),
        contextlib.nullcontext() if supervised else TrainingDisplay(data, out) as display,
    ):
        summary = train_model(
            data, loaded_recipe, out, resume=resume, listener=display, should_stop=stop.is_set, started=started
        )
    if display:
        display.print_summary(summary)
    if summary is None:
        raise typer.Exit(STOPPED_EXIT_CODE)
    if not supervised:
        convert_ahead(find_model_file(out))


@app.command()
def recipes() -> None:
    """Show the named recipes and every key that --set takes, as Markdown."""
    from detector.recipe.reference import render_recipe_reference

    print(render_recipe_reference(), end="")


def _install_stop_handlers() -> threading.Event:
    """Return an event that SIGINT and SIGTERM set."""
    stop = threading.Event()

    def handle_signal(signal_number: int, _: object) -> None:
        stop.set()
        if signal_number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)
    return stop
