"""Runs a model over a dataset and stores its detections, so that pages can evaluate them at any threshold."""

import shutil

from detector.data.loading import load_dataset
from detector.evaluation.evaluator import evaluate_model
from detector.evaluation.splits import list_split_images
from detector.model_card import read_card
from detector.run_directory import find_model_file
from webapp.evaluations.models import Evaluation
from webapp.evaluations.predictions import evaluate_predictions
from webapp.evaluations.storage import write_results
from webapp.jobs.attempts import Attempt
from worker.registry import register_job_task


@register_job_task(Evaluation)
def evaluate(attempt: Attempt[Evaluation]) -> None:
    job = attempt.job
    attempt.report_progress(None, "Loading the model")
    source = job.require_dataset()
    dataset = load_dataset(source.get_verified_index_path(job.dataset_version))
    image_indices = list_split_images(dataset, job.split, source.name)
    if job.run.is_predictions:
        evalset, report = evaluate_predictions(job.run, dataset, image_indices)
        with attempt.open_transaction():
            attempt.save(**write_results(job, evalset, report))
        return
    job.directory.mkdir(parents=True, exist_ok=True)
    # Evaluate a copy, because a run that is still training may replace its checkpoint at any moment.
    model_copy = shutil.copyfile(find_model_file(job.run.directory), job.directory / "model.safetensors")

    def report_progress(phase: str, done_count: int, total: int | None) -> None:
        attempt.report_progress(done_count / (total or done_count), f"{done_count:,} of {total:,} images")

    try:
        step = read_card(model_copy).step
        evalset, report = evaluate_model(model_copy, dataset, image_indices, report_progress)
    finally:
        model_copy.unlink(missing_ok=True)
    with attempt.open_transaction():
        attempt.save(step=step, **write_results(job, evalset, report))
