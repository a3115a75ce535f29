"""The metrics of a set of runs, individually and averaged over seeds."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from django.db.models import F

from detector.specialization_metrics import compute_max_spread
from webapp.evaluations.models import Evaluation
from webapp.jobs.models import Status
from webapp.runs.curves import Curves, load_curves_by_run
from webapp.runs.models import Run
from webapp.studies.grid import VARIANT, Values, format_point


class Metric(NamedTuple):
    title: str
    help: str
    digits: int = 3
    better: int = 1  # 1 if higher is better, -1 if lower, 0 if neither


METRICS = {
    "max_iou": Metric("Max IoU", "The overlap of each validation box with its best proposal, on average."),
    "loc_loss": Metric("Loc loss", "Smooth L1 error of the matched validation boxes. Lower is better.", better=-1),
    "ap50": Metric("AP50", "Average precision on validation images, accepting an IoU of 0.5."),
    "ap": Metric("AP", "Average precision on validation images, over IoU 0.5 to 0.95."),
    "scale_spread": Metric(
        "Scale spread", "Largest over smallest scale of one level's predictors. 1 means alike.", 2, 0
    ),
    "aspect_spread": Metric("Aspect spread", "Largest over smallest aspect ratio of one level's predictors.", 2, 0),
    "least_match_ratio": Metric("Minimum match ratio", "The share of boxes won by the least used predictor.", better=0),
    "seconds": Metric("Seconds", "How long training took.", 0, 0),
}
VALIDATION_METRICS = ("max_iou", "loc_loss", "ap50", "ap")
EVALUATION_METRICS = ("ap50", "ap")
PREDICTOR_METRICS = ("scale", "aspect_ratio", "match_ratio")


@dataclass
class ScoredRun:
    run: Run
    curves: Curves
    evaluation: Evaluation | None = None  # of the full split; its AP replaces the run's own

    def get_axis_value(self, key: str) -> Any:
        """Return the run's value on an axis of its study, as it was requested."""
        return self.run.member.variant if key == VARIANT else self.run.recipe.get(key)

    def get_resolved_value(self, key: str) -> Any:
        return self.run.resolved_recipe.get(key)

    def is_sample(self, key: str) -> bool:
        """Return whether the metric `key` was measured on a sample of the validation images."""
        is_evaluated = self.evaluation is not None and key in EVALUATION_METRICS
        return key in VALIDATION_METRICS and _is_validated_on_sample(self.run) and not is_evaluated

    @property
    def final(self) -> bool:
        return self.run.status == Status.FINISHED

    @cached_property
    def metrics(self) -> dict[str, float | None]:
        """Each of `METRICS`, from the run's summary, or until it has one from the latest points of its curves."""
        if summary := self.run.summary:
            values = {key: summary.get(key) for key in (*VALIDATION_METRICS, "seconds")} | (summary.get("sample") or {})
            rows = summary.get("predictors", [])
            predictors = {key: np.array([row[key] for row in rows], float) for key in PREDICTOR_METRICS}
        else:
            validation = self.curves.validation
            training = self.curves.training
            recorded = [key for key in VALIDATION_METRICS if key in validation.series and len(validation)]
            values = {key: validation.compute_means(key)[0, -1] for key in recorded}
            predictors = {key: training.compute_recent_mean(key) for key in PREDICTOR_METRICS if key in training.series}
        if self.evaluation:
            values |= {key: getattr(self.evaluation, key) for key in EVALUATION_METRICS}
        if len(predictors.get("scale", ())) and len(predictors) == len(PREDICTOR_METRICS):
            per_level = self.run.recipe["predictors"]
            values["scale_spread"] = compute_max_spread(predictors["scale"], per_level)
            values["aspect_spread"] = compute_max_spread(predictors["aspect_ratio"], per_level)
            values["least_match_ratio"] = predictors["match_ratio"].min()
        return {key: _to_finite(values.get(key)) for key in METRICS}

    @property
    def cells(self) -> list[MetricSummary]:
        return [summarize_metric([self], key) for key in METRICS]


