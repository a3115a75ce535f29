"""Each training chart, defined once for the live page, comparisons, studies and downloads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from webapp.charts.figure import Figure
from webapp.runs.curves import Curves

MAX_MARKED_POINTS = 40


class Source(NamedTuple):
    """One series of a run's curves."""

    track: Literal["training", "validation", "hardware"]
    series: str
    label: str = ""  # a series without one has a line for each predictor


@dataclass(frozen=True)
class Chart:
    title: str
    help: str
    y: dict[str, Any]
    sources: Sequence[Source] = ()  # runs are compared by the first


def _make_predictor_chart(series: str, title: str, help: str, y: dict[str, Any]) -> tuple[str, Chart]:
    return series, Chart(title, help, y, [Source("training", series)])


PIXELS_AXIS = {"title": "pixels", "log": True, "format": ".4~r"}
RATIO_AXIS = {"title": "width / height", "log": True, "format": ".3~r", "include": [0.5, 2]}
SHARE_AXIS = {"title": "of objects", "zero": True, "format": ".1%"}
SPREAD_AXIS = {"title": "standard deviation of log size", "zero": True}
LOSS_AXIS = {"title": "loss"}
AP_AXIS = {"zero": True, "format": ".3~f", "include": [0, 0.05]}

# The display name and the explanation of each term of the loss, by its key in step events.
LOSS_TERMS = {
    "class": ("class", "Error of the confidences, on objects and on background."),
    "box": ("box", "Error of the matched predictors' boxes."),
    "answer": ("final box", "Error of a cell's output box, which blends its predictors' boxes."),
    "gate": ("predictor choice", "How far a cell is from favouring the predictor with the highest IoU."),
    "reach": ("size penalty", "Keeps each predictor's boxes near its learned size."),
    "repulsion": ("repulsion", "How much a box covers a neighbouring object."),
    "region_class": ("second-stage class", "Error of the class that Faster R-CNN gives to each region."),
    "region_box": ("second-stage box", "Error of the box that Faster R-CNN gives to each region."),
}

CHARTS: dict[str, Chart] = dict(
    [
        _make_predictor_chart("scale", "Scale", "Mean of a proposal's width and height.", PIXELS_AXIS),
        _make_predictor_chart("aspect_ratio", "Aspect ratio", "Mean width over height.", RATIO_AXIS),
        _make_predictor_chart("match_ratio", "Match ratio", "How often its IoU is the highest.", SHARE_AXIS),
        _make_predictor_chart(
            "matched_scale", "Matched scale", "Mean of width and height, of matched proposals.", PIXELS_AXIS
        ),
        _make_predictor_chart(
            "matched_aspect_ratio", "Matched aspect ratio", "Width over height, of matched proposals.", RATIO_AXIS
        ),
        _make_predictor_chart(
            "sampled_share", "Sampled share", "How often the matcher picks a predictor to train.", SHARE_AXIS
        ),
        _make_predictor_chart(
            "size_spread", "Size spread", "How much the size of a predictor's matched boxes varies.", SPREAD_AXIS
        ),
        _make_predictor_chart("width", "Width", "Mean width of a predictor's proposals.", PIXELS_AXIS),
        _make_predictor_chart("height", "Height", "Mean height of a predictor's proposals.", PIXELS_AXIS),
    ]
) | {
    "ap": Chart(
        "Average precision",
        "Hollow points are of a sample of the validation images.",
        AP_AXIS | {"title": "AP"},
        [Source("validation", "ap", "AP (mAP50-95)"), Source("validation", "ap50", "AP50 (mAP50)")],
    ),
    "ap50": Chart(
        "AP50",
        "On validation, accepting an IoU of 0.5. Hollow points are of a sample of the images.",
        AP_AXIS | {"title": "AP50"},
        [Source("validation", "ap50", "AP50")],
    ),
    "max_iou": Chart(
        "Max IoU",
        "Mean overlap of a ground-truth box with its best proposal.",
        {"title": "IoU"},
        [Source("validation", "max_iou", "validation"), Source("training", "max_iou", "training")],
    ),
    "losses": Chart(
        "Loss",
        "The total that training minimises.",
        LOSS_AXIS,
        [Source("training", "total_loss", "training"), Source("validation", "loss", "validation")],
    ),
    "loss_terms": Chart("Loss terms", "The parts of the training loss, which add up to its total.", LOSS_AXIS),
    "loc_loss": Chart(
        "Localisation loss",
        "Smooth L1 error of the matched boxes, on validation.",
        LOSS_AXIS,
        [Source("validation", "loc_loss", "validation")],
    ),
    "images_per_second": Chart(
        "Speed",
        "Counts the training steps alone, without validation.",
        {"title": "images/s", "zero": True},
        [Source("training", "images_per_second", "images/s")],
    ),
    "learning_rate": Chart(
        "Learning rate",
        "The optimiser's step size.",
        {"title": "rate", "zero": True, "format": "~g"},
        [Source("training", "learning_rate", "learning rate")],
    ),
}


