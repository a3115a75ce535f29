"""The charts of an evaluation. A click on a point opens its trace's `meta.link` followed by its `customdata`."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import numpy as np

from detector.evaluation.predictors import PredictorProfile
from webapp.charts.figure import Figure, build_category_axis, escape_plot_text
from webapp.evaluations.models import Evaluation

MAX_MATRIX_CLASSES = 40
MAX_CURVES = 80
MAX_LEGEND_ROW_ITEMS = 8
MAX_POINTS = 2400
UNIT_RANGE = [0, 1.02]
UNPAIRED = ("poor_box", "duplicate", "background")  # the error types of a detection that is matched to no object
# Below 0 are the correct cells, which stay pale so that the errors stand out.
MATRIX_SHADES = [
    [0, "rgba(31,191,117,0.22)"],
    [0.5, "rgba(31,191,117,0.06)"],
    [0.5, "rgba(255,77,94,0.14)"],
    [1, "rgba(255,77,94,0.75)"],
]
ERRORS = {
    "wrong_class": ("Wrong class", "An object detected as another class."),
    "poor_box": ("Poor box", "The right class, with too little overlap."),
    "duplicate": ("Duplicate", "A second box of the same class on an object."),
    "background": ("Background", "No object of that class is there."),
    "missed": ("Missed", "An object that no detection fits."),
}


def plot_pr_curves(evaluation: Evaluation, report: dict[str, Any]) -> Figure:
    labels = {name: label for label, name in enumerate(report["classes"])}
    curves = report["pr_curves"]
    shown_classes = sorted(curves, key=lambda name: -report["classes"][name]["objects"])[:MAX_CURVES]
    traces = []
    for name in sorted(shown_classes, key=labels.__getitem__):
        point_count = np.count_nonzero(curves[name]["precision"])
        traces.append(
            {
                "name": escape_plot_text(name),
                "x": [step / 100 for step in range(point_count)],
                "y": curves[name]["precision"][:point_count],
                # Rounded down, so that the detection at this point passes its own threshold.
                "customdata": [math.floor(score * 1e4) / 1e4 for score in curves[name]["score"][:point_count]],
                "meta": {
                    "link": evaluation.build_url("errors", label=name, score=""),
                    "color": labels[name],
                    "columns": {"score": curves[name]["score"][:point_count]},
                },
                "mode": "lines+markers" if point_count == 1 else "lines",
                "line": {"width": 1.8 if len(shown_classes) <= MAX_LEGEND_ROW_ITEMS else 1.3},
                "hovertemplate": "<b>%{fullData.name}</b> at confidence %{customdata:.2f}<br>"
                "precision %{y:.2f}, recall %{x:.2f}<extra></extra>",
            }
        )
    scope = f"The {MAX_CURVES} commonest classes" if len(curves) > MAX_CURVES else "Each class"
    return {
        "title": "Precision against recall",
        "help": f"{scope} at IoU 0.5. Click a point to see its images at that confidence.",
        "x": {"title": "Recall: the share of objects found", "range": UNIT_RANGE},
        "y": {"title": "Precision: the share of detections that are right", "range": UNIT_RANGE},
        "traces": traces,
        # Many names go in a column that scrolls, as a row of them would push the curves out of the card.
        "layout": {"legend": {"tracegroupgap": 0}} if len(traces) > MAX_LEGEND_ROW_ITEMS else {},
    }


def plot_thresholds(evaluation: Evaluation, report: dict[str, Any]) -> Figure:
    curve = report["thresholds"]
    best_threshold = report["best"]["threshold"]
    shared_settings = {
        "x": curve["score"],
        "customdata": curve["score"],
        "meta": {"link": evaluation.build_url("errors", score="")},
        "mode": "lines",
        "hovertemplate": "<b>%{fullData.name}</b> %{y:.3f} at confidence %{x:.2f}<extra></extra>",
    }
    names = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
    threshold_line = {"type": "line", "x0": best_threshold, "x1": best_threshold, "yref": "paper", "y0": 0, "y1": 1}
    return {
        "title": "Choosing the confidence threshold",
        "help": "All classes at IoU 0.5. F1, the harmonic mean of precision and recall, is highest at "
        f"{best_threshold:.2f}.",
        "x": {"title": "Confidence threshold", "range": [0, 1]},
        "y": {"range": UNIT_RANGE},
        "traces": [
            shared_settings | {"name": name, "y": curve[key], "line": {"width": 2.8 if key == "f1" else 1.6}}
            for key, name in names.items()
        ],
        "layout": {"shapes": [threshold_line | {"line": {"color": "#8891a3", "width": 1, "dash": "dot"}}]},
    }


def build_cell_query(actual: str | None, detected: str | None, error: str | None = None) -> str:
    parts = {"actual": actual, "detected": detected, "error": error}
    return "&" + urlencode({key: name for key, name in parts.items() if name is not None})


def plot_confusion(evaluation: Evaluation, report: dict[str, Any]) -> Figure:
    """Plot a row for each class and each error type without an object, and a column for each class and for misses."""
    counts: dict[tuple[str | None, str | None, str | None], int] = {}
    error_counts: Counter[str] = Counter()
    for cell in report["confusion"]:
        pair = cell["actual"], cell["detected"]
        error_counts.update({name: cell["count"] * (pair[0] != pair[1]) for name in pair if name is not None})
        counts |= {(*pair, kind if kind in UNPAIRED else None): count for kind, count in cell["kinds"].items()}
    shown_classes = {name for name, _ in error_counts.most_common(MAX_MATRIX_CLASSES)}
    names = [name for name in report["classes"] if name in shown_classes]
    rows = [*((name, None) for name in names), *((None, kind) for kind in UNPAIRED)]
    cells = [[(actual, detected, kind) for detected in [*names, None]] for actual, kind in rows]
    # Correct and wrong cells have separate square-root scales, or the largest count would make all others white.
    max_counts = {
        is_correct: max((n for (a, d, _), n in counts.items() if (a == d) == is_correct), default=1)
        for is_correct in (True, False)
    }

    def compute_shade(cell: tuple[str | None, str | None, str | None]) -> float | None:
        is_correct = cell[0] == cell[1]
        return (-1 if is_correct else 1) * math.sqrt(counts[cell] / max_counts[is_correct]) if cell in counts else None

    row_labels = [*names, *(f"({ERRORS[kind][0].lower()})" for kind in UNPAIRED)]
    column_labels = [*names, "(missed)"]
    cell_counts = [[counts.get(cell, 0) for cell in row] for row in cells]
    scope = f" for the {len(shown_classes)} classes with most errors" if len(shown_classes) < len(error_counts) else ""
    return {
        "title": "Confusion matrix",
        "help": f"Counts{scope} at confidence {report['best']['threshold']:.2f} and IoU 0.5. "
        "Click a cell for its boxes.",
        "x": {"title": "Detected as"},
        "y": {"title": "Ground truth"},
        "height": max(400, 22 * len(row_labels) + 130),
        "least_width": 24 * len(column_labels) + 130,
        "traces": [
            {
                "type": "heatmap",
                "z": [list(map(compute_shade, row)) for row in cells],
                "text": [[str(count or "") for count in row] for row in cell_counts],
                "hovertext": [
                    [escape_plot_text(f"{actual} → {detected}") for detected in column_labels] for actual in row_labels
                ],
                "customdata": [[build_cell_query(*cell) for cell in row] for row in cells],
                "meta": {"link": evaluation.build_url("errors"), "columns": {"boxes": cell_counts}},
                "colorscale": MATRIX_SHADES,
                "zmin": -1,
                "zmax": 1,
                "showscale": False,
                "hoverongaps": False,
                "xgap": 2,
                "ygap": 2,
                "texttemplate": "%{text}",
                "textfont": {"size": 13 if len(names) <= 16 else 10},
                "hovertemplate": "%{hovertext}: <b>%{text}</b><extra></extra>",
            }
        ],
        "layout": {
            # By default Plotly hides a slanted label that passes the right edge, which the last one does.
            "xaxis": build_category_axis(column_labels)
            | {"showline": False, "ticks": "", "ticklabeloverflow": "allow"},
            "yaxis": build_category_axis(row_labels)
            | {"range": [len(row_labels) - 0.5, -0.5], "showgrid": False, "ticks": ""},
        },
    }


def plot_won_sizes(profiles: Sequence[PredictorProfile], highlighted: int | None = None) -> Figure:
    """Plot the size of each object won. If one predictor is `highlighted`, the others' objects are grey."""
    stride = math.ceil(sum(len(profile.wins) for profile in profiles) / MAX_POINTS) or 1
    traces = []
    for profile in sorted(profiles, key=lambda profile: profile.predictor == highlighted):
        sizes = profile.sizes[::stride].round(1)
        style: dict[str, Any] = {"meta": {"predictor": profile.predictor}, "marker": {"size": 5, "opacity": 0.75}}
        if highlighted not in (None, profile.predictor):
            style = {"marker": {"size": 4, "color": "rgba(136,145,163,0.3)"}}
        traces.append(
            {
                "name": f"P{profile.predictor}",
                "x": sizes[:, 0].tolist(),
                "y": sizes[:, 1].tolist(),
                "mode": "markers",
                "showlegend": False,
                "hovertemplate": "<b>%{fullData.name}</b> %{x:.0f} × %{y:.0f} px<extra></extra>",  # noqa: RUF001
            }
            | style
        )
    scope = "Each object found" if stride == 1 else f"One in {stride} of the objects found"
    colour_note = (
        "in the colour of the predictor that won it" if highlighted is None else "in grey if another predictor won it"
    )
    return {
        "title": "Sizes of the objects won",
        "help": f"{scope}, {colour_note}.",
        "x": {"title": "Width in the original image, px", "log": True},
        "y": {"title": "Height, px", "log": True},
        "layout": {axis: {"tickvals": [2**power for power in range(15)]} for axis in ("xaxis", "yaxis")},
        "traces": traces,
    }
