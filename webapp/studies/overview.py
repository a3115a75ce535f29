"""The current state of a study, for its page, its downloads and the API."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from webapp.charts.figure import Figure
from webapp.jobs.models import Status
from webapp.runs.models import Run
from webapp.studies import control, figures, thesis
from webapp.studies.figures import Section
from webapp.studies.grid import VARIANT, Axis, format_point, format_value
from webapp.studies.models import Study
from webapp.studies.results import METRICS, ScoredRun, Setting, group_by_setting, score_runs, summarize_metric
from webapp.studies.services import get_runs

STATUS_PRECEDENCE = (Status.RUNNING, Status.QUEUED, Status.FAILED, Status.STOPPED)

Table = tuple[list[str], list[list[Any]]]  # a header and rows


def derive_status(run_counts: Mapping[str, int]) -> str:
    """Return a study's status, given the number of its runs that have each status."""
    return next((status.value for status in STATUS_PRECEDENCE if run_counts.get(status)), Status.FINISHED.value)


class Overview:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.runs: list[Run] = list(get_runs(study))
        self.counts = Counter(run.status for run in self.runs)
        self.status = derive_status(self.counts)
        self.axes: list[Axis] = [(key, values) for key, values in study.axes if key != "seed"]
        self.is_thesis = study.recipe_name == "thesis" and thesis.has_thesis_axes(self.axes)

    @cached_property
    def scored_runs(self) -> list[ScoredRun]:
        return score_runs(self.runs)

    @cached_property
    def settings(self) -> list[Setting]:
        return group_by_setting(self.study.axes, self.scored_runs)

    @property
    def is_active(self) -> bool:
        return self.status in (Status.RUNNING, Status.QUEUED)

    @property
    def progress(self) -> float:
        return statistics.fmean([1 if run.status == Status.FINISHED else run.progress or 0 for run in self.runs] or [1])

    @property
    def seconds_left(self) -> float | None:
        """An estimate from the durations of the finished runs and the number of runs that are training now."""
        durations = [run.summary["seconds"] for run in self.runs if run.summary]
        remaining = [run.seconds_left or 0 for run in self.runs if run.status == Status.RUNNING]
        if not (durations and remaining):
            return None
        # The lower median, because the first run also builds the feature cache.
        return (sum(remaining) + statistics.median_low(durations) * self.counts[Status.QUEUED]) / len(remaining)

    @property
    def waiting_reason(self) -> str:
        queued_run = next((run for run in self.runs if run.status == Status.QUEUED), None)
        return queued_run.waiting_reason() if queued_run else ""

    @property
    def failures(self) -> list[tuple[str, int]]:
        return Counter(run.error for run in self.runs if run.status == Status.FAILED).most_common(3)

    @property
    def description(self) -> str:
        """The grid, restricted to the values of the runs that have not been deleted."""
        labels_by_key = {}
        for key, values in self.study.axes:
            present = {format_value(scored.get_axis_value(key)) for scored in self.scored_runs}
            labels_by_key[key] = [label for label in map(format_value, values) if label in present]
        text = " \N{MULTIPLICATION SIGN} ".join(
            f"{key} {', '.join(labels)}" for key, labels in labels_by_key.items() if labels
        )
        grid_size = math.prod(map(len, labels_by_key.values()))
        return f"{text} ({len(self.runs)} of these {grid_size} runs)" if len(self.runs) < grid_size else text

    @property
    def answer(self) -> control.Conclusion | None:
        """The conclusion of a control study, and None for any other."""
        if not self.study.is_control:
            return None
        scores: dict[str, list[float]] = {name: [] for name in dict(self.axes)[VARIANT]}
        for scored in self.scored_runs:
            if scored.final and (ap := scored.metrics["ap"]) is not None:
                scores[scored.get_axis_value(VARIANT)].append(ap)
        is_sample = any(scored.final and scored.is_sample("ap") for scored in self.scored_runs)
        return control.draw_conclusion(scores, finished=not self.is_active, sample=is_sample)

    @property
    def fixed(self) -> str:
        return format_point(self.study.fixed)

    @property
    def default_metric(self) -> str:
        if self.is_thesis:
            return "max_iou"
        return "ap" if self.study.is_control else "ap50"

    def build_summary_figures(
        self, metrics: Sequence[str], row_key: str = "", column_key: str = ""
    ) -> dict[str, Figure]:
        """Build an error bar chart for each metric, and a heat map too if the grid has at least two axes."""
        axes = sorted(self.axes, key=lambda axis: (axis[0] != row_key, axis[0] != column_key))
        figures_by_id = {}
        for key in metrics:
            if len(axes) > 1:
                figures_by_id[f"heat-{key}"] = figures.build_heat_map(key, axes[0], axes[1], self.settings)
            figures_by_id[f"spread-{key}"] = figures.build_error_bar_chart(key, axes, self.settings)
        return figures_by_id

    def build_sections(self) -> list[Section]:
        if not self.runs:
            return []
        return thesis.build_sections(self.settings) if self.is_thesis else figures.build_study_sections(self.settings)

    def build_settings_table(self) -> Table:
        """Include only finished runs, because a CSV file cannot mark a number as provisional."""
        header = [
            *(key for key, _ in self.axes),
            "finished_runs",
            *(f"{key}_{statistic}" for key in METRICS for statistic in ("mean", "std")),
            "ap_of_sample",
        ]
        rows = [
            [
                *map(format_value, setting.values.values()),
                sum(scored.final for scored in setting.scored_runs),
                *(value if cell.final else None for cell in setting.cells for value in (cell.mean, cell.deviation)),
                format_value(summarize_metric(setting.scored_runs, "ap").sample),
            ]
            for setting in self.settings
        ]
        return header, rows


def build_runs_table(
    scored_runs: Sequence[ScoredRun], keys: Sequence[str], get_value: Callable[[ScoredRun, str], Any]
) -> Table:
    """Build a row for each run, with a column for each of `keys` that `get_value` fills."""
    rows = []
    for scored in scored_runs:
        run = scored.run
        values = [format_value(get_value(scored, key)) for key in keys]
        metrics = [*scored.metrics.values(), format_value(scored.is_sample("ap"))]
        rows.append([run.pk, run.name, run.status, run.dataset_name, run.step, *values, *metrics])
    return ["run", "name", "status", "dataset", "step", *keys, *METRICS, "ap_of_sample"], rows
