"""A run's progress against its epoch and time budgets, and the timing of its validations."""

import math
import time

from detector.errors import TrainingError
from detector.specs import BudgetSpec
from detector.training.checkpoint import RunState

# The time budget never ends a run before this step.
MIN_STEPS = 30
# A run may exceed its budget by the larger of these, to reach MIN_STEPS or to score the whole split.
GRACE_SECONDS = 20
GRACE_FRACTION = 0.1
# Reserved for scoring, saving and exiting.
SHUTDOWN_SECONDS = 1.5
# The largest fractions of the budget for the final validation, and for one validation of the sample.
FINAL_VALIDATION_FRACTION = 0.5
SAMPLE_VALIDATION_FRACTION = 0.08
# The bfloat16 check costs the model's conversion, and this fraction of the final validation's time.
CONVERSION_SECONDS = 5
BFLOAT16_CHECK_FRACTION = 0.3
MIN_VALIDATION_COUNT = 5
# A validation is overdue after this many training images for each validated one, and at least this many in all.
TRAINED_IMAGES_PER_VALIDATED = 30
MIN_IMAGES_BETWEEN_VALIDATIONS = 4000
# Under a time budget, a validation waits until this multiple of its duration has passed since the last one.
VALIDATION_INTERVAL_FACTOR = 10
# An epoch of a small dataset is a few steps, over which the change in validation loss is mostly noise.
MIN_PATIENCE_STEPS = 200


class Schedule:
    def __init__(
        self,
        budget: BudgetSpec,
        state: RunState,
        start_time: float,
        *,
        batch_size: int,
        train_count: int,
        val_count: int,
        sample_count: int,
        checks_bfloat16: bool = False,
    ) -> None:
        """`start_time` is a time.monotonic() value. `sample_count` val images are scored during training."""
        self.budget = budget
        self.batch_size = batch_size
        self.checks_bfloat16 = checks_bfloat16
        self.steps_per_epoch = -(-train_count // batch_size)
        self.total_steps = budget.epochs * self.steps_per_epoch
        self._state = state
        self._val_count = val_count
        self._sample_count = sample_count
        self._has_time_limit = math.isfinite(budget.seconds)
        self._grace_seconds = max(GRACE_SECONDS, GRACE_FRACTION * budget.seconds)
        self._time_origin = start_time - state.seconds
        self._initial_seconds = self.elapsed_seconds
        self._initial_progress = state.progress
        self._measured_seconds = self._initial_seconds
        self.bfloat16_deadline = self._time_origin + budget.seconds + self._grace_seconds / 2

    @property
    def elapsed_seconds(self) -> float:
        """The time spent on this run, including that before any resume."""
        return time.monotonic() - self._time_origin

    @property
    def epoch(self) -> float:
        return round(self._state.step / self.steps_per_epoch, 4)

    def measure_progress(self) -> float:
        """Return the progress from 0 to 1, with time reserved for the final validation.

        Elapsed time advances it by a fraction of the remainder, so a new cost estimate never decreases it.
        """
        state = self._state
        now = self.elapsed_seconds
        progress = state.step / self.total_steps
        if self._has_time_limit:
            is_overdue = now > max(self.budget.seconds, self._initial_seconds) + self._grace_seconds
            if is_overdue and state.step < min(MIN_STEPS, self.total_steps):
                raise TrainingError(
                    f"minutes={self.budget.seconds / 60:g} ran out after {state.step} steps, too few to learn "
                    "anything. Train again with more minutes or a lower image_size, or when the machine is less busy."
                )
            deadline = self.budget.seconds - SHUTDOWN_SECONDS - self._estimate_reserved_seconds()
            time_progress = 1.0
            if now < deadline:
                fraction = (now - self._measured_seconds) / (deadline - self._measured_seconds)
                time_progress = state.progress + (1 - state.progress) * fraction
            progress = max(progress, min(time_progress, state.step / MIN_STEPS))
        self._measured_seconds = now
        return min(progress, 1)

    def compute_validation_deadline(self, is_final: bool) -> float:
        """Return the time.monotonic() value at which a validation that starts now skips its remaining images."""
        if is_final and self._can_afford_full_validation():
            return self._time_origin + max(self.budget.seconds, self.elapsed_seconds) + self._grace_seconds
        return time.monotonic() + SAMPLE_VALIDATION_FRACTION * self.budget.seconds

    def estimate_progress(self, step: int) -> float:
        """Return the progress at a prefetched `step`. Without a time limit it is exact, and so is a resume."""
        return min(1, max(step / self.total_steps, self._state.progress if self._has_time_limit else 0))

    def estimate_seconds_left(self) -> float | None:
        seconds_left = self.budget.seconds - self.elapsed_seconds
        progress_gained = self._state.progress - self._initial_progress
        if math.isfinite(self.total_steps) and progress_gained > 0:
            seconds_per_progress = (self.elapsed_seconds - self._initial_seconds) / progress_gained
            seconds_left = min(seconds_left, seconds_per_progress * (1 - self._state.progress))
        return round(max(0, seconds_left), 1) if math.isfinite(seconds_left) else None

    def is_validation_due(self) -> bool:
        state = self._state
        step_count = state.step - state.validated_step
        cost_seconds = self._sample_count * state.validation_seconds_per_image
        # A validation just before the final one would overrun the budget.
        if not step_count or state.progress >= 1 or (1 - state.progress) * self.budget.seconds < 2 * cost_seconds:
            return False
        seconds_since_last = (state.progress - state.validated_progress) * self.budget.seconds
        is_affordable = not self._has_time_limit or seconds_since_last >= VALIDATION_INTERVAL_FACTOR * cost_seconds
        if math.isfinite(self.budget.patience):
            return is_affordable and state.step % self.steps_per_epoch == 0
        is_milestone = (
            math.floor(state.progress * MIN_VALIDATION_COUNT) > state.validated_progress * MIN_VALIDATION_COUNT
        )
        interval = max(MIN_IMAGES_BETWEEN_VALIDATIONS, TRAINED_IMAGES_PER_VALIDATED * self._sample_count)
        return (is_affordable and is_milestone) or step_count * self.batch_size >= interval

    def should_stop_early(self) -> bool:
        steps_since_best = self._state.validated_step - self._state.best_step
        return steps_since_best >= max(MIN_PATIENCE_STEPS, self.budget.patience * self.steps_per_epoch)

    def _estimate_reserved_seconds(self) -> float:
        if not self._can_afford_full_validation():
            return SAMPLE_VALIDATION_FRACTION * self.budget.seconds
        seconds = min(self._estimate_full_validation_seconds(), FINAL_VALIDATION_FRACTION * self.budget.seconds)
        if self.checks_bfloat16:
            seconds += CONVERSION_SECONDS + BFLOAT16_CHECK_FRACTION * seconds
        return seconds

    def _estimate_full_validation_seconds(self) -> float:
        uncached_seconds = (self._val_count - self._sample_count) * self._state.first_validation_seconds_per_image
        return uncached_seconds + self._sample_count * self._state.validation_seconds_per_image

    def _can_afford_full_validation(self) -> bool:
        limit = FINAL_VALIDATION_FRACTION * self.budget.seconds + self._grace_seconds / 2
        return self._estimate_full_validation_seconds() <= limit
