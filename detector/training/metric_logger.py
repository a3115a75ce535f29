"""The hook that turns step metrics into events. It fetches many steps at once, so the device rarely waits."""

import time
from typing import override

import numpy as np
import torch

from detector.events import StartEvent, StepEvent
from detector.training.divergence import DivergenceDetector
from detector.training.hooks import Hook, RunContext
from detector.training.optimizer import Optimizer
from detector.training.predictor_metrics import compute_metrics
from detector.training.train_step import StepMetrics

FLUSH_SECONDS = 0.25
# The summary's predictor metrics are a moving average over about this many boxes.
AVERAGED_BOX_COUNT = 1500


class MetricLogger(Hook):
    def __init__(
        self, context: RunContext, start_event: StartEvent, optimizer: Optimizer, divergence: DivergenceDetector
    ) -> None:
        self._context = context
        self._start_event = start_event
        self._optimizer = optimizer
        self._divergence = divergence
        self._pending: list[tuple[StepEvent, StepMetrics]] = []
        self._interval_start = time.monotonic()

    @override
    def before_train(self) -> None:
        if not self._context.state.seq:
            self._context.emit(self._start_event)

    @override
    def before_step(self) -> None:
        # Starting the interval here leaves the time of other hooks out of the throughput.
        if not self._pending:
            self._interval_start = time.monotonic()

    @override
    def after_step(self, metrics: StepMetrics) -> None:
        state = self._context.state
        schedule = self._context.schedule
        event = StepEvent(
            step=state.step,
            time=time.time(),
            epoch=schedule.epoch,
            progress=round(state.progress, 5),
            seconds_left=schedule.estimate_seconds_left(),
            learning_rate=self._optimizer.compute_learning_rate(state.step, state.progress),
            predictors={},
            losses={},
        )
        self._pending.append((event, metrics))

    @override
    def is_due(self) -> bool:
        return self._context.state.step == 1 or time.monotonic() - self._interval_start >= FLUSH_SECONDS

    @override
    def flush(self) -> None:
        if not self._pending:
            return
        context = self._context
        events, step_metrics = zip(*self._pending, strict=True)
        self._pending = []
        rows = context.group.reduce_sum(
            torch.stack([metrics.values for metrics in step_metrics]).cpu().double().numpy()
        )
        images_per_second = len(events) * context.schedule.batch_size / (time.monotonic() - self._interval_start)
        for event, metrics, row in zip(events, step_metrics, rows, strict=True):
            self._complete_event(event, metrics.loss_names, row)
            event.images_per_second = round(images_per_second, 1)
        if context.log:
            context.log.emit_all(events)
            context.log.step = context.state.step

    @override
    def after_train(self) -> None:
        self._divergence.check_end()

    def summarize_predictors(self) -> list[dict[str, float]]:
        """Return each predictor's metrics, averaged over the most recent steps."""
        columns = compute_metrics(np.array(self._context.state.recent_tally)).predictors
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def _complete_event(self, event: StepEvent, loss_names: list[str], row: np.ndarray) -> None:
        state = self._context.state
        losses = dict(zip(loss_names, row[: len(loss_names)].round(5).tolist(), strict=True))
        sums = row[len(loss_names) :].reshape(len(self._start_event.predictors), -1)
        metrics = compute_metrics(sums)
        self._divergence.check_step(event.step, losses["total"], metrics.max_iou)
        event.losses = dict(losses)
        event.boxes = metrics.box_count
        event.max_iou = metrics.max_iou
        event.predictors = {name: list(values) for name, values in metrics.predictors.items()}
        # The second term makes the first steps of a short run decay too.
        decay = np.exp(-max(metrics.box_count / AVERAGED_BOX_COUNT, 10 / (event.step + 1)))
        state.recent_tally = (np.array(state.recent_tally or 0.0) * decay + sums).tolist()
