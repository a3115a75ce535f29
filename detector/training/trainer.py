"""The training loop. Metrics, validation and checkpoints are hooks."""

import contextlib
from collections.abc import Callable, Sequence

from detector.events import Activity
from detector.training.batch import Batch
from detector.training.hooks import Hook, RunContext, StopRequested
from detector.training.loaders import TrainLoader
from detector.training.train_step import StepMetrics

type StepFunction = Callable[[Batch, int, float], StepMetrics]
"""Runs one step, given its batch, its index and the run's progress."""


class Trainer:
    def __init__(self, context: RunContext, loader: TrainLoader, run_step: StepFunction, hooks: Sequence[Hook]) -> None:
        self._context = context
        self._loader = loader
        self._run_step = run_step
        self._hooks = hooks

    def train(self) -> None:
        """Train until the schedule ends. Raises StopRequested, after `Hook.on_stop`, if the user stops the run."""
        for hook in self._hooks:
            hook.before_train()
        try:
            self._run_steps()
            for hook in self._hooks:
                hook.after_train()
        except StopRequested:
            for hook in self._hooks:
                hook.on_stop()
            raise

    def _run_steps(self) -> None:
        state = self._context.state
        schedule = self._context.schedule
        with contextlib.closing(self._loader.iter_batches(state.step, schedule.estimate_progress)) as batches:
            while True:
                self._run_due_hooks()
                if state.progress >= 1 or schedule.should_stop_early():
                    return
                for hook in self._hooks:
                    hook.before_step()
                with self._context.timer.measure(Activity.DATA):
                    batch = next(batches)
                metrics = self._run_step(batch, state.step, state.progress)
                for hook in self._hooks:
                    hook.after_step(metrics)
                state.step += 1

    def _run_due_hooks(self) -> None:
        """Update the progress, and run the hooks that the main process finds due."""
        context = self._context
        state = context.state
        state.progress = context.schedule.measure_progress() if state.step else 0
        state.progress, should_stop, *is_due = context.group.broadcast_values(
            state.progress, context.should_stop(), *(hook.is_due() for hook in self._hooks)
        )
        if should_stop or any(is_due) or state.progress >= 1:
            for hook in self._hooks:
                hook.flush()
        if should_stop:
            raise StopRequested
        for hook, due in zip(self._hooks, is_due, strict=True):
            if due:
                hook.run()
