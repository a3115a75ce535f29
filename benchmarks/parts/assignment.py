"""The share of training time that recording the label assignment takes, in wall-clock time and in CPU time."""

import time
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import typer

from benchmarks import common
from detector.recipe import load_recipe, parse_assignments
from detector.training.assignment_hook import AssignmentHook
from detector.training.run import train


def main(dataset: str, out: Path, settings: Annotated[list[str] | None, typer.Option("--set")] = None) -> None:
    record_assignment = AssignmentHook.run
    durations = []

    def measure_recording(hook: AssignmentHook) -> None:
        start_cpu_time = time.process_time()
        seconds = common.measure_seconds(lambda: record_assignment(hook))
        durations.append((seconds, time.process_time() - start_cpu_time))

    recipe = load_recipe("default", parse_assignments(settings or ["minutes=0.9"]))
    start_cpu_time = time.process_time()
    with patch.object(AssignmentHook, "run", measure_recording):
        summary = train(common.get_dataset_path(dataset), recipe, out)
    assert summary
    totals = summary["seconds"], time.process_time() - start_cpu_time
    print_row = common.start_table("Clock", "Steps", "Recordings", "Training, s", "Recording, s", "Share")
    for clock, total, column in zip(("wall", "CPU"), totals, zip(*durations, strict=True), strict=True):
        print_row(clock, summary["steps"], len(column), total, sum(column), f"{sum(column) / total:.2%}")
