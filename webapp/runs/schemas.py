from datetime import datetime
from typing import Any

from ninja import Field, Schema

from webapp.jobs.models import Status
from webapp.runs.models import Run


class LaunchIn(Schema, extra="forbid"):
    dataset: int
    recipe: str = Field("default", description="A named recipe; see /api/recipes.")
    set: dict[str, Any] = Field({}, description="Values that replace the recipe's.", examples=[{"predictors": 9}])
    name: str = ""
    tags: list[str] = []
    start_from: int | None = Field(None, description="The id of a run whose weights this one starts from.")
    teacher: int | None = Field(None, description="The id of a run that this one learns from.")


class EditIn(Schema, extra="forbid"):
    name: str | None = None
    tags: list[str] | None = None


class RunBrief(Schema):
    id: int
    name: str
    tags: list[str]
    status: Status
    owner: str | None = Field(None, alias="owner.username")
    dataset: int | None = Field(alias="dataset_id")
    dataset_name: str
    dataset_version: int
    recipe_name: str
    step: int
    progress: float | None
    ap50: float | None
    ap50_sampled: bool = Field(description="Whether ap50 is of a sample of the validation images.")
    imported: bool = Field(description="Whether it was trained outside the app.")
    is_predictions: bool = Field(description="Whether it holds another model's predictions, and no weights.")
    created_at: datetime


class RunOut(RunBrief):
    recipe: dict[str, Any] = Field(description="The settings as they were requested.")
    resolved_recipe: dict[str, Any] = Field(description="The settings in use, with `auto` resolved once it trains.")
    summary: dict[str, Any] | None
    seconds_left: float | None
    message: str = Field(description="What it is doing, when that is not a training step.")
    error: str
    stop_requested: bool
    attempts: int
    worker: str
    queue_position: int | None = Field(alias="get_queue_position")
    waiting_reason: str = Field(description="Why no worker can take it, if so.")
    has_model: bool
    teacher: int | None = Field(alias="teacher_run_id")
    last_seq: int
    started_at: datetime | None
    ended_at: datetime | None

    @staticmethod
    def resolve_seconds_left(run: Run) -> float | None:
        return run.seconds_left if run.status == Status.RUNNING else None


class RunsOut(Schema):
    runs: list[RunBrief]
    count: int


class EventOut(Schema, extra="allow"):
    seq: int
    step: int
    time: float = Field(description="Unix seconds.")
    kind: str


class EventsOut(Schema):
    events: list[EventOut]
    more: bool = Field(description="Ask again from the last seq for the rest.")
