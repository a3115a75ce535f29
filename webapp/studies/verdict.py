"""The verdict on two runs: which evaluations it is based on, and their comparison."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from django.contrib.auth.models import User
from django.db import transaction

from detector.errors import InputError
from detector.evaluation.comparison import compare_detections
from detector.evaluation.comparison_text import describe_verdict
from detector.evaluation.report_warnings import list_warnings
from detector.storage import write_atomically
from webapp.core.errors import Conflict
from webapp.datasets.models import Dataset
from webapp.evaluations import services
from webapp.evaluations.browsing import require_comparable
from webapp.evaluations.models import Evaluation
from webapp.evaluations.predictions import list_covered_splits
from webapp.jobs.models import Status
from webapp.runs.models import Run
from webapp.studies.teaching import time_models

MAX_NAME_LENGTH = 40


class Scope(NamedTuple):
    """The images and labels on which two runs are compared."""

    dataset: Dataset
    version: int
    split: str
    splits: list[str]  # those on which both runs can be scored


def list_datasets(runs: Sequence[Run]) -> list[Dataset]:
    return list(dict.fromkeys(run.dataset for run in runs if run.dataset))


def resolve_scope(runs: Sequence[Run], dataset: Dataset | None, version: int | None, split: str | None) -> Scope:
    """Fill in the defaults: the runs' dataset, the latest version that either used, and val if both cover it."""
    if not dataset:
        if len(datasets := list_datasets(runs)) != 1:
            raise InputError("These runs do not share a dataset. Choose the one to score both on.")
        dataset = datasets[0]
    dataset.require_ready()
    own_versions = [run.dataset_version for run in runs if run.dataset == dataset]
    version = version or max(own_versions, default=services.get_newest_version(dataset))
    content = dataset.load(dataset.get_version(version).number)
    first_splits, second_splits = (list_covered_splits(run, dataset, content) for run in runs)
    splits = [name for name in first_splits if name in second_splits]
    if not splits:
        raise Conflict(f"No split of {dataset.name} has predictions from both runs.")
    for run in runs:
        services.validate_split(run, dataset, split or splits[0], version)
    return Scope(dataset, version, split or splits[0], splits)


@transaction.atomic
def start_evaluations(user: User, runs: Sequence[Run], scope: Scope) -> list[Evaluation]:
    """Return each run's evaluation on `scope`, which is queued unless it exists."""
    return [services.evaluate(user, run, scope.dataset, scope.split, scope.version) for run in runs]


def require_no_failure(runs: Sequence[Run], scope: Scope) -> None:
    """Raise Conflict if an evaluation failed or was stopped, which a polling client would otherwise queue forever."""
    evaluations = Evaluation.objects.filter(
        run__in=runs, dataset=scope.dataset, dataset_version=scope.version, split=scope.split
    )
    if evaluation := evaluations.filter(status__in=(Status.FAILED, Status.STOPPED)).first():
        raise Conflict(
            f"The evaluation of run {evaluation.run_id} is {evaluation.status}. "
            f"POST /api/runs/{evaluation.run_id}/evaluations queues it again. {evaluation.error}".strip()
        )


def format_run_name(run: Run) -> str:
    name = run.name if len(run.name) <= MAX_NAME_LENGTH else f"{run.name[: MAX_NAME_LENGTH - 1]}…"
    return f"#{run.pk} {name}"


def build_verdict(first: Evaluation, second: Evaluation) -> dict[str, Any]:
    """Return what `immlab compare --json` prints for two finished evaluations, with the runs' names."""
    require_comparable(first, second)
    warnings = [
        f"#{side.run_id}: {warning}" for side in (first, second) for warning in list_warnings(side.load_report())
    ]
    comparison = _compare_evaluations(first, second, first.key, second.key)
    sentence = describe_verdict(comparison, format_run_name(first.run), format_run_name(second.run))
    return comparison | {"split": first.split, "warnings": warnings, "sentence": sentence}


@lru_cache(maxsize=32)
def _compare_evaluations(first: Evaluation, second: Evaluation, *keys: str) -> dict[str, Any]:
    """`keys` makes the cache key unique, since rows compare by id and a restored database can reuse one."""
    evalsets = first.load_evalset(), second.load_evalset()
    return compare_detections(*evalsets, first.load_dataset_version().group_ids, (first.threshold, second.threshold))


def read_latencies(first: Evaluation, second: Evaluation) -> dict[str, Any] | None:
    """Return the stored milliseconds by run key, and `hardware`, or None if the pair has not been timed."""
    for evaluation, other in ((first, second), (second, first)):
        if (path := evaluation.directory / f"latency-{other.key}.json").exists():
            return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    return None


def measure_latencies(first: Evaluation, second: Evaluation) -> None:
    """Time the runs that have a model, and store the result with the evaluation whose key sorts first."""
    model_keys = {side.run.key: side.run.key for side in (first, second) if side.run.has_model}
    latencies = time_models(model_keys, first.load_dataset_version())
    evaluation, other = sorted((first, second), key=lambda side: side.key)
    write_atomically(evaluation.directory / f"latency-{other.key}.json", msgspec.json.encode(latencies))
