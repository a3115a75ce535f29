"""A dataset's statistics and charts. They are cached for each revision, so a page costs the same at any size."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from detector.data import convert, health, statistics
from detector.data import dataset as data
from detector.storage import write_atomically
from webapp.charts.figure import Figure, build_category_axis, escape_plot_text
from webapp.datasets.models import Dataset

VERSION = 4
MAX_BARS = 40
MAX_POINTS = 1500
BIN_COUNT = 48
_POINT_COLOUR = "#6f6cf0"


def write_overview(dataset: Dataset, content: data.Dataset) -> dict[str, Any]:
    table = statistics.compute_class_table(content)
    overview = {
        "revision": dataset.revision,
        "yolo_losses": convert.list_conversion_warnings(content, "yolo"),
        "splits": content.count_images_per_split(),
        "classes": table.classes,
        "total": table.total,
        "problems": {
            kind.name.lower(): len(section) for kind, section in health.group_by_kind(content.problems).items()
        },
        **(_build_charts(content, dataset.get_absolute_url()) if len(content.boxes) else {}),
    }
    # Edits change the findings about classes and splits, which are too costly to count on every save.
    dataset.problem_count = len(content.problems)
    dataset.get_queryset().filter(revision=dataset.revision).update(problem_count=dataset.problem_count)
    write_atomically(_get_overview_path(dataset), msgspec.json.encode(overview), durable=False)
    return overview


def read_overview(dataset: Dataset) -> dict[str, Any]:
    with suppress(FileNotFoundError, msgspec.DecodeError):  # written by another release, or lost in a power failure
        overview = msgspec.json.decode(_get_overview_path(dataset).read_bytes(), type=dict)
        if overview["revision"] == dataset.revision:
            return overview
    return write_overview(dataset, dataset.load())


def _get_overview_path(dataset: Dataset) -> Path:
    return dataset.directory / f"overview-v{VERSION}.json"


def _build_charts(content: data.Dataset, gallery_url: str) -> dict[str, Figure]:
    return {
        "balance": _build_balance_chart(content, gallery_url),
        "sizes": _build_size_chart(content.compute_box_sizes().astype(np.float64)),
    }


def _build_balance_chart(content: data.Dataset, gallery_url: str) -> Figure:
    counts = statistics.count_boxes_by_split_and_class(content)
    shown_labels = np.argsort(-counts.sum(axis=0), kind="stable")[:MAX_BARS].tolist()
    names = [content.classes[label] for label in shown_labels]
    bars = [
        {
            "type": "bar",
            "name": split,
            "x": list(range(len(names))),
            "hovertext": [escape_plot_text(name) for name in names],
            "y": counts[split_index, shown_labels].tolist(),
            "customdata": shown_labels,
            "meta": {"link": f"{gallery_url}?split={split}&class="},
            "hovertemplate": "<b>%{hovertext}</b>  %{y:,} in %{fullData.name}<extra></extra>",
        }
        for split_index, split in enumerate(data.SPLITS)
        if counts[split_index].any()
    ]
    scope = "each class" if len(shown_labels) == len(content.classes) else f"the {MAX_BARS} commonest classes"
    return {
        "title": "Class balance",
        "help": f"Boxes of {scope}. Click a bar to see its images.",
        "y": {"title": "boxes"},
        "traces": bars,
        "layout": {
            "barmode": "stack",
            "bargap": 0.25 if len(shown_labels) > 6 else 0.6,
            "xaxis": build_category_axis(names),
            "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        },
    }


def _build_size_chart(sizes: NDArray[np.float64]) -> Figure:
    """Return a scatter plot of `sizes` (M, 2), with a histogram along each axis, as in figure 4.8 of the thesis."""
    points = np.random.default_rng(0).permutation(sizes)[:MAX_POINTS].round(2)
    widths, width_counts = _compute_histogram(sizes[:, 0])
    heights, height_counts = _compute_histogram(sizes[:, 1])
    marker = {"size": 4, "color": _POINT_COLOUR, "opacity": 0.35}
    bar = {"type": "bar", "marker": {"color": _POINT_COLOUR, "opacity": 0.75}}
    margin = {"domain": [0.86, 1], "visible": False, "fixedrange": True}
    sample_note = (
        f" The dots are a sample of {MAX_POINTS:,} boxes; the bars count all." if len(sizes) > MAX_POINTS else ""
    )
    return {
        "title": "Box width and height",
        "help": f"In pixels of the original images.{sample_note}",
        "x": {"title": "width (px)"},
        "y": {"title": "height (px)"},
        "traces": [
            {
                "name": "box",
                "mode": "markers",
                "x": points[:, 0].tolist(),
                "y": points[:, 1].tolist(),
                "marker": marker,
            },
            {**bar, "name": "widths", "x": widths, "y": width_counts, "yaxis": "y2"},
            {**bar, "name": "heights", "x": height_counts, "y": heights, "xaxis": "x2", "orientation": "h"},
        ],
        "layout": {
            "xaxis": {"domain": [0, 0.85], "showgrid": True},
            "yaxis": {"domain": [0, 0.85]},
            "xaxis2": margin,
            "yaxis2": margin,
            "bargap": 0.08,
            "showlegend": False,
        },
    }


def _compute_histogram(values: NDArray[np.float64]) -> tuple[list[float], list[int]]:
    # The margin gives bins a width where all boxes have one size.
    counts, edges = np.histogram(values, BIN_COUNT, (values.min() - 0.01, values.max() + 0.01))
    return ((edges[:-1] + edges[1:]) / 2).round(4).tolist(), counts.tolist()
