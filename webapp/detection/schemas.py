from typing import Annotated, Any, Literal

from ninja import Field, Schema

from detector.recipe import Recipe

Box = tuple[float, float, float, float]


class Threshold(Schema):
    min_score: float | None = Field(None, ge=0, le=1, description="By default, the model's own threshold.")


class Search(Threshold):
    tile: int | None = Field(
        None, ge=0, le=100_000, description="Search in overlapping tiles this long. By default the model's; 0 for none."
    )


class VideoOptions(Search):
    hide: list[str] = Field([], description="A class to leave out. Repeat it for several.")
    track: bool = Field(False, description="Give objects stable ids and trails, and count them.")


class CountOptions(Schema):
    line: str | None = Field(None, description="x1,y1,x2,y2 in pixels. Adds the crossings of this line.")


class LayerOptions(Threshold):
    box: int | None = Field(None, ge=0, description="In a tiled image, the ground-truth box whose tile is shown.")


class DetectOptions(Search):
    preview: bool = Field(False, description="Add the image as it was decoded, for formats that browsers lack.")


class MatchingOptions(Schema):
    """An omitted setting takes its value from the run's recipe."""

    box: int = Field(ge=0, description="Which of the image's ground-truth boxes, counted from 0.")
    inflation: Annotated[int | None, *Recipe.model_fields["inflation"].metadata] = None
    power: Annotated[float | None, *Recipe.model_fields["power"].metadata] = None
    candidates: Literal["center", "neighbors", "all"] | None = None


class DetectionOut(Schema):
    label: str
    score: float
    box: Box
    predictor: int


class ResultOut(Schema):
    image: str
    width: int
    height: int
    detections: list[DetectionOut]
    digest: str = Field(description="The SHA-256 of the model's file, which changes with its weights or thresholds.")
    limit_reached: bool = Field(False, description="Present if the detection limit dropped boxes above the threshold.")
    limit_score: float | None = Field(
        None, description="With `limit_reached`, the highest score that a dropped box may have."
    )
    suggested_tile: int | None = Field(None, description="Present if the image was shrunk so far that tiles may help.")
    preview: str | None = None


class LayersOut(ResultOut):
    layers: list[dict[str, Any]]


class DetectorOut(Schema):
    classes: list[str]
    min_score: float
    class_min_scores: dict[str, float] = Field(description="Thresholds that replace `min_score` for these classes.")
    image_size: int
    tile: int | None
    step: int
    runtime: str
    digest: str


class ImportedOut(Schema):
    id: int
    status: str


class VideoOut(Schema):
    id: int
    run: int | None = Field(alias="run_id")
    name: str
    status: str
    progress: float | None
    error: str
    min_score: float | None
    tile: int | None
    hidden: list[str]
    legend: dict[str, str]
    limit_reached: bool
    damaged_at: float | None = Field(description="The time in seconds of the first damaged frame, if there is one.")
    frames: int
    detections: int
    digest: str = Field(description="The SHA-256 of the model's file. It is empty until the model is loaded.")
    track: bool
    object_counts: dict[str, int] = Field(description="With `track`, the number of unique objects of each class.")


class CrossingsOut(Schema):
    forward: int = Field(description="Rightward for a line that runs downward, and upward for one that runs rightward.")
    backward: int


class TrackOut(Schema):
    track_id: int
    label: str
    first_time: float
    last_time: float
    frames: int
    mean_score: float
    forward: int | None = None
    backward: int | None = None


class CountsOut(Schema):
    width: int
    height: int
    objects: dict[str, int]
    line: Box | None
    crossings: dict[str, CrossingsOut] | None
    tracks: list[TrackOut]
