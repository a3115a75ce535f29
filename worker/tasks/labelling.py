"""Runs a model over a dataset's labelled images, and analyses its detections for the review queue."""

import shutil
from collections.abc import Iterator
from functools import partial

import numpy as np
from django.http import Http404

from detector.errors import InputError
from detector.evaluation.evalset import EvalSet
from detector.evaluation.evaluator import run_model
from webapp.detection.services import find_model
from webapp.evaluations.predictions import load_predictions
from webapp.jobs.attempts import Attempt
from webapp.labelling.analysis import analyse_detections, save_detections
from webapp.labelling.models import Review
from worker.registry import register_job_task

IMAGES_PER_PASS = 4096  # bounds the detections in memory; each pass loads the model again


@register_job_task(Review)
def review_labels(attempt: Attempt[Review]) -> None:
    """A finished review is queued again after a change to many labels. Its detections are then reused."""
    review = attempt.job
    if not review.list_detection_files():
        shutil.rmtree(review.directory, ignore_errors=True)  # a killed attempt leaves partial shards
        save_detections(review, _detect_labelled_images(attempt))
    analyse_detections(review, lambda description, completed, total: attempt.report_progress(None, description))


def _detect_labelled_images(attempt: Attempt[Review]) -> Iterator[EvalSet]:
    review = attempt.job
    attempt.report_progress(None, "Loading the model")
    review.dataset.require_unchanged()
    content = review.dataset.load()
    image_indices = np.flatnonzero(content.labelled)
    image_count = len(image_indices)

    def report_progress(offset: int, description: str, completed: int, total: int | None) -> None:
        attempt.report_progress((offset + completed) / image_count, f"{offset + completed:,} of {image_count:,} images")

    try:
        model = find_model(review.model)
    except Http404:
        raise InputError(f"{review.model_name} has been deleted. Choose another model.") from None
    if model.run and model.run.is_predictions:
        yield load_predictions(model.run, content, image_indices)
        return
    for start in range(0, image_count, IMAGES_PER_PASS):
        pass_indices = image_indices[start : start + IMAGES_PER_PASS]
        yield run_model(model.file, content, pass_indices, partial(report_progress, start))