class MetricSummary(NamedTuple):
    """One metric over one or more runs."""

    mean: float | None
    deviation: float | None  # the sample standard deviation, given two or more runs
    runs: int
    final: bool  # whether the runs have finished
    text: str
    sample: bool = False  # whether any run was scored on a sample of the split

    @property
    def is_conclusive(self) -> bool:
        return self.mean is not None and self.final and not self.sample

    @property
    def marked_text(self) -> str:
        """`text` with its caveats as characters, for a chart, where they cannot be styled."""
        if not self.text:
            return ""
        return f"{self.text}{'' if self.final else '*'}{' (sample)' if self.sample else ''}"


@dataclass
class Setting:
    """The runs of a study that differ only in their seed."""

    values: Values
    scored_runs: list[ScoredRun]

    @property
    def name(self) -> str:
        return format_point(self.values) or "All seeds"

    @property
    def cells(self) -> list[MetricSummary]:
        return [summarize_metric(self.scored_runs, key) for key in METRICS]


def score_runs(runs: Iterable[Run], version: int | None = None) -> list[ScoredRun]:
    """With `version`, each run's AP is that of its evaluation on the val split of that version of its dataset."""
    runs = list(runs)
    curves_by_run = load_curves_by_run(runs)
    evaluations = Evaluation.objects.filter(split="val", dataset=F("run__dataset"))
    if version:
        evaluations = evaluations.filter(run__in=runs, dataset_version=version)
    else:
        sampled_runs = [run for run in runs if _is_validated_on_sample(run) and run.status == Status.FINISHED]
        evaluations = evaluations.filter(
            run__in=sampled_runs, dataset_version=F("run__dataset_version"), step=F("run__step"), ap__isnull=False
        )
    evaluations_by_run = {evaluation.run_id: evaluation for evaluation in evaluations}
    # An empty evaluation gives no AP, where the run's own AP would be on other labels.
    default = Evaluation() if version else None
    return [ScoredRun(run, curves_by_run[run.pk], evaluations_by_run.get(run.pk, default)) for run in runs]


def group_by_setting(axes: Sequence[Sequence[Any]], scored_runs: Iterable[ScoredRun]) -> list[Setting]:
    """Return the settings in the order of the axes' values, whatever the order of the runs."""
    values_by_key = {key: values for key, values in axes if key != "seed"}
    settings: dict[tuple[int, ...], Setting] = {}
    for scored in scored_runs:
        point = {key: scored.get_axis_value(key) for key in values_by_key}
        grid_index = tuple(values_by_key[key].index(value) for key, value in point.items())
        settings.setdefault(grid_index, Setting(point, [])).scored_runs.append(scored)
    return [settings[grid_index] for grid_index in sorted(settings)]


def summarize_metric(scored_runs: Sequence[ScoredRun], key: str) -> MetricSummary:
    # A partly trained run would lower the mean, so it counts only while no other has finished.
    included = [scored for scored in scored_runs if scored.final] or scored_runs
    values = [value for scored in included if (value := scored.metrics[key]) is not None]
    if not values:
        return MetricSummary(None, None, 0, False, "")
    mean = statistics.fmean(values)
    deviation = statistics.stdev(values) if len(values) > 1 else None
    text = " ± ".join(f"{number:.{METRICS[key].digits}f}" for number in (mean, deviation) if number is not None)
    is_sample = any(scored.is_sample(key) for scored in included)
    return MetricSummary(mean, deviation, len(values), included[0].final, text, is_sample)


def _is_validated_on_sample(run: Run) -> bool:
    return run.ap50_sampled or bool((run.summary or {}).get("sample"))


def _to_finite(value: Any) -> float | None:
    return float(value) if value is not None and np.isfinite(value) else None
