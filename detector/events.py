"""The events of a training run, shared by the trainer that writes them and by every reader. Needs no torch.

Each is one JSON object in events.jsonl and in the API. A field that an earlier release did not write has a default.
A float that is not finite is stored as null, and so is decoded as None.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Meta, Struct

EVENTS_VERSION = 1

Count = Annotated[int, Meta(ge=0, lt=2**53)]
Number = int | float | None
Box = Annotated[list[float], Meta(min_length=4, max_length=4)]  # x1, y1, x2, y2 in input pixels

EventDict = dict[str, Any]
"""An event as built-in types, with the keys of its JSON object."""
Listener = Callable[[EventDict], None]


class PhaseCode(StrEnum):
    """The work that a `PhaseEvent` reports. Its `done` and `total` count bytes in a download, and items otherwise."""

    LOAD_DATASET = "load_dataset"
    PSEUDO_LABEL = "pseudo_label"
    DOWNLOAD_BACKBONE = "download_backbone"
    LOAD_BACKBONE = "load_backbone"
    PLAN = "plan"
    VALIDATE = "validate"
    VALIDATE_BFLOAT16 = "validate_bfloat16"


class Activity(StrEnum):
    """What a run spends its time on."""

    DATA = "data"  # waiting for the next batch
    STEP = "step"
    VALIDATION = "validation"
    CHECKPOINT = "checkpoint"


class LossPart(StrEnum):
    """The parts of an image's loss."""

    CLASS = "class"  # the class loss on its objects
    BACKGROUND = "background"  # the class loss everywhere else
    BOX = "box"


class PredictorId(TypedDict):
    stride: Count
    index: Count  # among the predictors of one cell


class BoxDensity(TypedDict):
    """A 2-D histogram of the training boxes' sizes in input pixels: bin centres, and counts by (height, width)."""

    log2_width: list[Number]
    log2_height: list[Number]
    counts: list[list[int]]


class Preview(TypedDict):
    image: Count  # its index in the dataset
    detections: list[dict[str, Any]]


class HardImage(TypedDict):
    image: Count  # its index in the dataset
    file: str
    part: str  # the LossPart in which it stands out most
    loss: float  # its recent loss per object in that part, as a multiple of the mean over all images
    tile: Annotated[list[int], Meta(min_length=4, max_length=4)] | None  # x1, y1, x2, y2 of its hardest tile


class BaseEvent(Struct, kw_only=True, tag_field="kind"):
    """`EventLog` fills in these fields."""

    seq: Count = 0  # rises from 1, and is never reused
    step: Count = 0
    time: Annotated[float, Meta(ge=0, lt=1e11)] = 0  # Unix seconds

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class PhaseEvent(BaseEvent, kw_only=True, tag="phase"):
    """Reports progress in work other than training steps."""

    code: str = ""  # a PhaseCode; empty before 0.4.0
    name: str  # for display only
    done: Number = None
    total: Number = None


class ProblemsEvent(BaseEvent, kw_only=True, tag="problems"):
    """Reports how many problems were found in the dataset."""

    count: Count


class NoticeEvent(BaseEvent, kw_only=True, tag="notice"):
    """Reports what training chose or changed, such as the value of `horizontal_flip=auto`."""

    code: str  # the topic, in snake_case
    message: str


class StartEvent(BaseEvent, kw_only=True, tag="start"):
    version: int = EVENTS_VERSION
    device: str
    classes: list[str]
    image_size: Count
    batch_size: Count | None = None
    steps: Number = None  # None if only the time is limited
    seconds: Number = None  # the time budget
    predictors: list[PredictorId]
    density: BoxDensity
    kmeans: list[list[float]] | None = None  # (width, height) of a k-means anchor for each predictor, in input pixels
    previews: list[int] = []  # indices of the images that each validation shows
    tile: int | None = None


