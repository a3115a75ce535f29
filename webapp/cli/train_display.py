"""Shows a run's events in the terminal."""

from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table

from detector.events import (
    EventDict,
    NoticeEvent,
    PhaseCode,
    PhaseEvent,
    ProblemsEvent,
    StartEvent,
    StepEvent,
    ValidationEvent,
    event_from_dict,
)
from webapp.cli.terminal import escape_control_characters


def _format_number(value: float | None, digits: int = 3) -> str:
    return "n/a" if value is None else f"{value:.{digits}f}"


def _format_scores(ap: float | None, ap50: float | None) -> str:
    return f"AP {_format_number(ap)}, AP50 {_format_number(ap50)}"


class TrainingDisplay:
    """A listener for `train`. It writes to standard error, apart from the last line of the summary."""

    def __init__(self, data_path: Path, run_directory: Path) -> None:
        self.data_path = data_path
        self.run_directory = run_directory
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        self.bar = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.task_id = self.bar.add_task("starting", total=None)
        self.phase_code = ""

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.stop()

    def __call__(self, fields: EventDict) -> None:
        match event := event_from_dict(fields):
            case PhaseEvent():
                self._show_phase(event)
            case StepEvent():
                self._show_step(event)
            case NoticeEvent():
                self._print(event.message)
            case ProblemsEvent():
                self._print(f"The dataset has {event.count} problem(s); `immlab check {self.data_path}` lists them.")
            case StartEvent():
                self._print(f"Training on {event.device} at {event.image_size} px, {event.batch_size} a batch.")
            case ValidationEvent():
                scope = f"{event.images} validation images{', a sample' if event.sample else ''}"
                self._print(f"step {event.step}: {_format_scores(event.ap, event.ap50)} on {scope}")

    def print_summary(self, summary: dict[str, Any] | None) -> None:
        """Print the outcome of the run. `summary` is None if it was stopped."""
        if summary is None:
            self._print("Stopped. The same command with --resume goes on from here.")
            return
        table = Table("predictor", "scale, px", "aspect ratio", "match ratio", "size spread", box=None)
        for index, predictor in enumerate(summary["predictors"]):
            table.add_row(
                str(index),
                _format_number(predictor["scale"], 0),
                _format_number(predictor["aspect_ratio"], 2),
                _format_number(predictor["match_ratio"], 2),
                _format_number(predictor.get("size_spread"), 2),
            )
        self.console.print(table)
        if "sample" in summary:
            self._print("The time ran out before the whole val split was scored. `immlab evaluate` scores it.")
        scores = _format_scores(summary["ap"], summary["ap50"])
        duration = f"{summary['steps']} steps in {summary['seconds']:.0f} s"
        print(escape_control_characters(f"{scores} after {duration}. Saved in {self.run_directory}"))

    def _show_phase(self, event: PhaseEvent) -> None:
        # Without a terminal there is no bar, and a long download would look like a hang.
        if self.bar.disable and event.code == PhaseCode.DOWNLOAD_BACKBONE and event.code != self.phase_code:
            self._print(f"{event.name.capitalize()}, once.")
        self.phase_code = event.code
        self.bar.update(self.task_id, description=event.name, completed=event.done or 0, total=event.total)

    def _show_step(self, event: StepEvent) -> None:
        loss = _format_number(event.losses["total"])
        description = f"step {event.step}, loss {loss}, {_format_number(event.images_per_second, 0)} img/s"
        if event.seconds_left is not None:
            minutes, seconds = divmod(int(event.seconds_left), 60)
            description += f", {minutes}:{seconds:02} left"
        self.bar.update(self.task_id, description=description, completed=event.progress, total=1)

    def _print(self, text: str) -> None:
        self.console.print(escape_control_characters(text), soft_wrap=True)
