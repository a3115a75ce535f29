"""A model's boxes, offered in the editor. They are never stored: only what a user accepts becomes a label."""

from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.http import Http404

from detector.class_names import match_class_names
from detector.model_card import read_card
from webapp.datasets import editing
from webapp.datasets.models import Dataset
from webapp.detection.rpc_requests import DatasetImage, DetectRequest
from webapp.detection.services import Model, list_builtin_models
from webapp.jobs.models import ACTIVE_STATUSES, Status
from webapp.jobs.rpc import call_worker
from webapp.runs.models import Run
from webapp.runs.services import launch

MIN_SCORE = 0.05
MAX_LISTED_RUNS = 25  # in each group of choices
RUN_TAG = "labelling"
RECIPE_NAME = "accurate"
IMAGES_PER_MINUTE = 100
MAX_MINUTES = 10


def list_model_choices(dataset: Dataset) -> dict[str, list[tuple[str, str]]]:
    """Return (model reference, name) pairs by group heading, newest first."""
    ended_runs = Run.objects.filter(status__in=(Status.FINISHED, Status.STOPPED)).order_by("-pk")

    def list_choices(runs: QuerySet[Run]) -> list[tuple[str, str]]:
        return [(str(run.pk), run.name) for run in runs[:MAX_LISTED_RUNS] if run.has_model]

    groups = {
        "Trained on this dataset": list_choices(ended_runs.filter(dataset=dataset)),
        "Ready to use": [(str(model.ref), model.name) for model in list_builtin_models()],
        "Other runs": list_choices(ended_runs.exclude(dataset=dataset)),
    }
    return {heading: choices for heading, choices in groups.items() if choices}


def list_review_choices(dataset: Dataset) -> dict[str, list[tuple[str, str]]]:
    """Return `list_model_choices`, and the dataset's uploaded predictions, which cannot suggest boxes in the editor."""
    runs = dataset.runs.filter(predictions__isnull=False).order_by("-pk")[:MAX_LISTED_RUNS]
    choices = [(str(run.pk), run.name) for run in runs]
    return list_model_choices(dataset) | ({"Uploaded predictions": choices} if choices else {})


def suggest_boxes(dataset: Dataset, image_index: int, model: Model) -> dict[str, Any]:
    """Return the boxes down to a low score, with the dataset's class names, and the model's own threshold."""
    base = dataset.load_base()
    if image_index >= len(base):
        raise Http404
    card = read_card(model.file)
    image = DatasetImage(str(base.path(image_index)), dataset.get_file_name(image_index))
    min_score = min(MIN_SCORE, *card.list_min_scores())
    result = call_worker(DetectRequest(model.to_reference(), image, min_score=min_score))

    # The model may know a class by its current name or by its original one. The current name takes precedence.
    class_names = dataset.get_class_names()
    current_names = class_names | {name: name for name in class_names.values()}
    known_names = list(current_names)
    matches = zip(card.classes, match_class_names(card.classes, known_names), strict=True)
    labels = {name: current_names[known_names[index]] for name, index in matches if index >= 0}
    boxes = [box | {"label": labels.get(box["label"], box["label"])} for box in result["detections"]]
    class_min_scores = {labels.get(name, name): score for name, score in card.class_min_scores.items()}
    return {"boxes": boxes, "min_score": card.min_score, "class_min_scores": class_min_scores}


def get_active_run(dataset: Dataset) -> Run | None:
    """Return the queued or running run that was launched from the editor, if there is one."""
    return next((run for run in dataset.runs.filter(status__in=ACTIVE_STATUSES) if RUN_TAG in run.tags), None)


def launch_labelling_run(user: User, dataset: Dataset) -> Run:
    """Launch a short run on the images labelled so far, or return the one that is active."""
    dataset.require_ready()
    with transaction.atomic():
        editing.lock_dataset(dataset)  # so that simultaneous requests launch one run
        minutes = min(1 + dataset.labelled_count // IMAGES_PER_MINUTE, MAX_MINUTES)
        name = f"{dataset.name[:120]} · {dataset.labelled_count:,} labelled"
        overrides = {"minutes": minutes}
        return get_active_run(dataset) or launch(user, dataset, RECIPE_NAME, overrides, name=name, tags=[RUN_TAG])
