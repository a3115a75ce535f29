"""`immlab export-metrics`, and the processes that do the same while `immlab train` runs."""

import os
import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from detector.errors import DetectorError, InputError
from webapp.core.processes import start_module, watch_parent_exit

LOG_FILE = "export-metrics.log"
POLL_SECONDS = 1
RETRY_SECONDS = 30
# How long a live export may continue after training has exited.
DRAIN_TIMEOUT_SECONDS = 120

app = typer.Typer()


@app.command()
def export_metrics(
    run: Annotated[Path, typer.Argument(help="A run directory.")],
    tracker_name: Annotated[Literal["tensorboard", "mlflow"], typer.Option("--to", help="The format to write.")],
    destination: Annotated[str, typer.Option("--out", help="A directory, or for MLflow also a tracking URI.")],
    name: Annotated[str, typer.Option(help="The run's name in MLflow. By default its directory's name.")] = "",
) -> None:
    """Write a run's curves for TensorBoard or MLflow."""
    from detector.metric_export.exporter import MetricExporter, Tracker, validate_destination
    from detector.run_directory import EVENTS_FILE

    tracker = Tracker(tracker_name)
    validate_destination(tracker, destination)
    if not (run / EVENTS_FILE).is_file():
        raise InputError(f"{run}: has no {EVENTS_FILE}; give a directory that training wrote")
    with closing(MetricExporter(run, name or run.resolve().name, tracker, destination)) as exporter:
        exporter.export_new_events()
    if exporter.tail.error:
        raise InputError(
            f"{exporter.tail.path}: the line after seq {exporter.tail.seq} is invalid: {exporter.tail.error}"
        )
    if not exporter.step_count:
        raise InputError(f"{run}: has no training step to export")
    print(f"Exported {exporter.step_count:,} steps to {tracker}.")


@app.command(hidden=True)
def follow_metrics(run: Path, tracker_name: str, name: str) -> None:
    """Export until the parent closes standard input. The destination may hold a password, so it is no argument."""
    from filelock import FileLock

    from detector.metric_export.exporter import MetricExporter, Tracker, read_live_destinations

    has_parent_exited = threading.Event()

    def begin_drain() -> None:
        has_parent_exited.set()
        timer = threading.Timer(DRAIN_TIMEOUT_SECONDS, os._exit, [1])
        timer.daemon = True
        timer.start()

    watch_parent_exit(begin_drain)
    tracker = Tracker(tracker_name)
    destination = read_live_destinations()[tracker]
    if tracker == Tracker.TENSORBOARD:
        destination = str(Path(destination, re.sub(r"[^\w-]+", "-", name)[:60]))
    # After a quick resume, the previous attempt's exporter may still be writing.
    with FileLock(run / f".{tracker}.lock"):
        exporter = MetricExporter(run, name, tracker, destination)
        is_last_pass = False
        while not is_last_pass:
            is_last_pass = has_parent_exited.is_set()
            try:
                exporter.export_new_events()
            except (DetectorError, OSError) as error:
                print(f"{tracker}: {error}", flush=True)
                exporter = MetricExporter(run, name, tracker, destination)
                has_parent_exited.wait(RETRY_SECONDS)
            has_parent_exited.wait(POLL_SECONDS)
        exporter.close()


@contextmanager
def export_live_metrics(run_directory: Path, name: str) -> Iterator[None]:
    """Run a process for each destination that the environment sets. Training never waits for these processes."""
    from detector.metric_export.exporter import read_live_destinations

    processes = []
    for tracker in read_live_destinations():
        run_directory.mkdir(parents=True, exist_ok=True)
        arguments = ["follow-metrics", "--", str(run_directory), tracker, name]
        with (run_directory / LOG_FILE).open("ab") as log:
            processes.append(start_module("webapp.cli", *arguments, stdout=log, stderr=subprocess.STDOUT))
    try:
        yield
    finally:
        for process in processes:
            assert process.stdin
            process.stdin.close()