class StepEvent(BaseEvent, kw_only=True, tag="step"):
    epoch: Number = None
    progress: Number = None  # from 0 to 1
    seconds_left: Number = None
    learning_rate: Number = None
    boxes: int | None = None  # ground-truth boxes in the batch
    max_iou: Number = None
    predictors: dict[str, list[Number]]  # by metric, one value for each predictor
    losses: dict[str, Number]
    images_per_second: Number = None


class ValidationEvent(BaseEvent, kw_only=True, tag="validation"):
    epoch: Number = None
    images: int | None = None
    sample: bool | None = None  # whether it scored only a part of the split; None before 0.3.0
    ap: Number = None
    ap50: Number = None
    max_iou: Number = None
    loc_loss: Number = None
    loss: Number = None
    per_class: dict[str, Number] = {}  # AP, or None for a class without objects; empty before 0.4.0
    previews: list[Preview]


class HardImagesEvent(BaseEvent, kw_only=True, tag="hard_images"):
    images: Annotated[list[HardImage], Meta(max_length=100)]  # the training images with the highest loss, hardest first


class HardwareEvent(BaseEvent, kw_only=True, tag="hardware"):
    """Reports the interval since the last such event. Loads are fractions of the capacity, and memory is in bytes."""

    seconds: dict[str, float]  # by Activity
    cpu_load: Number = None  # of the cores that the run may use
    memory: Number = None  # resident, summed over the run's processes
    gpu_load: Number = None  # at the end of the interval, averaged over the run's GPUs
    gpu_memory: Number = None  # of all programs, summed over the run's GPUs


class AssignmentProbe(Struct):
    """A fixed training box, with a crop of its image."""

    label: str
    box: Box
    view: Box  # the region that the replay shows
    crop: Box  # the part of `view` that lies within the image
    jpeg: bytes  # of `crop`; base64 in JSON


class BoxAssignment(Struct):
    """IMM's label assignment for one probe. Each list except `drawn` has one value for each predictor."""

    proposals: list[Box]  # the one with the highest IoU among the candidate cells
    ious: list[float]
    probabilities: list[float]  # of the first draw without inflation, summed over the candidate cells
    inflated_probabilities: list[float]
    drawn: list[Count]  # the predictor of each draw

    def __post_init__(self) -> None:
        columns = self.proposals, self.ious, self.probabilities, self.inflated_probabilities
        if not self.ious or any(len(column) != len(self.ious) for column in columns):
            raise ValueError("proposals, ious and both probabilities must have one value for each predictor")


class AssignmentEvent(BaseEvent, kw_only=True, tag="assignment"):
    probes: list[AssignmentProbe] = []  # at step 0 only
    boxes: list[BoxAssignment]  # one for each probe


class ResumeEvent(BaseEvent, kw_only=True, tag="resume"):
    """Withdraws the earlier events whose `seq` is above `kept`, the last one that the checkpoint covers."""

    kept: Count


class StoppedEvent(BaseEvent, kw_only=True, tag="stopped"):
    """Ends a run that can be resumed."""


class ErrorEvent(BaseEvent, kw_only=True, tag="error"):
    code: str = ""  # an ErrorCode; empty before 0.4.0
    message: str


class EndEvent(BaseEvent, kw_only=True, tag="end"):
    summary: dict[str, Any]  # the content of summary.json


Event = (
    PhaseEvent
    | ProblemsEvent
    | NoticeEvent
    | StartEvent
    | StepEvent
    | ValidationEvent
    | HardImagesEvent
    | HardwareEvent
    | AssignmentEvent
    | ResumeEvent
    | StoppedEvent
    | ErrorEvent
    | EndEvent
)

_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


def decode_event(text: bytes | str) -> Event:
    """Parse one JSON object. Raises `msgspec.DecodeError`, which names the invalid field."""
    return _decoder.decode(text)


def event_from_dict(fields: EventDict) -> Event:
    event: Event = msgspec.convert(fields, Event)
    return event


def event_to_dict(event: Event) -> EventDict:
    fields: EventDict = msgspec.to_builtins(event)
    return fields
