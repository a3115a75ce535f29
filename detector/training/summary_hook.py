"""The hook that ends a finished run: it finalises the model and writes summary.json."""

from typing import override

import msgspec

from detector.events import Activity, EndEvent
from detector.run_directory import SUMMARY_FILE
from detector.storage import write_atomically
from detector.training.hardware_hook import HardwareHook
from detector.training.hooks import Hook, RunContext
from detector.training.metric_logger import MetricLogger
from detector.training.validation_hook import ValidationHook

SUMMARY_VERSION = 2


class SummaryHook(Hook):
    def __init__(
        self, context: RunContext, validation: ValidationHook, metric_logger: MetricLogger, hardware: HardwareHook
    ) -> None:
        self._context = context
        self._validation = validation
        self._metric_logger = metric_logger
        self._hardware = hardware

    @override
    def after_train(self) -> None:
        context = self._context
        if not context.log:
            return
        with context.timer.measure(Activity.VALIDATION):
            validation_fields = self._validation.finalize_model()
        self._hardware.report_usage()
        summary = {
            "version": SUMMARY_VERSION,
            **validation_fields,
            "steps": context.state.step,
            "seconds": round(context.schedule.elapsed_seconds, 2),
            "predictors": self._metric_logger.summarize_predictors(),
        }
        context.log.emit(EndEvent(summary=summary))
        write_atomically(context.output_directory / SUMMARY_FILE, msgspec.json.format(msgspec.json.encode(summary)))
