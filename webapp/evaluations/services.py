"""Starting evaluations and acting on their results. Both the pages and the API call these."""

from django.contrib.auth.models import User
from django.db import transaction

from detector.evaluation.counting import MIN_CLASS_OBJECTS
from detector.evaluation.evaluator import match_classes
from detector.evaluation.splits import list_scorable_splits, list_split_images
from detector.evaluation.threshold import set_default_threshold
from detector.model_card import ModelCard, read_card
from webapp.core.access import require_modify_permission
from webapp.core.errors import Conflict
from webapp.datasets import versions
from webapp.datasets.models import Dataset
from webapp.evaluations.counts import Criterion, choose_class_thresholds
from webapp.evaluations.models import Evaluation
from webapp.evaluations.predictions import validate_covered_split
from webapp.jobs.models import Status
from webapp.runs.models import Run


def get_default_version(run: Run, dataset: Dataset) -> int:
    """Return the version that the run trained on, or for another dataset its newest."""
    return run.dataset_version if dataset == run.dataset else get_newest_version(dataset)


def get_newest_version(dataset: Dataset) -> int:
    return dataset.versions.values_list("number", flat=True).first() or 1


def has_newer_labels(evaluation: Evaluation) -> bool:
    if not (dataset := evaluation.dataset) or not (newest := dataset.versions.first()):
        return False
    return newest.number > evaluation.dataset_version or bool(versions.describe_pending_changes(dataset, newest))


def validate_split(run: Run, dataset: Dataset, split: str | None, version: int) -> str:
    """Return the split to score. Raise an error if the run's model cannot be scored on it."""
    if not run.can_evaluate:
        raise Conflict(f"{run.name} has no model yet. It saves one when its training starts.")
    if dataset.status != Status.FINISHED:
        raise Conflict(f"{dataset.name} has not been imported{' yet' if dataset.is_active else ''}.")
    content = dataset.load(dataset.get_version(version).number)
    if run.is_predictions:
        split = validate_covered_split(run, dataset, content, split)
    else:
        split = split or list_scorable_splits(content)[0]
        match_classes(read_card(run.directory).classes, content.classes, run.name)
    list_split_images(content, split, dataset.name)
    return split


def read_checkpoint_step(run: Run) -> int:
    return 0 if run.is_predictions else read_card(run.directory).step


def is_outdated(evaluation: Evaluation) -> bool:
    return evaluation.status == Status.FINISHED and evaluation.step != read_checkpoint_step(evaluation.run)


def evaluate(
    user: User, run: Run, dataset: Dataset, split: str | None = None, version: int | None = None
) -> Evaluation:
    """Return the latest checkpoint's evaluation, and queue it unless it exists. Any user may, as it changes no run."""
    version = version or (
        run.dataset_version if dataset == run.dataset else versions.ensure_current_version(user, dataset).number
    )
    split = validate_split(run, dataset, split, version)
    key = {"run": run, "dataset": dataset, "dataset_version": version, "split": split}
    with transaction.atomic():
        for existing in Evaluation.objects.filter(**key):
            if is_outdated(existing):
                existing.delete()
        evaluation, _ = Evaluation.objects.get_or_create({"owner": user, "step": read_checkpoint_step(run)}, **key)
        if evaluation.status in (Status.QUEUED, Status.STOPPED, Status.FAILED):
            evaluation.enqueue()
    return evaluation


def require_finished(evaluation: Evaluation) -> Evaluation:
    if evaluation.status != Status.FINISHED:
        raise Conflict(f"This evaluation is {evaluation.status}, so it has no results. {evaluation.error}".strip())
    return evaluation


def adopt_threshold(
    user: User, evaluation: Evaluation, score: float | None = None, per_class: Criterion | None = None
) -> ModelCard:
    """Make `score`, or else the threshold with the best F1, the model's default for detection. Return the new card.

    With `per_class`, each class that has enough objects gets the threshold that is best by this criterion instead.
    """
    run = require_finished(evaluation).run
    require_modify_permission(user, run)
    if run.is_predictions:
        raise Conflict(f"{run.name} holds imported predictions, so it has no model to store a threshold in.")
    if run.is_active:
        raise Conflict("This run is still training. It chooses its threshold when it ends.")
    report = evaluation.load_report()
    class_thresholds = choose_class_thresholds(report, read_card(run.directory), per_class) if per_class else None
    if per_class and not class_thresholds:
        raise Conflict(f"No class has {MIN_CLASS_OBJECTS} objects and a correct detection in these images.")
    set_default_threshold(run.directory, report["best"]["threshold"] if score is None else score, class_thresholds)
    return read_card(run.directory)
