"""Training time or epoch as the x axis of a comparison's curves, in place of the step."""

from collections.abc import Iterable, Sequence

import numpy as np
from django.db.models import Q
from numpy.typing import NDArray

from webapp.charts.figure import Figure
from webapp.studies.results import ScoredRun

X_AXES = {"step": "step", "time": "seconds of training", "epoch": "epoch"}  # the titles by URL parameter value

type Scale = tuple[NDArray[np.float64], NDArray[np.float64]]  # ascending steps, and the axis value at each


def convert_x_axes(figures: Iterable[Figure], scored_runs: Sequence[ScoredRun], axis: str) -> None:
    """Replace the steps in `figures` by values of `axis`. A line's `panel`, or else its `color`, is its run's index."""
    if axis == "step":
        return
    scales = [_load_scale(scored, axis) for scored in scored_runs]
    for figure in figures:
        figure["x"] = figure["x"] | {"title": X_AXES[axis]}
        lines = [(line, scales[line.get("panel", line.get("color"))]) for line in figure["lines"]]
        figure["lines"] = [
            line | {"x": np.interp(line["x"], *scale).astype(np.float32)} for line, scale in lines if len(scale[0])
        ]


def _load_scale(scored: ScoredRun, axis: str) -> Scale:
    """Read the events that end the curves' points. The time between a stop and its resume is not counted."""
    seqs = [*scored.curves.training.seqs.tolist(), *scored.curves.validation.seqs.tolist()]
    events = scored.run.events.filter(Q(seq__in=seqs) | Q(kind__in=("start", "resume"))).order_by("seq")
    values_by_step: dict[int, float] = {}
    elapsed_seconds = 0.0
    previous_time = None
    for kind, step, time, epoch in events.values_list("kind", "step", "time", "data__epoch"):
        if kind in ("step", "validation"):
            elapsed_seconds += max(time - (previous_time or time), 0)
            if (value := elapsed_seconds if axis == "time" else epoch) is not None:
                values_by_step.setdefault(step, value)
        previous_time = time
    steps, values = np.array(sorted(values_by_step.items()), np.float64).reshape(-1, 2).T
    return steps, values
