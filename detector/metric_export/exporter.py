"""Copies the events of a run directory to a metric writer, once or while the run trains."""

import hashlib
import os
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path

from detector.errors import InputError
from detector.event_log import EventTail
from detector.events import StartEvent, StepEvent
from detector.metric_export.writer import MetricWriter, RunDescription
from detector.recipe import read_recipe
from detector.resolved_recipe import read_resolved_recipe
from detector.run_directory import EVENTS_FILE, RECIPE_FILE


class Tracker(StrEnum):
    """Each value is also the name of a package, and of the extra that installs it."""

    TENSORBOARD = "tensorboard"
    MLFLOW = "mlflow"


DESTINATION_VARIABLES = {Tracker.TENSORBOARD: "IMMLAB_TENSORBOARD_DIR", Tracker.MLFLOW: "IMMLAB_MLFLOW_URI"}


def read_live_destinations() -> dict[Tracker, str]:
    """Return the destinations that the environment sets. Raises InputError if one cannot be used."""
    destinations = {tracker: value for tracker, name in DESTINATION_VARIABLES.items() if (value := os.getenv(name))}
    for tracker, destination in destinations.items():
        try:
            validate_destination(tracker, destination)
        except InputError as error:
            raise InputError(f"{DESTINATION_VARIABLES[tracker]}: {error}") from None
    return destinations


def validate_destination(tracker: Tracker, destination: str) -> None:
    if not find_spec(tracker):
        raise InputError(f"{tracker} is not installed. In immlab's source directory, run: pip install '.[{tracker}]'")
    if not destination or (tracker == Tracker.TENSORBOARD and "://" in destination):
        raise InputError(f"the destination for {tracker} must be the path of a directory")


class MetricExporter:
    def __init__(self, run_directory: Path, name: str, tracker: Tracker, destination: str) -> None:
        self.tail = EventTail(run_directory / EVENTS_FILE)
        self.step_count = 0  # of exported step events
        self._run_directory = run_directory
        self._name = name
        self._tracker = tracker
        self._destination = destination
        self._writer: MetricWriter | None = None

    def export_new_events(self) -> None:
        while events := self.tail.read():
            # After a resume truncates the log, the tail reads it again from its start, and so gets a new writer.
            if start_event := next((event for event in events if isinstance(event, StartEvent)), None):
                self.close()
                self._writer = self._open_writer(start_event)
                self.step_count = 0
            if self._writer:
                self._writer.write_events(events)
                self.step_count += sum(isinstance(event, StepEvent) for event in events)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None

    def _open_writer(self, start_event: StartEvent) -> MetricWriter:
        recipe = read_resolved_recipe(self._run_directory) or read_recipe(self._run_directory / RECIPE_FILE)
        identifier = hashlib.sha256(repr(start_event.time).encode()).hexdigest()[:16]
        run = RunDescription(identifier, self._name, start_event.time, recipe.model_dump(mode="json"))
        if self._tracker == Tracker.TENSORBOARD:
            from detector.metric_export.tensorboard_writer import TensorBoardWriter

            return TensorBoardWriter(self._destination, run)
        from detector.metric_export.mlflow_writer import MlflowWriter

        return MlflowWriter(self._destination, run)
