"""Estimates a run's training time from an earlier run of the same workload on the same machine."""

from typing import NamedTuple

from detector.device import parse_device
from detector.plan import build_training_dataset, resolve_recipe
from detector.recipe import Recipe, ResolvedRecipe
from webapp.datasets.models import Dataset
from webapp.jobs.models import Queue, Status, Worker
from webapp.runs.models import Run

# Runs on one dataset and device that agree in these settings take about the same time for each step.
WORKLOAD_SETTINGS = {
    "architecture",
    "augmentation",
    "backbone",
    "batch_size",
    "detail_backbone",
    "edge_passes",
    "feature_cache",
    "head",
    "image_size",
    "neck",
    "patches",
    "precision",
    "predictors",
    "processes",
    "strides",
    "tile",
    "trainable_blocks",
    "width",
}
MAX_CANDIDATE_RUNS = 30
# A run's time includes fixed costs, such as loading the backbone, so it is scaled by at most this factor either way.
MAX_EXTRAPOLATION = 4


class Estimate(NamedTuple):
    recipe: ResolvedRecipe
    image_count: int  # in the train split, or the number of their tiles
    seconds: float | None  # None without a time budget or a reference run
    epochs: float | None  # None without an epoch limit or a reference run
    reference_run: Run | None = None


def resolve_for_worker(recipe: Recipe, dataset: Dataset) -> ResolvedRecipe:
    """Resolve `recipe` as the worker that is likely to take the run will."""
    return resolve_recipe(recipe, dataset.load(), _uses_gpu(_find_likely_worker(), recipe.device))


def estimate_run(requested: Recipe, dataset: Dataset) -> Estimate:
    """Return the run's time and epochs. Whichever of the recipe's two limits is reached first determines the other."""
    recipe = resolve_for_worker(requested, dataset)
    image_count = len(build_training_dataset(dataset.load(), recipe.tile, recipe.image_size).indices("train"))
    budget_seconds = recipe.minutes and 60 * recipe.minutes
    steps_per_epoch = -(-image_count // recipe.batch_size)
    for run in _list_reference_runs(recipe, dataset):
        assert run.summary
        epoch_seconds = steps_per_epoch * run.summary["seconds"] / run.summary["steps"]
        seconds = min(filter(None, (budget_seconds, (recipe.epochs or 0) * epoch_seconds)), default=0)
        if 1 / MAX_EXTRAPOLATION <= seconds / run.summary["seconds"] <= MAX_EXTRAPOLATION:
            return Estimate(recipe, image_count, seconds, seconds / epoch_seconds, run)
    return Estimate(recipe, image_count, budget_seconds, recipe.epochs)


def _find_likely_worker() -> Worker | None:
    return Worker.filter_alive(Queue.TRAIN).order_by("-gpus", "pk").first()


def _uses_gpu(worker: Worker | None, device: str) -> bool:
    return bool(worker and worker.gpus and parse_device(device).kind != "cpu")


def _has_constant_step_time(recipe: Recipe, is_gpu: bool) -> bool:
    """Return False if the time depends on a teacher's pseudo-labelling, or on what the feature cache already holds."""
    uses_cache = recipe.feature_cache and not is_gpu and (recipe.detail_backbone or recipe.augmentation == "none")
    return not (recipe.teacher or uses_cache)


def _list_reference_runs(recipe: ResolvedRecipe, dataset: Dataset) -> list[Run]:
    """Return the uninterrupted runs of this workload that the likely worker's machine finished, latest first."""
    worker = _find_likely_worker()
    is_gpu = _uses_gpu(worker, recipe.device)
    if not worker or not _has_constant_step_time(recipe, is_gpu):
        return []
    runs = Run.objects.filter(
        dataset=dataset,
        status=Status.FINISHED,
        resumed_step=0,
        worker__endswith=f"@{worker.host}",
        summary__steps__gt=0,
    )
    workload = recipe.model_dump(include=WORKLOAD_SETTINGS)
    return [
        run
        for run in runs.order_by("-ended_at")[:MAX_CANDIDATE_RUNS]
        if run.model_card
        and run.model_card.recipe.model_dump(include=WORKLOAD_SETTINGS) == workload
        and not run.recipe.get("teacher")
        and run.events.filter(kind="start", data__device="cpu").exists() != is_gpu
    ]
