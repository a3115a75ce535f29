"""The charts that compare runs, composed of the charts of single runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from webapp.charts.figure import Figure, build_category_axis, escape_plot_text
from webapp.runs import charts
from webapp.runs.curves import Curves
from webapp.studies.grid import Axis, format_point, format_value
from webapp.studies.results import METRICS, PREDICTOR_METRICS, VALIDATION_METRICS, ScoredRun, Setting, summarize_metric
from webapp.studies.x_axes import convert_x_axes

MAX_PANELS = 12
MAX_LINES = 50
PANEL_POINTS = 25  # as in the thesis
HEAT_MAP_COLORS = [[0, "rgba(99,102,241,0.06)"], [1, "rgba(99,102,241,0.7)"]]
# The columns of a chart's CSV, and the field of `MetricSummary` that each holds.
CSV_COLUMNS = {"mean": "mean", "standard deviation": "deviation", "runs": "runs"}


class Section(NamedTuple):
    title: str
    help: str
    figures: dict[str, Figure]
    predictors: range = range(0)  # those that get a highlight button


def build_metric_overlay(key: str, runs: Sequence[tuple[str, Curves]]) -> Figure:
    """An overlay shows only the first series of a run's chart, so a metric's own help text replaces the chart's."""
    return charts.build_overlay(key, runs) | ({"help": METRICS[key].help} if key in METRICS else {})


def build_predictor_panels(key: str, runs: Sequence[tuple[str, Curves]]) -> Figure:
    """Build a panel for each (name, curves), with a line for each predictor."""
    figures = [charts.build_figure(key, curves) for _, curves in runs]
    lines = [
        {"name": line["name"], "predictor": line["predictor"], "panel": panel}
        | _downsample_line(figure["steps"], line["y"])
        for panel, figure in enumerate(figures)
        for line in figure["lines"]
    ]
    panels: Figure = charts.build_overlay(key, []) | {"panels": [name for name, _ in runs], "lines": lines}
    later_values = [value for line in lines for value in line["y"][1:].tolist() if value > 0]
    if key == "match_ratio" and later_values:
        # At step 0 the predictors are nearly equal, and the one that wins every tie would flatten all other lines.
        panels["y"] = panels["y"] | {"range": [0, 1.1 * max(later_values)]}
    return panels


def _downsample_line(steps: NDArray[np.int64], values: NDArray[np.float32]) -> dict[str, Any]:
    """Keep step 0, then `PANEL_POINTS` points that are each the mean since the one before, as in the thesis."""
    edges = np.unique([0, *np.linspace(min(len(steps), 1), len(steps), PANEL_POINTS + 1).astype(int)])
    starts = edges[:-1]
    is_number = ~np.isnan(values)
    sums = np.add.reduceat(np.where(is_number, values, 0), starts)
    with np.errstate(invalid="ignore"):
        means = sums / np.add.reduceat(is_number.astype(np.float32), starts)
    return {"x": steps[edges[1:] - 1], "y": means}


def _build_mean_line(key: str, scored_runs: Sequence[ScoredRun]) -> dict[str, Any]:
    """Build the line of the mean over seeds, with a band from the minimum to the maximum."""
    lines = charts.build_overlay(key, [("", scored.curves) for scored in scored_runs])["lines"]
    lines = [line for line in lines if not np.isnan(line["y"]).all()]
    if len(lines) < 2:
        return lines[0] if lines else {"x": [], "y": []}
    longest = max(lines, key=lambda line: line["x"][-1])
    # A shorter run is masked out of the points beyond its last step.
    values = np.ma.masked_invalid([np.interp(longest["x"], line["x"], line["y"], np.nan, np.nan) for line in lines])
    aggregates = {"y": values.mean(axis=0), "low": values.min(axis=0), "high": values.max(axis=0)}
    return longest | {name: column.filled(np.nan).astype(np.float32) for name, column in aggregates.items()}


def build_mean_curves(key: str, settings: Sequence[tuple[str, Setting]]) -> Figure:
    lines = [
        _build_mean_line(key, setting.scored_runs) | {"name": name, "color": index}
        for index, (name, setting) in enumerate(settings)
    ]
    return build_metric_overlay(key, []) | {"lines": lines}


def build_heat_map(key: str, row_axis: Axis, column_axis: Axis, settings: Sequence[Setting]) -> Figure:
    metric = METRICS[key]
    row_key, row_values = row_axis
    column_key, column_values = column_axis
    runs_by_cell: dict[tuple[str, str], list[ScoredRun]] = {}
    for setting in settings:
        labels = (format_value(setting.values[row_key]), format_value(setting.values[column_key]))
        runs_by_cell.setdefault(labels, []).extend(setting.scored_runs)
    row_labels = list(map(format_value, row_values))
    column_labels = list(map(format_value, column_values))
    grid = [
        [summarize_metric(runs_by_cell.get((row, column), []), key) for column in column_labels] for row in row_labels
    ]
    trace = {
        "type": "heatmap",
        "name": metric.title,
        "z": [[cell.mean for cell in row] for row in grid],
        "text": [[cell.marked_text for cell in row] for row in grid],
        "texttemplate": "%{text}",
        "textfont": {"size": 12},
        "hovertext": [
            [escape_plot_text(f"{row_key} {row}, {column_key} {column}") for column in column_labels]
            for row in row_labels
        ],
        "hovertemplate": "%{hovertext}: <b>%{text}</b><extra></extra>",
        "meta": {
            "columns": {
                title: [[getattr(cell, name) for cell in row] for row in grid] for title, name in CSV_COLUMNS.items()
            }
        },
        "colorscale": HEAT_MAP_COLORS,
        "showscale": False,
        "hoverongaps": False,
        "xgap": 3,
        "ygap": 3,
    }
    help_text = metric.help
    if any(len(scored_runs) > 1 for scored_runs in runs_by_cell.values()):
        help_text += " Mean ± standard deviation of each cell's runs."
    axis_style = {"showgrid": False, "showline": False, "ticks": ""}
    return {
        "title": f"{metric.title} by {row_key} and {column_key}",
        "help": help_text,
        "x": {"title": column_key},
        "y": {"title": row_key},
        "height": max(320, 26 * len(row_labels)),
        "traces": [trace] if any(cell.runs for row in grid for cell in row) else [],
        "layout": {
            "xaxis": build_category_axis(column_labels) | axis_style,
            "yaxis": build_category_axis(row_labels) | axis_style,
        },
    }


