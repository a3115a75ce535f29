"""Terminal output helpers that the commands share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def escape_control_characters(text: str) -> str:
    """Escape control characters, which a terminal would interpret, in text such as a file name."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


@contextmanager
def show_progress_bars() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a callback (phase, completed, total) that draws a progress bar on standard error if it is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    console = Console(stderr=True, soft_wrap=True)
    # Standard output is printed above the bar, unless it is a file or a pipe.
    options = {"disable": not sys.stderr.isatty(), "redirect_stdout": sys.stdout.isatty(), "transient": True}
    with Progress(*columns, console=console, **options) as bars:  # type: ignore[arg-type]
        task = bars.add_task("", total=None)
        current_phase = ""

        def report_progress(phase: str, completed_count: int, total: int | None) -> None:
            nonlocal task, current_phase
            if phase != current_phase:
                bars.remove_task(task)
                task = bars.add_task(escape_control_characters(phase), total=total)
                current_phase = phase
            bars.update(task, completed=completed_count, total=total)

        yield report_progress
