"""A fast model taught by an accurate one, and the two side by side."""

from typing import NamedTuple

from django.contrib.auth.models import User
from django.db import transaction

from detector.data.dataset import Dataset
from webapp.core.errors import Conflict
from webapp.detection.rpc_requests import MeasureLatencyRequest
from webapp.jobs.models import Status
from webapp.jobs.rpc import call_worker
from webapp.runs import services as runs
from webapp.runs.models import Run
from webapp.studies.comparison import get_shared_dataset, has_different_val_labels
from webapp.studies.results import score_runs

TIMED_IMAGES = 7
# The student has its teacher's budget and sees the data in the same way.
INHERITED_SETTINGS = ("minutes", "epochs", "patience", "device", "image_size", "tile", "horizontal_flip")


class ModelSummary(NamedTuple):
    role: str  # teacher or student
    id: int
    name: str
    ap: float | None
    ap50: float | None
    ap_of_sample: bool
    detect_ms: float | None
    megabytes: float | None


class TeacherComparison(NamedTuple):
    sides: list[ModelSummary]
    hardware: str | None  # that both were timed on
    same_labels: bool  # whether the two scores compare


@transaction.atomic
def make_fast(user: User, teacher: Run) -> Run:
    """Return the `default` run that `teacher` teaches, which is queued unless it exists. Any user may request it."""
    teacher = teacher.get_queryset().select_for_update().get()
    if not (teacher.can_teach and teacher.dataset):
        raise Conflict("A fast model is made from a finished accurate run whose dataset has not been deleted.")
    return teacher.student or runs.launch(
        user,
        teacher.dataset,
        "default",
        {key: value for key, value in teacher.get_recipe() if key in INHERITED_SETTINGS},
        name=f"{teacher.dataset.name[:120]} · distilled from #{teacher.pk}",
        tags=teacher.tags,
        teacher=teacher.model_path,
        teacher_run=teacher,
    )


def compare_with_teacher(student: Run) -> TeacherComparison:
    runs_by_role = _get_runs_by_role(student)
    timing = student.timing or {}
    sides = [
        ModelSummary(
            role,
            run.pk,
            run.name,
            scored.metrics["ap"],
            scored.metrics["ap50"],
            scored.is_sample("ap"),
            timing.get(role),
            run.model_path.stat().st_size / 1e6 if run.has_model else None,
        )
        for (role, run), scored in zip(runs_by_role.items(), score_runs(runs_by_role.values()), strict=True)
    ]
    pair = list(runs_by_role.values())
    return TeacherComparison(
        sides, timing.get("hardware"), bool(get_shared_dataset(pair)) and not has_different_val_labels(pair)
    )


def measure_latencies(student: Run) -> None:
    """Measure the student and its teacher in turns on the same images, so that load on the machine affects both."""
    runs_by_role = _get_runs_by_role(student)
    if student.status != Status.FINISHED or not student.dataset:
        raise Conflict("The two are timed on the dataset's images, once the fast model has finished.")
    model_keys = {role: run.key for role, run in runs_by_role.items()}
    student.update_fields(timing=time_models(model_keys, student.dataset.load(student.dataset_version)))


def time_models(model_keys: dict[str, str], content: Dataset) -> dict[str, float | str]:
    """Return the median milliseconds for each name in `model_keys` on a few images of `content`, and `hardware`."""
    images = [image for split in ("val", "train", "test") for image in content.indices(split)[:TIMED_IMAGES]]
    return call_worker(MeasureLatencyRequest(model_keys, [str(content.path(image)) for image in images[:TIMED_IMAGES]]))


def _get_runs_by_role(student: Run) -> dict[str, Run]:
    if not student.teacher_run:
        raise Conflict("This run was not distilled from another run, or that one has been deleted.")
    return {"teacher": student.teacher_run, "student": student}
