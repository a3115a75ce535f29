"""The hook that validates during training, tracks the best weights, and scores and saves the final model."""

import math
import time
from collections.abc import Callable
from typing import Any, override

from detector.evaluation.coco import find_best_threshold
from detector.events import Activity, PhaseCode, PhaseEvent, ValidationEvent
from detector.progress import Throttle
from detector.run_directory import MODEL_FILE
from detector.training.bfloat16_check import is_ap_preserved, score_in_bfloat16
from detector.training.checkpoint_hook import CheckpointHook
from detector.training.divergence import DivergenceDetector
from detector.training.hooks import Hook, RunContext, StopRequested
from detector.training.optimizer import Optimizer
from detector.training.validation import ValidationResult, Validator

PROGRESS_SECONDS = 1


class ValidationHook(Hook):
    def __init__(
        self,
        context: RunContext,
        validator: Validator,
        optimizer: Optimizer,
        checkpoints: CheckpointHook,
        divergence: DivergenceDetector,
    ) -> None:
        self._context = context
        self._validator = validator
        self._optimizer = optimizer
        self._checkpoints = checkpoints
        self._divergence = divergence

    @override
    def is_due(self) -> bool:
        return self._context.schedule.is_validation_due()

    @override
    def run(self) -> None:
        context = self._context
        state = context.state
        was_stopped = False
        if context.log:
            try:
                with context.timer.measure(Activity.VALIDATION):
                    self._validate_sample()
            except StopRequested:
                was_stopped = True
        should_stop, best_step, state.validation_seconds_per_image = context.group.broadcast_values(
            was_stopped, state.best_step, state.validation_seconds_per_image
        )
        if should_stop:
            raise StopRequested
        state.best_step = int(best_step)
        state.validated_step = state.step
        state.validated_progress = state.progress

    def finalize_model(self) -> dict[str, Any]:
        """Score the final weights on the whole split, save them with their threshold, and return summary fields."""
        state = self._context.state
        stopped_early = self._context.schedule.should_stop_early()
        step = state.best_step if stopped_early else state.step
        optimizer = self._optimizer
        with optimizer.with_weights(optimizer.best_weights if stopped_early else optimizer.ema_weights):
            results = {"float32": self._validate(is_final=True)}
            precision = "float32"
            if bfloat16_result := self._validate_in_bfloat16(results["float32"], step):
                results["bfloat16"] = bfloat16_result
                if is_ap_preserved(results["float32"], bfloat16_result):
                    precision = "bfloat16"
            result = results[precision]
            min_score = find_best_threshold(self._validator.dataset, result.images, result.detections)
            self._checkpoints.save_model(step=step, min_score=min_score, detects_in=precision)
        fields: dict[str, Any] = {**result.metrics, "detects_in": precision}
        if len(results) > 1:
            fields["ap_by_precision"] = {name: entry.metrics["ap"] for name, entry in results.items()}
        fields |= {"validation_images": len(result.images), "min_score": min_score}
        if self._is_partial(result):
            # A sample can score well above the whole split, so it is never reported as the run's AP.
            fields |= {"ap": None, "ap50": None, "sample": {key: result.metrics[key] for key in ("ap", "ap50")}}
        return fields

    def _validate_sample(self) -> None:
        state = self._context.state
        start_time = time.monotonic()
        with self._optimizer.with_weights(self._optimizer.ema_weights):
            result = self._validate(is_final=False)
        state.validation_seconds_per_image = (time.monotonic() - start_time) / max(1, len(result.images))
        if not state.first_validation_seconds_per_image:
            state.first_validation_seconds_per_image = state.validation_seconds_per_image
        loss = result.metrics["loss"]
        uses_early_stopping = math.isfinite(self._context.schedule.budget.patience)
        if uses_early_stopping and loss is not None and (state.best_loss is None or loss < state.best_loss):
            state.best_loss = loss
            state.best_step = state.step
            self._optimizer.store_best_weights()

    def _validate(self, is_final: bool) -> ValidationResult:
        schedule = self._context.schedule
        images = self._validator.images if is_final else self._validator.sample
        on_progress = self._create_progress_callback(PhaseCode.VALIDATE, "validating", len(images))
        self._divergence.check_weights(self._optimizer.has_finite_weights())
        result = self._validator.validate(images, schedule.compute_validation_deadline(is_final), on_progress)
        if images:
            event = ValidationEvent(
                epoch=schedule.epoch,
                images=len(result.images),
                sample=self._is_partial(result),
                per_class={name: ap and round(ap, 4) for name, ap in result.per_class.items()},
                previews=self._validator.build_previews(result),
                **result.metrics,  # type: ignore[arg-type]
            )
            self._context.emit(event)
        return result

    def _validate_in_bfloat16(self, float32_result: ValidationResult, step: int) -> ValidationResult | None:
        schedule = self._context.schedule
        if not schedule.checks_bfloat16 or self._is_partial(float32_result):
            return None
        self._checkpoints.save_model(step=step)
        image_count = len(float32_result.images)
        on_progress = self._create_progress_callback(PhaseCode.VALIDATE_BFLOAT16, "validating in bfloat16", image_count)
        model_path = self._context.output_directory / MODEL_FILE
        dataset = self._validator.dataset
        return score_in_bfloat16(model_path, dataset, float32_result, schedule.bfloat16_deadline, on_progress)

    def _is_partial(self, result: ValidationResult) -> bool:
        return len(result.images) < len(self._validator.images)

    def _create_progress_callback(self, code: PhaseCode, name: str, total: int) -> Callable[[int], None]:
        throttle = Throttle(PROGRESS_SECONDS)
        # Using up the first interval keeps a short validation out of the log.
        throttle.should_report()

        def report_progress(done: int) -> None:
            if self._context.should_stop():
                raise StopRequested
            if throttle.should_report():
                self._context.emit(PhaseEvent(code=code, name=name, done=done, total=total))

        return report_progress
