"""The live page's charts of where a run's time goes, and of its use of the hardware."""

import numpy as np

from detector.events import Activity
from webapp.charts.figure import Figure, build_category_axis
from webapp.runs.charts import Chart, Source, build_empty_figure
from webapp.runs.downsampling import SUM, Track

ACTIVITY_LABELS = {
    Activity.DATA: "Waiting for data",
    Activity.STEP: "Training steps",
    Activity.VALIDATION: "Validation",
    Activity.CHECKPOINT: "Checkpoints",
}
GIB = 2**30

HARDWARE_CHARTS = {
    "time": Chart("Where time goes", "Since the first step. A GPU may still be busy while the run waits for data.", {}),
    "load": Chart(
        "CPU and GPU use",
        "The run's share of its CPU cores, and the time in which its GPUs are busy.",
        {"title": "use", "include": [0, 1], "format": ".1%"},
        [Source("hardware", "cpu_load", "CPU"), Source("hardware", "gpu_load", "GPU")],
    ),
    "memory": Chart(
        "Memory",
        "RAM of the run's processes, and GPU memory of all programs on its GPUs.",
        {"title": "GiB", "zero": True, "format": ".3~r"},
        [Source("hardware", "memory", "RAM"), Source("hardware", "gpu_memory", "GPU")],
    ),
}


def build_hardware_figures(track: Track) -> dict[str, Figure]:
    """Return the figures by chart id, or none for a run that has not reported its hardware."""
    if not len(track):
        return {}
    return {
        "time": _build_time_figure(track),
        "load": _build_history_figure(HARDWARE_CHARTS["load"], track, 1),
        "memory": _build_history_figure(HARDWARE_CHARTS["memory"], track, GIB),
    }


def _build_time_figure(track: Track) -> Figure:
    series = [track.series.get(f"{activity}_seconds") for activity in ACTIVITY_LABELS]
    seconds = np.array([0 if points is None else points[:, SUM].sum() for points in series], np.float64)
    shares = seconds / (seconds.sum() or 1)
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": shares.round(4),
        "y": list(range(len(shares))),
        "customdata": seconds.round(1),
        "texttemplate": "%{x:.1%}",
        "textposition": "outside",
        "cliponaxis": False,
        "hovertemplate": "%{customdata:,.1f} s<extra></extra>",
        "meta": {"color": 0, "columns": {"seconds": seconds.round(1)}},
    }
    y_axis = build_category_axis(list(ACTIVITY_LABELS.values())) | {"range": [len(shares) - 0.5, -0.5]}
    return build_empty_figure(HARDWARE_CHARTS["time"]) | {
        "x": {"title": "share of time", "format": ".1%", "range": [0, 1.2]},
        "traces": [bars],
        "layout": {"xaxis": {"tickvals": [0, 0.5, 1]}, "yaxis": y_axis | {"showgrid": False}, "bargap": 0.45},
    }


def _build_history_figure(chart: Chart, track: Track, unit: float) -> Figure:
    lines = [
        {"name": source.label, "x": track.steps, "y": track.compute_means(source.series)[0] / unit, "color": index}
        for index, source in enumerate(chart.sources)
        if source.series in track.series
    ]
    return build_empty_figure(chart) | {"lines": lines, "layout": {"showlegend": True}}
