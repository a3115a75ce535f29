"""Detects a run that has diverged, whether or not its loss is still finite."""

import math

from detector.errors import ErrorCode, TrainingError
from detector.training.checkpoint import RunState

# A step counts as diverged if it is far worse than the first step, in its loss or in its boxes.
MAX_LOSS_RATIO = 100
MIN_IOU_RATIO = 0.1
MIN_IOU = 0.03
# Diverged steps must outnumber normal ones by this many during a run, or by the second count at its end.
MAX_DIVERGED_STEPS = 20
MAX_FINAL_DIVERGED_STEPS = 4


class DivergenceDetector:
    """Its counters are part of `state`, so they survive a resume."""

    def __init__(self, state: RunState, learning_rate: float) -> None:
        self._state = state
        self._learning_rate = learning_rate
        self._symptom = "its loss and its boxes are far worse than at the start"

    def check_step(self, step: int, loss: float, max_iou: float) -> None:
        """Raise TrainingError if the run has diverged. `max_iou` is NaN for a batch without boxes."""
        state = self._state
        if not math.isfinite(loss):
            raise self._make_error(step, "the loss is not finite")
        if math.isnan(max_iou):
            return
        if state.initial_loss is None:
            state.initial_loss = loss
            state.initial_max_iou = max_iou
        has_exploded = loss > MAX_LOSS_RATIO * max(1, state.initial_loss)
        has_collapsed = max_iou < min(MIN_IOU, MIN_IOU_RATIO * state.initial_max_iou)
        if not (has_exploded or has_collapsed):
            state.diverged_step_count = max(0, state.diverged_step_count - 1)
            return
        state.diverged_step_count += 1
        self._symptom = (
            f"the loss went from {state.initial_loss:.3g} to {loss:.3g}, and Max IoU from "
            f"{state.initial_max_iou:.2f} to {max_iou:.2f}"
        )
        if state.diverged_step_count >= MAX_DIVERGED_STEPS:
            raise self._make_error(step, self._symptom)

    def check_weights(self, are_finite: bool) -> None:
        if not are_finite:
            raise self._make_error(self._state.step, "the weights are not finite")

    def check_end(self) -> None:
        if self._state.diverged_step_count >= MAX_FINAL_DIVERGED_STEPS:
            raise self._make_error(self._state.step, self._symptom)

    def _make_error(self, step: int, symptom: str) -> TrainingError:
        return TrainingError(
            f"Training diverged at step {step}: {symptom}. Train again with a learning_rate below "
            f"{self._learning_rate:g}.",
            code=ErrorCode.DIVERGED,
        )
