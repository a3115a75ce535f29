"""The time of a filter on the Objects view of Errors, from the request to the rendered page. The aim is 300 ms.

The evaluation is synthetic and stored in a scratch home. Requests go through Django's test client, without a socket.
The crops, which the browser loads afterwards, are not included.
"""

import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from benchmarks import common
from detector.data.dataset import SIGNATURE_BYTES, Dataset
from detector.data.index import save_index
from detector.evaluation.evalset import DetectionTable, EvalSet
from detector.evaluation.report import build_report
from detector.evaluation.store import save_evalset

BOXES_PER_IMAGE = 10
CLASS_COUNT = 20
FILTERS = (
    "",
    "error=missed",
    "label=class3&size=small",
    "brightness=low&crowding=high",
    "file=12",
    "score=0.05",
)


def generate_boxes(generator: np.random.Generator, count: int) -> np.ndarray:
    corners = generator.uniform(0, 800, (count, 2))
    return np.hstack([corners, corners + np.exp(generator.uniform(2.3, 5.3, (count, 2)))])


def generate_evaluation(image_count: int, noise_per_image: int) -> tuple[Dataset, EvalSet]:
    """Return a dataset, and a shifted detection for each box together with random low-scoring detections."""
    generator = np.random.default_rng(0)
    box_count = BOXES_PER_IMAGE * image_count
    box_images = np.sort(generator.integers(image_count, size=box_count))
    dataset = Dataset(
        root=Path(),
        classes=[f"class{label}" for label in range(CLASS_COUNT)],
        files=[f"{image}.jpg" for image in range(image_count)],
        sizes=np.full((image_count, 2), 1000, np.int32),
        splits=np.ones(image_count, np.uint8),
        offsets=np.searchsorted(box_images, np.arange(image_count + 1)),
        boxes=generate_boxes(generator, box_count).astype(np.float32),
        labels=generator.integers(CLASS_COUNT, size=box_count, dtype=np.int32),
        flags=np.zeros(box_count, np.uint8),
        image_signatures=generator.integers(256, size=(image_count, SIGNATURE_BYTES), dtype=np.uint8),
    )
    noise_count = noise_per_image * image_count
    shifted_boxes = dataset.boxes + np.tile(generator.normal(0, 3, (box_count, 2)), 2)
    detections = DetectionTable(
        images=np.concatenate([box_images, generator.integers(image_count, size=noise_count)]),
        boxes=np.vstack([shifted_boxes, generate_boxes(generator, noise_count)]),
        labels=np.concatenate([dataset.labels, generator.integers(CLASS_COUNT, size=noise_count)]),
        scores=np.concatenate([generator.beta(4, 2, box_count), generator.beta(0.5, 12, noise_count)]),
        predictors=np.zeros(box_count + noise_count, np.int64),
    )
    return dataset, EvalSet.from_dataset(dataset, np.arange(image_count), detections.sort_rows())


def store_evaluation(content: Dataset, evalset: EvalSet) -> Any:
    """Create the rows and files of a finished evaluation of a run without weights."""
    from webapp.datasets.models import Dataset as DatasetRow
    from webapp.evaluations.models import Evaluation
    from webapp.runs.models import Run

    dataset = DatasetRow.objects.create(name="synthetic", status="finished")
    dataset.versions.create(
        number=1, labelled_count=len(content), box_count=len(content.boxes), class_count=CLASS_COUNT
    )
    dataset.directory.mkdir(parents=True)
    save_index(content, dataset.index_path)
    run = Run.objects.create(
        name="synthetic", dataset=dataset, recipe={}, status="finished", predictions={"splits": ["all"]}
    )
    report = build_report(evalset)
    fields = {"split": "all", "step": 0, "status": "finished", "threshold": report["best"]["threshold"]}
    evaluation = Evaluation.objects.create(run=run, dataset=dataset, **fields)
    evaluation.directory.mkdir(parents=True)
    save_evalset(evalset, evaluation.evalset_path)
    evaluation.report_path.write_bytes(msgspec.json.encode(report))
    return evaluation


def main(sizes: str = "500,5000", noise_per_image: int = 90, rounds: int = 5) -> None:
    with common.create_scratch_directory() as directory:
        os.environ["IMMLAB_HOME"] = str(directory / "home")
        from webapp.core.bootstrap import setup_django

        setup_django()
        from django.core.management import call_command
        from django.test import Client

        from webapp.accounts.owner import ensure_owner

        call_command("migrate", verbosity=0)
        client = Client(headers={"Host": "localhost", "Authorization": f"Bearer {ensure_owner()[1]}"})

        def request_page(url: str) -> None:
            if b'id="slice"' not in (response := client.get(url)).content:
                raise RuntimeError(f"{url} gave status {response.status_code} without the Objects view")

        print_row = common.start_table("Images", "Boxes", "Filter", "Median, ms", "Mean CPU time, ms")
        for image_count in map(int, sizes.split(",")):
            evaluation = store_evaluation(*generate_evaluation(image_count, noise_per_image))
            url = evaluation.build_url("errors", view="objects")
            counts = f"{image_count:,}", f"{BOXES_PER_IMAGE * image_count:,}"
            for title, query in (("first request", None), *((query or "none", query) for query in FILTERS)):
                action = partial(request_page, f"{url}&{query or ''}")
                start_time = time.process_time()
                times = [common.measure_seconds(action) for _ in range(1 if query is None else rounds)]
                cpu_seconds = (time.process_time() - start_time) / len(times)
                print_row(*counts, title, f"{1000 * np.median(times):.0f}", f"{1000 * cpu_seconds:.0f}")
