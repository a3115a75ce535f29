"""Exports models for download, and measures each export's size, latency and AP."""

import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.data.dataset import SPLITS, Dataset
from detector.data.image_signatures import find_learned_images
from detector.data.images import Image
from detector.data.loading import load_dataset
from detector.detections import Detections
from detector.errors import InputError
from detector.evaluation import coco
from detector.evaluation.evalset import DetectionTable, EvalSet, Ints
from detector.evaluation.evaluator import match_classes
from detector.evaluation.splits import list_split_images
from detector.export.formats import ExportFormat, list_export_formats
from detector.inference.preprocess import open_source
from detector.model_card import ModelCard, read_card, read_train_signatures, serialize_shareable_model
from detector.run_directory import MODEL_FILE
from webapp.detection.digests import compute_digest
from webapp.exports.models import BASELINE_FORMAT, ExportMeasurement
from webapp.exports.rpc_requests import ExportRequest
from webapp.jobs import machine
from webapp.jobs.attempts import Attempt
from worker.registry import register_job_task, register_rpc_handler
from worker.tasks.detection import get_model_path

MAX_SCORED_IMAGES = 500
TIMED_IMAGE_COUNT = 9
BLANK_IMAGE_SHAPE = (480, 640, 3)


class LoadedFormat(NamedTuple):
    detect: Callable[[Image], Detections]
    byte_count: int


@register_rpc_handler(ExportRequest)
def export_model(request: ExportRequest) -> bytes:
    from detector.export.onnx_model import export_onnx
    from detector.export.openvino_model import build_openvino_archive
    from detector.export.raw_model import export_raw_onnx

    export = export_raw_onnx if request.export_format == ExportFormat.RAW_ONNX else export_onnx
    content = export(get_model_path(request.model.key), request.min_score)
    return build_openvino_archive(content, request.stem) if request.export_format == ExportFormat.OPENVINO else content


@register_job_task(ExportMeasurement)
def measure_exports(attempt: Attempt[ExportMeasurement]) -> None:
    job = attempt.job
    attempt.report_progress(None, "Loading the model")
    try:
        source_path = get_model_path(job.model_key)
    except InputError:
        # The original message has a server path, and every member can read this one.
        raise InputError("The run or release was deleted before its exports were measured. Measure again.") from None
    dataset, image_indices = _select_images(attempt, source_path)
    job.directory.mkdir(parents=True, exist_ok=True)
    try:
        # Measure a copy, because a new checkpoint or threshold may replace the file at any moment.
        content = serialize_shareable_model(source_path)
        model_path = job.directory / MODEL_FILE
        model_path.write_bytes(content)
        attempt.save(digest=compute_digest(content), hardware=machine.describe_hardware([]), results={})
        card = read_card(model_path)
        formats = [BASELINE_FORMAT, *list_export_formats(card)]
        for format_index, format_name in enumerate(formats):

            def read_images(indices: Ints, format_index: int = format_index) -> Iterator[Image]:
                for position, image in enumerate(_read_images(dataset, indices, card)):
                    attempt.report_progress((format_index + position / len(indices)) / len(formats), "Measuring")
                    yield image

            detect, byte_count = _load_format(model_path, format_name, None)
            latencies = [_measure_latency_ms(detect, image) for image in read_images(image_indices[:TIMED_IMAGE_COUNT])]
            result = {"byte_count": byte_count, "milliseconds": statistics.median(latencies), "ap": None, "ap50": None}
            if dataset is not None:
                # AP ranks low-scoring boxes too, so this file differs from the timed one in its threshold.
                detect, _ = _load_format(model_path, format_name, coco.MIN_SCORE)
                result |= _compute_ap(list(map(detect, read_images(image_indices))), dataset, image_indices, card)
            attempt.save(results=job.results | {format_name: result})
    finally:
        shutil.rmtree(job.directory, ignore_errors=True)


def _select_images(attempt: Attempt[ExportMeasurement], model_path: Path) -> tuple[Dataset | None, Ints]:
    """Return the dataset and evenly spaced images of its split, without held-out images that the model trained on."""
    job = attempt.job
    if not job.dataset:
        attempt.save(dataset_name="")
        return None, np.arange(TIMED_IMAGE_COUNT)
    dataset = load_dataset(job.dataset.get_verified_index_path(job.dataset_version))
    indices = list_split_images(dataset, job.split, job.dataset_name)
    if (train_signatures := read_train_signatures(model_path)) is not None:
        is_leaked = find_learned_images(dataset, train_signatures) & (dataset.splits != SPLITS.index("train"))
        indices = indices[~is_leaked[indices]]
    if not len(indices):
        raise InputError(f"All {job.split} images of {job.dataset_name} are in the model's training set.")
    image_count = min(len(indices), MAX_SCORED_IMAGES)
    attempt.save(image_count=image_count, is_sample=image_count < len(indices))
    return dataset, indices[np.linspace(0, len(indices) - 1, image_count).round().astype(int)]


def _read_images(dataset: Dataset | None, indices: Ints, card: ModelCard) -> Iterator[Image]:
    """Yield the decoded images, or without a dataset, a grey image for each index."""
    for index in indices:
        source = np.full(BLANK_IMAGE_SHAPE, 128, np.uint8) if dataset is None else dataset.path(index)
        with open_source(source, card) as image:
            pass
        yield image


def _load_format(model_path: Path, format_name: str, min_score: float | None) -> LoadedFormat:
    from detector import Detector
    from detector.export.runner import ExportRunner

    if format_name == BASELINE_FORMAT:
        detector = Detector.load(model_path, device="cpu", precision="float32")
        return LoadedFormat(lambda image: detector.detect(image, min_score).arrays, model_path.stat().st_size)
    runner = ExportRunner(model_path, ExportFormat(format_name), model_path.parent, min_score)
    return LoadedFormat(runner.detect, runner.byte_count)


def _measure_latency_ms(detect: Callable[[Image], Detections], image: Image) -> float:
    """Return the time from decoded pixels to boxes."""
    # Changed pixels keep the feature cache from serving the baseline.
    image = image._replace(pixels=np.bitwise_xor(image.pixels, 1))
    detect(image)  # the first call compiles for the image's shape
    start_time = time.perf_counter()
    detect(image)
    return 1000 * (time.perf_counter() - start_time)


def _compute_ap(
    detections: list[Detections], dataset: Dataset, indices: Ints, card: ModelCard
) -> dict[str, float | None]:
    table = DetectionTable.gather(detections)
    table = replace(table, labels=match_classes(card.classes, dataset.classes)[table.labels])
    averages = coco.accumulate(EvalSet.from_dataset(dataset, indices, table.take(table.labels >= 0))).compute_averages()
    return {"ap": averages["ap"], "ap50": averages["ap50"]}
