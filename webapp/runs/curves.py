"""A run's curves: a stored snapshot plus the few events after it, so that reading costs the same at any length."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Self

import msgspec
from django.db import transaction
from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast

from detector.events import (
    Activity,
    Event,
    HardImagesEvent,
    HardwareEvent,
    PhaseEvent,
    ResumeEvent,
    StartEvent,
    StepEvent,
    ValidationEvent,
    decode_event,
)
from webapp.runs import models
from webapp.runs.curve_models import CurveSnapshot
from webapp.runs.downsampling import Row, Track
from webapp.runs.models import Run

SNAPSHOT_VERSION = 1
SNAPSHOT_INTERVAL = 32  # events
EVENT_BATCH_SIZE = 1000
STEP_SERIES = ("max_iou", "images_per_second", "learning_rate")
VALIDATION_SERIES = ("ap", "ap50", "max_iou", "loc_loss", "loss", "sample")
HARDWARE_SERIES = ("cpu_load", "memory", "gpu_load", "gpu_memory")
TRACKS = ("training", "validation", "hardware")


@dataclass
class Curves:
    seq: int = 0  # of the last event added
    resumed_at: int = 0  # the seq of the last resume event
    start: StartEvent | None = None
    epoch: float | None = None
    training: Track = field(default_factory=Track)
    validation: Track = field(default_factory=Track)
    hardware: Track = field(default_factory=Track)

    @property
    def edition(self) -> str:
        """A cache key for clients. While it is unchanged, only the last training point changes, and others follow."""
        return f"{self.resumed_at}-{self.training.stride}-{len(self.training.series)}"

    def add(self, events: Sequence[Event]) -> None:
        self.training.extend([make_step_row(event) for event in events if isinstance(event, StepEvent)])
        self.hardware.extend([make_hardware_row(event) for event in events if isinstance(event, HardwareEvent)])
        for event in events:
            self.seq = event.seq
            match event:
                case StepEvent():
                    self.epoch = event.epoch
                case ValidationEvent():
                    self.epoch = event.epoch
                    self._add_validation(event)
                case StartEvent():
                    self.start = event
                case ResumeEvent():
                    self.resumed_at = event.seq

    def _add_validation(self, event: ValidationEvent) -> None:
        track = self.validation
        # The final validation, on all images, replaces one that was made at the same step on a sample of them.
        if len(track) and track.steps[-1] == event.step and track.stride == 1 and event.seq > track.last_seq:
            track.truncate(len(track) - 1)
        track.extend([make_validation_row(event)])

    def pack(self) -> bytes:
        tracks = {name: getattr(self, name).pack() for name in TRACKS}
        return msgspec.msgpack.encode(vars(self) | tracks | {"version": SNAPSHOT_VERSION})

    @classmethod
    def unpack(cls, data: bytes | memoryview | None) -> Self:
        """Return empty curves if `data` is missing or has another `SNAPSHOT_VERSION`."""
        fields = msgspec.msgpack.decode(data) if data else {}
        if fields.pop("version", None) != SNAPSHOT_VERSION:
            return cls()
        fields["start"] = msgspec.convert(fields["start"], StartEvent) if fields["start"] else None
        return cls(**fields | {name: Track.unpack(fields[name]) for name in TRACKS if name in fields})


def make_step_row(event: StepEvent) -> Row:
    scalars = {name: getattr(event, name) for name in STEP_SERIES}
    losses = {f"{name}_loss": value for name, value in event.losses.items()}
    return Row(event.seq, event.step, scalars | losses | event.predictors)


def make_validation_row(event: ValidationEvent) -> Row:
    return Row(event.seq, event.step, {name: getattr(event, name) for name in VALIDATION_SERIES})


def make_hardware_row(event: HardwareEvent) -> Row:
    seconds = {f"{activity}_seconds": event.seconds.get(activity) for activity in Activity}
    return Row(event.seq, event.step, seconds | {name: getattr(event, name) for name in HARDWARE_SERIES})


def read_events(rows: QuerySet[models.Event]) -> Iterator[Event]:
    """Decode stored events, in order of `seq`."""
    # msgspec parses these long lists of numbers several times faster than the JSON field does.
    texts = rows.order_by("seq").values_list(Cast("data", TextField()), flat=True)
    return map(decode_event, texts.iterator(EVENT_BATCH_SIZE))


def load_curves(run: Run) -> Curves:
    return load_curves_by_run([run])[run.pk]


def load_curves_by_run(runs: Iterable[Run]) -> dict[int, Curves]:
    """Return curves by run id, in one query plus one for each run that has events after its snapshot."""
    runs_by_id = {run.pk: run for run in runs}
    snapshots = dict(CurveSnapshot.objects.filter(run__in=runs_by_id).values_list("run", "data"))
    curves_by_id = {run_id: Curves.unpack(snapshots.get(run_id)) for run_id in runs_by_id}
    for run_id, curves in curves_by_id.items():
        run = runs_by_id[run_id]
        had_snapshot = bool(curves.seq)
        _add_stored_events(curves, run)
        if not had_snapshot and curves.seq and not run.is_active:  # an upgrade has outdated its snapshot
            with transaction.atomic():
                if run.get_queryset().select_for_update().filter(last_seq=run.last_seq):
                    CurveSnapshot(run_id=run_id, data=curves.pack()).save()
    return curves_by_id


def update_snapshot(run: Run, events: Sequence[Event]) -> None:
    """Account for `events`, which were just stored.

    The snapshot is rewritten every `SNAPSHOT_INTERVAL` events, and at any event of a kind that is rare.
    """
    is_routine = all(isinstance(event, StepEvent | PhaseEvent | HardImagesEvent | HardwareEvent) for event in events)
    if is_routine and run.last_seq // SNAPSHOT_INTERVAL == (events[0].seq - 1) // SNAPSHOT_INTERVAL:
        return
    curves = Curves.unpack(CurveSnapshot.objects.filter(run=run).values_list("data", flat=True).first())
    for event in events:
        if isinstance(event, ResumeEvent):
            _drop_withdrawn_events(run, curves, event)
    _add_stored_events(curves, run)
    CurveSnapshot(run_id=run.pk, data=curves.pack()).save()


def _drop_withdrawn_events(run: Run, curves: Curves, resume: ResumeEvent) -> None:
    """Remove the events between a checkpoint and the resume from it, from the database and from `curves`."""
    run.events.filter(seq__gt=resume.kept, seq__lt=resume.seq).delete()
    curves.seq = min(curves.seq, resume.kept)
    for track in (curves.training, curves.validation, curves.hardware):
        if track.last_seq > resume.kept:
            # A point that includes any withdrawn event is dropped, and its other events are read again.
            track.truncate(int((track.seqs <= resume.kept).sum()))
            curves.seq = min(curves.seq, track.last_seq)


def _add_stored_events(curves: Curves, run: Run) -> None:
    if curves.seq < run.last_seq:
        # Stop at `run.last_seq`: a later resume event belongs to a later snapshot.
        events = read_events(run.events.filter(seq__gt=curves.seq, seq__lte=run.last_seq))
        for batch in batched(events, EVENT_BATCH_SIZE, strict=False):
            curves.add(batch)