def build_error_bar_chart(key: str, axes: Sequence[Axis], settings: Sequence[Setting]) -> Figure:
    """Build the chart of mean and deviation over seeds. The first axis is x, and the others select the colour."""
    metric = METRICS[key]
    x_key, x_values = axes[0] if axes else ("", [None])
    groups: dict[str, list[Setting]] = {}
    for setting in settings:
        other_values = {name: value for name, value in setting.values.items() if name != x_key}
        groups.setdefault(format_point(other_values), []).append(setting)
    traces = []
    for color, (name, group) in enumerate(groups.items()):
        cells = [(setting, cell) for setting in group if (cell := summarize_metric(setting.scored_runs, key)).runs]
        traces.append(
            {
                "name": escape_plot_text(name or metric.title),
                "x": [x_values.index(setting.values.get(x_key)) for setting, _ in cells],
                "y": [cell.mean for _, cell in cells],
                "error_y": {"array": [cell.deviation for _, cell in cells], "thickness": 1.4},
                "text": [cell.marked_text for _, cell in cells],
                "mode": "lines+markers" if all(type(value) in (int, float) for value in x_values) else "markers",
                "line": {"width": 1.4},
                "marker": {"size": 8},
                "meta": {
                    "color": color,
                    "columns": {
                        title: [getattr(cell, field) for _, cell in cells]
                        for title, field in CSV_COLUMNS.items()
                        if field != "mean"
                    },
                },
                "hovertemplate": "<b>%{fullData.name}</b> %{text}<extra></extra>",
            }
        )
    layout: dict[str, Any] = {
        "xaxis": build_category_axis(list(map(format_value, x_values)) if x_key else ["All seeds"])
    }
    seed_counts = [len(setting.scored_runs) for setting in settings] or [1]
    if max(seed_counts) > 1:
        seed_range = " to ".join(map(str, sorted({min(seed_counts), max(seed_counts)})))
        title = f"{metric.title}, mean and spread"
        help_text = f"Mean and standard deviation over {seed_range} seeds."
        layout |= {"scattermode": "group", "scattergap": 0.7}  # keeps the error bars from covering each other
    else:
        title = f"{metric.title} by {x_key or 'run'}"
        help_text = "One seed, so there is no spread."
    return {
        "title": title,
        "help": help_text,
        "x": {"title": x_key},
        "y": {"title": metric.title},
        "height": 320,
        "traces": traces,
        "layout": layout,
    }


def build_study_sections(settings: Sequence[Setting]) -> list[Section]:
    """Build the sections for a study of any grid."""
    named_settings = [(setting.name, setting) for setting in settings[:MAX_LINES]]
    has_several_seeds = any(len(setting.scored_runs) > 1 for setting in settings)
    note = "A line is the mean over seeds, in a band from the lowest to the highest. " if has_several_seeds else ""
    if len(settings) > MAX_LINES:
        note += f"The first {MAX_LINES} settings."
    first_runs = [(setting.name, setting.scored_runs[0].curves) for setting in settings]
    return [
        Section("Curves", note, {key: build_mean_curves(key, named_settings) for key in VALIDATION_METRICS}),
        _build_predictor_section(first_runs, "The first seed of each setting. " if has_several_seeds else ""),
    ]


def build_comparison_sections(scored_runs: Sequence[ScoredRun], x_axis: str = "step") -> list[Section]:
    """Build the sections of Compare. `x_axis` is a key of `X_AXES`. Uploaded predictions have no curves."""
    trained_runs = [scored for scored in scored_runs if not scored.run.is_predictions]
    if not trained_runs:
        return []
    runs = [(f"#{scored.run.pk} {scored.run.name[:40]}", scored.curves) for scored in scored_runs]
    figures = {key: build_metric_overlay(key, runs) for key in (*VALIDATION_METRICS, "losses", "images_per_second")}
    figures["losses"] |= {"title": "Training loss", "help": "Comparable only between runs with the same losses."}
    predictors = _build_predictor_section(
        [named for named, scored in zip(runs, scored_runs, strict=True) if not scored.run.is_predictions]
    )
    convert_x_axes(figures.values(), scored_runs, x_axis)
    convert_x_axes(predictors.figures.values(), trained_runs[:MAX_PANELS], x_axis)
    return [Section("Curves", "", figures), predictors]


def _build_predictor_section(runs: Sequence[tuple[str, Curves]], note: str = "") -> Section:
    note += "A line for each predictor; click one to follow it through every chart."
    if len(runs) > MAX_PANELS:
        note += f" The first {MAX_PANELS} are drawn."
    runs = runs[:MAX_PANELS]
    figures = {key: build_predictor_panels(key, runs) for key in PREDICTOR_METRICS}
    predictor_count = max(len(curves.start.predictors) if curves.start else 0 for _, curves in runs)
    return Section("Predictors", note, figures, range(predictor_count))
