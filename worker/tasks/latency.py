"""Measures the latency of trained models."""

import statistics
import time
from pathlib import Path
from typing import TYPE_CHECKING

from webapp.detection.rpc_requests import MeasureLatencyRequest
from webapp.jobs import machine
from worker.registry import register_rpc_handler
from worker.tasks.detection import MODELS

if TYPE_CHECKING:
    from detector import Detector


@register_rpc_handler(MeasureLatencyRequest)
def measure_latency(request: MeasureLatencyRequest) -> dict[str, float | str]:
    """Return each model's median latency in milliseconds, and the `hardware`. The models alternate on each image."""
    detectors = {name: MODELS.get_detector(key, use_torch=False) for name, key in request.model_keys.items()}
    latencies = [
        {name: _measure_latency_ms(detector, Path(image)) for name, detector in detectors.items()}
        for image in request.image_paths
    ]
    medians = {name: statistics.median(row[name] for row in latencies) for name in detectors}
    return {**medians, "hardware": machine.describe_hardware(machine.list_visible_gpus().gpus[:1])}


def _measure_latency_ms(detector: Detector, image_path: Path) -> float:
    detector.detect(image_path)  # The first call compiles the model for the image's shape.
    start_time = time.perf_counter()
    detector.detect(image_path)
    return 1000 * (time.perf_counter() - start_time)
