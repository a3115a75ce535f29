"""The entry point of training, for the command, the worker and Python programs alike."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from detector.errors import InputError
from detector.events import Listener
from detector.recipe import Recipe, read_recipe, write_recipe
from detector.run_directory import (
    LOCK_FILE,
    MODEL_FILE,
    PSEUDO_LABELS_FILE,
    RECIPE_FILE,
    RESOLVED_RECIPE_FILE,
    STATE_FILE,
    SUMMARY_FILE,
)
from detector.training.group import ProcessGroup
from detector.training.process import TrainingProcess, translate_errors
from detector.training.ranks import launch_processes


def train(
    data: Path | str,
    recipe: Recipe,
    out: Path | str,
    *,
    resume: bool = False,
    listener: Listener | None = None,
    should_stop: Callable[[], bool] | None = None,
    started: float | None = None,
) -> dict[str, Any] | None:
    """Train into the directory `out`, and return the summary, or None if `should_stop` ended the run early.

    `listener` receives every event. `recipe.minutes` counts from `started`, a time.monotonic() value, or from now.
    """
    data = Path(data)
    out = Path(out)
    started = time.monotonic() if started is None else started
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file, and a run needs a directory")
    with translate_errors(out):
        out.mkdir(parents=True, exist_ok=True)
        lock = FileLock(out / LOCK_FILE)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"{out}: another process is training this run") from None
        try:
            _prepare_run_directory(out, recipe, resume)
            summary_path = out / SUMMARY_FILE
            should_stop = should_stop or (lambda: False)
            if not summary_path.exists():
                if recipe.processes > 1:
                    launch_processes(data, recipe, out, listener, should_stop, started)
                else:
                    TrainingProcess(data, recipe, out, ProcessGroup(), listener, should_stop, started).run()
            return json.loads(summary_path.read_bytes()) if summary_path.exists() else None
        finally:
            lock.release()


def _prepare_run_directory(directory: Path, recipe: Recipe, resume: bool) -> None:
    """Write the recipe of a new run, or check that `recipe` may resume the run that `directory` holds."""
    if not any((directory / name).exists() for name in (MODEL_FILE, SUMMARY_FILE, STATE_FILE)):
        write_recipe(directory / RECIPE_FILE, recipe)
        for name in (PSEUDO_LABELS_FILE, RESOLVED_RECIPE_FILE):
            (directory / name).unlink(missing_ok=True)
        return
    if not resume:
        raise InputError(f"{directory}: already holds a run. Add --resume to go on with it, or choose another --out")
    # A run from before `horizontal_flip` existed has it as true, and its command line leaves it as auto.
    ignored_keys = {"device", "horizontal_flip"} if recipe.horizontal_flip is None else {"device"}
    changes = [
        f"{key} was {value}"
        for key, value in read_recipe(directory / RECIPE_FILE)
        if value != getattr(recipe, key) and key not in ignored_keys
    ]
    if changes:
        raise InputError(
            f"{directory}: a run resumes with the recipe it began with ({', '.join(changes)}). "
            f"To train on with other settings, begin a new run with start_from={directory}"
        )
