"""The interface of a metric writer, and the names of the scalars that every writer uses."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from detector.events import Event, StepEvent, ValidationEvent


class RunDescription(NamedTuple):
    identifier: str  # constant across resumes, moves and copies of the run directory
    name: str
    start_time: float  # Unix seconds
    recipe: dict[str, Any]


class MetricWriter(Protocol):
    def write_events(self, events: Sequence[Event]) -> None:
        """Write and flush `events`, which follow those of the previous call."""

    def close(self) -> None: ...


def extract_scalars(event: Event) -> dict[str, float]:
    """Return the finite values of a step or validation event by name. Other events have none."""
    values: dict[str, float | None] = {}
    if isinstance(event, StepEvent):
        names = ("epoch", "learning_rate", "max_iou", "images_per_second")
        values |= {f"train/{name}": getattr(event, name) for name in names}
        values |= {f"loss/{name}": value for name, value in event.losses.items()}
        for name, column in event.predictors.items():
            values |= {f"{name}/P{index}": value for index, value in enumerate(column)}
    elif isinstance(event, ValidationEvent):
        # A sample can score differently from the whole split, which `val/is_sample` lets a reader tell apart.
        values["val/is_sample"] = event.sample
        values |= {f"val/{name}": getattr(event, name) for name in ("ap", "ap50", "max_iou", "loc_loss", "loss")}
    return {name: float(value) for name, value in values.items() if value is not None and math.isfinite(value)}
