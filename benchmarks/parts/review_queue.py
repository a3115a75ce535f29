"""The CPU time and peak memory of the review queue, for the worker's analysis and for requests after a label save.

Labels and detections are generated, so no model or image is needed. Each phase runs in a process of its own.
"""

import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import common
from detector.data.dataset import Dataset
from detector.data.index import save_index
from detector.evaluation.evalset import DetectionTable, EvalSet
from webapp.core.bootstrap import setup_django

CLASS_COUNT = 20
BOXES_PER_IMAGE = 7
DETECTIONS_PER_IMAGE = 300
DETECTIONS_PER_OBJECT = 15  # the others lie at random positions, with low scores
WRONG_CLASS_FRACTION = 0.02
IMAGE_SIDE = 640
IMAGES_PER_PASS = 1024
SAVE_COUNT = 9

Measurements = dict[str, tuple[float, float]]  # CPU seconds and peak MB so far, by step


def main(images: str = "4000,50000") -> None:
    print_row = common.start_table("Images", "Step", "CPU seconds", "Peak memory, MB")
    for image_count in map(int, images.split(",")):
        with common.create_scratch_directory() as directory:
            os.environ["IMMLAB_HOME"] = str(directory / "home")
            _run_in_process(_create_review, image_count)
            for phase in (_measure_worker, _measure_requests):
                for step, (cpu_seconds, megabytes) in _run_in_process(phase).items():
                    print_row(f"{image_count:,}", step, f"{cpu_seconds:.2f}", round(megabytes))


def _run_in_process[T](function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=setup_django) as executor:
        return executor.submit(function, *arguments).result()


def _measure(action: Callable[[], object]) -> tuple[float, float]:
    start = time.process_time()
    action()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, peak / (2**20 if sys.platform == "darwin" else 2**10)


def _generate_boxes(rng: np.random.Generator, *shape: int) -> np.ndarray:
    sizes = rng.uniform(0.05, 0.3, (*shape, 2)) * IMAGE_SIDE
    corners = rng.random((*shape, 2)) * (IMAGE_SIDE - sizes)
    return np.concatenate([corners, corners + sizes], axis=-1).astype(np.float32)


def _generate_dataset(rng: np.random.Generator, root: Path, image_count: int) -> Dataset:
    box_count = image_count * BOXES_PER_IMAGE
    return Dataset(
        root=root,
        classes=[f"class {label}" for label in range(CLASS_COUNT)],
        files=[f"{image}.jpg" for image in range(image_count)],
        sizes=np.full((image_count, 2), IMAGE_SIDE, np.int32),
        splits=(np.arange(image_count) % 10 == 0).astype(np.uint8),
        offsets=np.arange(image_count + 1) * BOXES_PER_IMAGE,
        boxes=_generate_boxes(rng, box_count),
        labels=rng.integers(0, CLASS_COUNT, box_count, np.int32),
        flags=np.zeros(box_count, np.uint8),
    )


def _generate_detections(rng: np.random.Generator, dataset: Dataset, image_indices: np.ndarray) -> EvalSet:
    shape = (len(image_indices), DETECTIONS_PER_IMAGE)
    boxes = _generate_boxes(rng, *shape)
    labels = rng.integers(0, CLASS_COUNT, shape)
    scores = rng.uniform(0.001, 0.03, shape)
    objects = dataset.subset(image_indices)
    object_boxes = np.tile(objects.boxes.reshape(-1, BOXES_PER_IMAGE, 4), (1, DETECTIONS_PER_OBJECT, 1))
    boxes[:, : object_boxes.shape[1]] = object_boxes + rng.normal(0, 3, object_boxes.shape)
    is_correct = rng.random((len(objects), BOXES_PER_IMAGE)) > WRONG_CLASS_FRACTION
    np.copyto(labels[:, :BOXES_PER_IMAGE], objects.labels.reshape(is_correct.shape), where=is_correct)
    scores[:, :BOXES_PER_IMAGE] = rng.uniform(0.2, 0.9, is_correct.shape)
    positions = np.repeat(np.arange(len(objects)), DETECTIONS_PER_IMAGE)
    columns = (boxes.reshape(-1, 4).astype(np.float64), labels.ravel(), scores.ravel(), np.zeros_like(positions))
    return EvalSet.from_dataset(dataset, image_indices, DetectionTable(positions, *columns).sort_rows())


def _create_review(image_count: int) -> None:
    from django.core.management import call_command

    from webapp.datasets import models
    from webapp.labelling.analysis import save_detections
    from webapp.labelling.models import Review

    call_command("migrate", verbosity=0)
    rng = np.random.default_rng(0)
    dataset = models.Dataset.objects.create(name="generated", status="finished", image_count=image_count)
    dataset.directory.mkdir(parents=True)
    content = _generate_dataset(rng, dataset.directory, image_count)
    save_index(content, dataset.index_path)
    passes = np.split(np.arange(image_count), range(IMAGES_PER_PASS, image_count, IMAGES_PER_PASS))
    review = Review.objects.create(dataset=dataset, status="finished")
    save_detections(review, (_generate_detections(rng, content, image_indices) for image_indices in passes))


def _measure_worker() -> Measurements:
    from webapp.labelling.analysis import analyse_detections
    from webapp.labelling.models import Review

    return {"The worker's analysis": _measure(lambda: analyse_detections(Review.objects.get()))}


def _measure_requests() -> Measurements:
    from django.test import Client

    from webapp.accounts.owner import ensure_owner

    client = Client(headers={"Host": "localhost"})
    client.force_login(ensure_owner()[0])

    def send_get(path: str) -> None:
        if (status := client.get(path).status_code) != 200:
            sys.exit(f"GET {path} returned {status}")

    def measure_after_saves(path: str, first_image: int) -> tuple[float, float]:
        samples = []
        for image in range(first_image, first_image + SAVE_COUNT):
            client.put(f"/api/datasets/1/images/{image}/labels", {"boxes": []}, "application/json")
            samples.append(_measure(lambda: send_get(path)))
        return statistics.median(cpu_seconds for cpu_seconds, _ in samples), samples[-1][1]

    send_get("/api/datasets")  # imports the views
    return {
        "The API's first request": _measure(lambda: send_get("/api/datasets/1/review?limit=24")),
        "The API after a save": measure_after_saves("/api/datasets/1/review?limit=24", 0),
        "The page after a save": measure_after_saves("/datasets/1/review", SAVE_COUNT),
    }