def describe_loss_terms(curves: Curves) -> dict[str, tuple[str, str]]:
    """Return the display name and the explanation of each term of this run's loss, by its key."""
    terms = [name.removesuffix("_loss") for name in curves.training.series if name.endswith("_loss")]
    return {term: LOSS_TERMS.get(term, (term, "")) for term in terms if term != "total"}


def list_sources(key: str, curves: Curves) -> list[Source]:
    """Return the series of the chart `key` that this run has. The terms of the loss depend on its recipe."""
    sources = list(CHARTS[key].sources)
    if key == "loss_terms":
        sources += [Source("training", f"{term}_loss", name) for term, (name, _) in describe_loss_terms(curves).items()]
    return [source for source in sources if source.series in getattr(curves, source.track).series]


def list_all_sources(curves: Curves) -> list[Source]:
    return list(dict.fromkeys(source for key in CHARTS for source in list_sources(key, curves)))


def build_figure(key: str, curves: Curves, since: int = 0) -> Figure:
    """Build one run's chart. Lines without an `x` of their own omit the first `since` points."""
    chart = CHARTS[key]
    # A series keeps its colour whether or not those before it have any points yet.
    sources = dict.fromkeys([*chart.sources, *list_sources(key, curves)])
    lines = [
        line | {"color": index} for index, source in enumerate(sources) for line in _build_lines(source, curves, since)
    ]
    return build_empty_figure(chart) | {"steps": curves.training.steps[since:], "lines": lines}


def build_overlay(key: str, runs: Iterable[tuple[str, Curves]]) -> Figure:
    """Build a chart with one line for each (name, curves), coloured by index. Not for per-predictor charts."""
    chart = CHARTS[key]
    lines = [
        {"x": curves.training.steps} | line | {"name": name, "color": index}
        for index, (name, curves) in enumerate(runs)
        for line in _build_lines(chart.sources[0], curves)
    ]
    return build_empty_figure(chart) | {"lines": lines}


def build_empty_figure(chart: Chart) -> Figure:
    return {"title": chart.title, "help": chart.help, "x": {"title": "step", "zero": True}, "y": chart.y}


def _build_lines(source: Source, curves: Curves, since: int = 0) -> list[dict[str, Any]]:
    track = getattr(curves, source.track)
    if source.series not in track.series:
        return []
    means = track.compute_means(source.series)
    if source.track == "validation":
        line = {"name": source.label, "x": track.steps, "y": means[0], "markers": len(track) <= MAX_MARKED_POINTS}
        is_sample = track.compute_means("sample")[0] > 0 if "sample" in track.series else np.zeros(0, bool)
        if is_sample.any():
            line |= {"markers": True, "hollow": is_sample.tolist()}
        return [line]
    smooth = source.series != "learning_rate"  # a schedule has no noise
    lines = [{"name": source.label or f"P{index}", "y": y[since:], "smooth": smooth} for index, y in enumerate(means)]
    if track.stride > 1:
        for line, (low, high) in zip(lines, track.get_extremes(source.series), strict=True):
            line |= {"low": low[since:], "high": high[since:]}
    return lines if source.label else [line | {"predictor": index} for index, line in enumerate(lines)]
