"""Checks on an imported event beyond its struct's types. The pages rely on them, and anybody may have written it."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from detector.events import Count, EndEvent, Event, Number, StartEvent, StepEvent

# A series name becomes a CSV header.
SeriesName = Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9_]{0,19}\Z")]
Numbers = Annotated[list[Number], Meta(max_length=1024)]


class _Density(Struct):
    log2_width: Numbers
    log2_height: Numbers
    counts: list[Numbers]


class _Start(Struct):
    density: _Density


class _Step(Struct):
    losses: Annotated[dict[SeriesName, Number], Meta(max_length=32)]
    predictors: Annotated[dict[SeriesName, Numbers], Meta(max_length=32)]


class _Summary(Struct, kw_only=True):
    ap: Number = None
    ap50: Number = None
    max_iou: Number = None
    loc_loss: Number = None
    loss: Number = None
    steps: Count
    seconds: float
    predictors: list[dict[str, Number]]


class _End(Struct):
    summary: _Summary


_CONSTRAINTS = {StartEvent: _Start, StepEvent: _Step, EndEvent: _End}


def validate_event(event: Event) -> None:
    """Raise a `msgspec.ValidationError` that names the first invalid field."""
    if constraints := _CONSTRAINTS.get(type(event)):
        msgspec.convert(event, constraints, from_attributes=True)
