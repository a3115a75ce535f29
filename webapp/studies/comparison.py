"""The comparison of arbitrary runs."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from django.contrib.auth.models import User
from django.db import transaction

from detector.errors import InputError
from detector.recipe import Recipe
from webapp.core.errors import Conflict
from webapp.datasets import versions
from webapp.datasets.models import Dataset
from webapp.evaluations.predictions import list_covered_splits
from webapp.evaluations.services import evaluate
from webapp.runs.models import Run
from webapp.studies.figures import MAX_LINES
from webapp.studies.grid import format_value
from webapp.studies.results import METRICS, MetricSummary, ScoredRun


class TableRow(NamedTuple):
    color: int
    scored: ScoredRun
    cells: list[tuple[MetricSummary, bool]]  # for each metric, with whether it is the best of its column
    others: str  # the comma-separated ids of the other runs


def find_runs(id_lists: Iterable[str]) -> tuple[list[Run], list[int]]:
    """Return the runs that strings such as "1,2" name, in their order, and the ids that no run has."""
    words = " ".join(id_lists).replace(",", " ").split()
    if not all(re.fullmatch(r"[0-9]{1,18}", word) for word in words):
        raise InputError("Name the runs by their ids, such as runs=1,2.")
    run_ids = list(dict.fromkeys(map(int, words)))
    if len(run_ids) > MAX_LINES:
        raise InputError(f"At most {MAX_LINES} runs can be compared at once, and these are {len(run_ids)}.")
    runs_by_id = Run.objects.select_related("dataset").in_bulk(run_ids)
    return [runs_by_id[pk] for pk in run_ids if pk in runs_by_id], [pk for pk in run_ids if pk not in runs_by_id]


def list_differing_settings(runs: Sequence[Run]) -> list[str]:
    """Return the recipe keys whose resolved values differ among `runs`."""
    runs = [run for run in runs if not run.is_predictions]
    return [key for key in Recipe.model_fields if len({format_value(run.resolved_recipe.get(key)) for run in runs}) > 1]


def get_shared_dataset(runs: Sequence[Run]) -> Dataset | None:
    return runs[0].dataset if len({run.dataset_id for run in runs}) == 1 else None


def has_different_datasets(runs: Sequence[Run]) -> bool:
    """Return False only if `runs` are known to have been trained and validated on one dataset.

    A name proves nothing, so runs whose dataset is not in the app are compared by their models' dataset fingerprints.
    """
    if len(runs) < 2 or get_shared_dataset(runs):
        return False
    fingerprints = {_get_dataset_fingerprint(run) for run in runs}
    return len(fingerprints) > 1 or "" in fingerprints


def describe_dataset(run: Run) -> str:
    if run.dataset:
        return run.dataset.name
    title = f"{run.dataset_name} (deleted)" if run.dataset_name else "Not in the app"
    fingerprint = _get_dataset_fingerprint(run)
    return f"{title}, fingerprint {fingerprint[:8]}" if fingerprint else title


def _get_dataset_fingerprint(run: Run) -> str:
    return run.model_card.dataset if run.model_card else ""


def has_different_val_labels(runs: Sequence[Run]) -> bool:
    """Return whether runs on one dataset were validated on different images or boxes."""
    dataset = get_shared_dataset(runs)
    version_numbers = {run.dataset_version for run in runs}
    if dataset is None or len(version_numbers) < 2:
        return False
    return len({dataset.get_version(number).val_digest for number in version_numbers}) > 1


@transaction.atomic
def evaluate_on_current_labels(user: User, runs: Sequence[Run]) -> int:
    """Queue each run's evaluation on the dataset's current val labels, and return the number of that version."""
    if not (dataset := get_shared_dataset(runs)):
        raise Conflict("Only runs of one dataset can be scored on its newest labels.")
    version_number = versions.ensure_current_version(user, dataset).number
    for run in runs:
        if run.has_model or (run.is_predictions and "val" in list_covered_splits(run, dataset, dataset.load())):
            evaluate(user, run, dataset, "val", version_number)
    return version_number


def build_table_rows(scored_runs: Sequence[ScoredRun], sort: str, comparable_metrics: Iterable[str]) -> list[TableRow]:
    """Return a row for each run. `sort` is a metric's key for best first, with a leading minus for best last."""
    cells_by_run = [dict(zip(METRICS, scored.cells, strict=True)) for scored in scored_runs]
    best_values = {key: _find_best_value(key, [cells[key] for cells in cells_by_run]) for key in comparable_metrics}
    run_ids = [str(scored.run.pk) for scored in scored_runs]
    rows = [
        TableRow(
            index,
            scored,
            [(cell, cell.is_conclusive and cell.mean == best_values.get(key)) for key, cell in cells.items()],
            ",".join(run_ids[:index] + run_ids[index + 1 :]),
        )
        for index, (scored, cells) in enumerate(zip(scored_runs, cells_by_run, strict=True))
    ]
    if (key := sort.removeprefix("-")) in METRICS:
        sign = (METRICS[key].better or 1) * (1 if sort.startswith("-") else -1)
        rows.sort(key=lambda row: ((value := row.scored.metrics[key]) is None, sign * (value or 0)))
    return rows


def _find_best_value(key: str, cells: Sequence[MetricSummary]) -> float | None:
    """Return None if the metric has no better direction, or if its conclusive values are all equal."""
    values = {cell.mean for cell in cells if cell.mean is not None and cell.is_conclusive}
    if not METRICS[key].better or len(values) < 2:
        return None
    return max(values) if METRICS[key].better > 0 else min(values)
