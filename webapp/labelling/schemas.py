from typing import Annotated

from ninja import Field, Schema
from pydantic import AllowInfNan

from detector.evaluation.label_errors import IssueKind

MODEL_DESCRIPTION = "A run's id, or builtin:voc."

Coordinate = Annotated[float, AllowInfNan(False)]
Corners = tuple[Coordinate, Coordinate, Coordinate, Coordinate]


class BoxIO(Schema):
    """Other keys are ignored, so that a detection can be sent unchanged."""

    label: str
    box: Corners = Field(description="x1, y1, x2, y2 in pixels of the upright image.")
    difficult: bool = False
    crowd: bool = False


class LabelsIn(Schema):
    boxes: list[BoxIO]
    excluded: bool | None = Field(
        None, description="Excludes it from training, scoring and export. By default, unchanged."
    )
    confirmed: bool = Field(True, description="If false, the boxes are stored and the image is unlabelled.")
    clear: bool = Field(False, description="With empty `boxes`, makes the image unlabelled instead of background.")
    follow_renames: bool = Field(
        False, description="If true, a class's former name denotes that class, and does not add a new one."
    )


class LabelsOut(Schema):
    image: str = Field(description="The image's file name.")
    labelled: bool
    excluded: bool
    width: int
    height: int
    boxes: list[BoxIO]


class ClassIn(Schema, extra="forbid"):
    name: str


class RenameIn(Schema, extra="forbid"):
    name: str
    to: str = Field(description="The name of another class merges the two.")


class ClassesOut(Schema):
    classes: list[str]


class QueueOut(Schema):
    images: list[int]
    labelled: int
    unlabelled: int


class SuggestionOut(Schema):
    label: str
    box: Corners
    score: float


class SuggestionsOut(Schema):
    boxes: list[SuggestionOut]
    min_score: float = Field(description="The model's own threshold. Boxes below it are listed too.")
    class_min_scores: dict[str, float] = Field(description="Thresholds that replace `min_score` for these classes.")


class ReviewIn(Schema, extra="forbid"):
    model: int | str = Field(description=MODEL_DESCRIPTION)


class LabelIssueOut(Schema):
    image: int = Field(description="The image's index.")
    kind: IssueKind
    box: Corners
    label: str | None
    suggested: str | None
    suggested_box: Corners | None
    score: float


class ReviewOut(Schema):
    status: str
    progress: float | None
    error: str
    model_name: str
    suspects: list[LabelIssueOut] = Field(description="Likeliest first, without the corrected and dismissed ones.")


class DismissalIn(Schema):
    image: int = Field(ge=0, lt=2**31)
    kind: IssueKind
    box: Corners


class DismissalOut(Schema):
    id: int
