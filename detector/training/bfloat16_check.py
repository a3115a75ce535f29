"""Lets a finished model detect in bfloat16 by default, if that preserves its validation AP."""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import torch

from detector.data.dataset import Dataset
from detector.evaluation.coco import MIN_SCORE, score
from detector.inference.detector import Detector
from detector.specs import BudgetSpec, NetworkSpec
from detector.training.device_config import DeviceConfig
from detector.training.validation import ValidationResult

MAX_AP_CHANGE = 0.005
# The check takes seconds, which a run below either limit spends better on training.
MIN_SECONDS = 120
MIN_TRAINED_IMAGES = 10_000


def should_check_bfloat16(spec: NetworkSpec, budget: BudgetSpec, train_count: int, device_config: DeviceConfig) -> bool:
    """Decide without a clock, so that a busy machine gives the same model. A transformer keeps its precision."""
    is_long = budget.seconds >= MIN_SECONDS and budget.epochs * train_count >= MIN_TRAINED_IMAGES
    is_cpu_bfloat16 = not device_config.is_gpu and device_config.dtype == torch.bfloat16
    return is_long and is_cpu_bfloat16 and spec.gated and not spec.patches


def score_in_bfloat16(
    model_path: Path,
    dataset: Dataset,
    float32_result: ValidationResult,
    deadline: float,
    on_progress: Callable[[int], None],
) -> ValidationResult | None:
    """Score the images of `float32_result` with a Detector. Return None if unsupported, or not done by `deadline`."""
    if float32_result.metrics["ap"] is None or time.monotonic() > deadline:
        return None
    detector = Detector.load(model_path, device="cpu", precision="bfloat16", threads=torch.get_num_threads())
    if detector.backend.precision != "bfloat16":
        return None
    images = float32_result.images
    detections = []
    with closing(detector.detect_many(map(dataset.path, images), MIN_SCORE)) as results:
        for result in results:
            if time.monotonic() > deadline:
                return None
            detections.append(result.arrays)
            on_progress(len(detections))
    scores = score(dataset, images, detections)
    return ValidationResult(float32_result.metrics | {"ap": scores.ap, "ap50": scores.ap50}, images, detections)


def is_ap_preserved(float32_result: ValidationResult, bfloat16_result: ValidationResult) -> bool:
    return abs((bfloat16_result.metrics["ap"] or 0) - (float32_result.metrics["ap"] or 0)) <= MAX_AP_CHANGE
