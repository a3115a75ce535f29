"""The hook that reports where the time goes, and how much of the CPU, memory and GPUs a run uses."""

import os
import statistics
from contextlib import suppress
from typing import override

import numpy as np
import psutil
import torch

from detector.cpu import get_cpu_count
from detector.events import Activity, HardwareEvent, NoticeEvent
from detector.gpu_usage import find_nvml_uuid, measure_gpu_usage
from detector.progress import Throttle
from detector.training.device_config import DeviceConfig
from detector.training.hooks import Hook, RunContext

REPORT_SECONDS = 2
DATA_WAIT_WINDOW_SECONDS = 30  # of steps and of waiting for data
MAX_DATA_WAIT_FRACTION = 0.5
DATA_WAIT_MESSAGE = (
    "Training spends over half of its time waiting for data. Put the images on a local disk, scale very large ones "
    "down, give the run more CPU cores, or lower image_size."
)


class DataWaitDetector:
    """Examines consecutive windows of `DATA_WAIT_WINDOW_SECONDS`, so that one slow batch reports nothing."""

    def __init__(self) -> None:
        self._window: list[HardwareEvent] = []

    def check_event(self, event: HardwareEvent) -> bool:
        """Add `event`, and return whether it completes a window in which training mostly waited for data."""
        self._window.append(event)
        data_seconds = sum(entry.seconds[Activity.DATA] for entry in self._window)
        total_seconds = data_seconds + sum(entry.seconds[Activity.STEP] for entry in self._window)
        if total_seconds < DATA_WAIT_WINDOW_SECONDS:
            return False
        # A GPU runs queued steps while the host waits, so only the time that it is idle is lost.
        gpu_loads = [entry.gpu_load for entry in self._window if entry.gpu_load is not None]
        idle_fraction = 1 - statistics.fmean(gpu_loads or [0])
        self._window = []
        return min(data_seconds / total_seconds, idle_fraction) > MAX_DATA_WAIT_FRACTION


class HardwareHook(Hook):
    """The main process reports its own times, and the usage of all of the run's processes and GPUs.

    If `fills_feature_cache`, the loader runs the backbone in the first epoch, and waiting for it is expected.
    """

    def __init__(self, context: RunContext, device_config: DeviceConfig, fills_feature_cache: bool) -> None:
        self._context = context
        self._device_config = device_config
        self._first_checked_step = context.schedule.steps_per_epoch if fills_feature_cache else 0
        self._last_report_step = context.state.step
        self._throttle = Throttle(REPORT_SECONDS)
        self._data_wait_detector: DataWaitDetector | None = DataWaitDetector()
        self._cpu_count = get_cpu_count()
        self._cpu_seconds: dict[psutil.Process, float] = {}
        self._gpu_uuids: list[str] = []

    @override
    def before_train(self) -> None:
        context = self._context
        group = context.group
        pids = group.reduce_sum(np.eye(group.size)[group.rank] * os.getpid())
        if not context.log:
            return
        self._cpu_seconds = {psutil.Process(int(pid)): 0.0 for pid in pids}
        if self._device_config.is_gpu:
            first_index = torch.cuda.current_device()
            devices = (torch.cuda.get_device_properties(first_index + rank) for rank in range(group.size))
            self._gpu_uuids = list(filter(None, (find_nvml_uuid(str(device.uuid)) for device in devices)))
        # These three calls start the first interval.
        self._measure_processes()
        self._throttle.should_report()
        context.timer.collect_seconds()

    @override
    def flush(self) -> None:
        if self._throttle.should_report():
            self.report_usage()

    @override
    def on_stop(self) -> None:
        self.report_usage()

    def report_usage(self) -> None:
        """Emit an event for the interval since the last one."""
        context = self._context
        if not context.log:
            return
        seconds = context.timer.collect_seconds()
        total_seconds = sum(seconds.values())
        cpu_seconds, memory = self._measure_processes()
        gpus = list(map(measure_gpu_usage, self._gpu_uuids))
        gpu_loads = [gpu.load / 100 for gpu in gpus if gpu.load is not None]
        event = HardwareEvent(
            seconds={activity.value: round(value, 4) for activity, value in seconds.items()},
            cpu_load=round(min(1, cpu_seconds / total_seconds / self._cpu_count), 3),
            memory=memory,
            gpu_load=round(statistics.fmean(gpu_loads), 3) if gpu_loads else None,
            gpu_memory=sum(gpu.memory_used or 0 for gpu in gpus) or None,
        )
        context.emit(event)
        detector = self._data_wait_detector
        if detector and self._last_report_step >= self._first_checked_step and detector.check_event(event):
            context.emit(NoticeEvent(code="data_wait", message=DATA_WAIT_MESSAGE))
            self._data_wait_detector = None
        self._last_report_step = context.state.step

    def _measure_processes(self) -> tuple[float, int]:
        """Return the processes' CPU seconds since the last call, and their resident memory in bytes."""
        cpu_seconds = 0.0
        memory = 0
        for process, earlier_seconds in self._cpu_seconds.items():
            with suppress(psutil.Error):  # The other processes exit before the final validation.
                times = process.cpu_times()
                self._cpu_seconds[process] = times.user + times.system
                cpu_seconds += self._cpu_seconds[process] - earlier_seconds
                memory += process.memory_info().rss
        return cpu_seconds, memory
