"""The interface between the Trainer and the work that it does beside optimisation steps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from detector.event_log import EventLog
from detector.events import Event
from detector.training.activity_timer import ActivityTimer
from detector.training.checkpoint import RunState
from detector.training.group import ProcessGroup
from detector.training.schedule import Schedule
from detector.training.train_step import StepMetrics


class StopRequested(Exception):
    """The user asked the run to stop. This is not an error."""


@dataclass(frozen=True)
class RunContext:
    """What the Trainer and its hooks share. Only the main process has a `log`, validates and writes files."""

    output_directory: Path
    state: RunState
    schedule: Schedule
    group: ProcessGroup
    log: EventLog | None
    should_stop: Callable[[], bool]
    timer: ActivityTimer = field(default_factory=ActivityTimer)

    def emit(self, event: Event) -> None:
        if self.log:
            self.log.emit(event)


class Hook:
    """Every process calls each method, for all hooks in order."""

    def before_train(self) -> None:
        """Run before the first step, also after a resume."""

    def before_step(self) -> None:
        """Run before each step, and before the wait for its batch."""

    def after_step(self, metrics: StepMetrics) -> None:
        """Run after each step. This must not synchronise with the device."""

    def is_due(self) -> bool:
        """Return whether `run` should be called before the next step. The main process's result applies to all."""
        return False

    def flush(self) -> None:
        """Write buffered output. Called before any hook runs, and before the run stops or ends."""

    def run(self) -> None:
        """Do the periodic work."""

    def on_stop(self) -> None:
        """Run when the user stops the run."""

    def after_train(self) -> None:
        """Run after the last step."""
