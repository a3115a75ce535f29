"""Indexes a dataset's training images for Find similar, and searches the index."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from detector.data.dataset import Dataset
from detector.data.loading import load_dataset
from detector.model_card import read_card
from webapp.evaluations.models import SimilarityJob
from webapp.evaluations.similarity import FindSimilarRequest
from webapp.jobs.attempts import Attempt
from worker.registry import register_job_task, register_rpc_handler

if TYPE_CHECKING:
    from detector.inspection.similarity import Embedder, SimilarityIndex


@register_job_task(SimilarityJob)
def index_training_images(attempt: Attempt[SimilarityJob]) -> None:
    from detector.inspection import similarity

    job = attempt.job
    attempt.report_progress(None, "Loading the transformer")
    dataset = load_dataset(job.dataset.get_verified_index_path(job.dataset_version))
    card = read_card(job.run.directory) if job.run and job.run.has_model else None

    def report_progress(description: str, done_count: int, total: int | None) -> None:
        attempt.report_progress(
            done_count / total if total else None, f"{description}: {done_count:,} of {total or 0:,}"
        )

    index = similarity.build_index(dataset, similarity.choose_encoder_settings(card), report_progress)
    job.directory.mkdir(parents=True, exist_ok=True)
    with attempt.open_transaction():
        similarity.save_index(index, job.index_path)


@register_rpc_handler(FindSimilarRequest)
def find_similar(request: FindSimilarRequest) -> dict[str, Any]:
    index, embedder, dataset = _open_index(request.index_path, request.dataset_path)
    boxes = np.array(request.box or [], np.float32).reshape(-1, 4)
    vector = embedder.embed_boxes(dataset, request.image, boxes)[-1]
    table = index.boxes if request.box else index.images
    rows, similarities, percentile = table.find_neighbours(vector, request.limit, request.image)
    neighbours = [
        {
            "image": image,
            "box": dataset.boxes[box_row].astype(float).round(1).tolist() if box_row >= 0 else None,
            "label": dataset.classes[dataset.labels[box_row]] if box_row >= 0 else None,
            "similarity": round(value, 4),
        }
        for image, box_row, value in zip(
            table.images[rows].tolist(), table.box_rows[rows].tolist(), similarities.tolist(), strict=True
        )
    ]
    return {"indexed_images": len(index.images.images), "percentile": percentile, "neighbours": neighbours}


@lru_cache(maxsize=1)
def _open_index(index_path: str, dataset_path: str) -> tuple[SimilarityIndex, Embedder, Dataset]:
    from detector.inspection import similarity

    index = similarity.load_index(Path(index_path))
    return index, similarity.Embedder(index.settings), load_dataset(Path(dataset_path))
