from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, File, Form, Router, Schema, UploadedFile

from detector.evaluation.results import ImageIdKind
from webapp.core.access import get_request_user
from webapp.datasets.models import Dataset
from webapp.evaluations import predictions
from webapp.imports import services
from webapp.runs.models import Run
from webapp.runs.schemas import RunOut

router = Router(tags=["runs"])


class FollowIn(Schema, extra="forbid"):
    path: str = Field(description="A run directory on the server.")
    name: str = ""


@router.post("/runs/follow", response=RunOut)
def follow_run(request: HttpRequest, body: FollowIn) -> Run:
    """Imports a run that was trained by the command or from Python, and follows it while it trains."""
    return services.import_path(get_request_user(request), body.path, body.name)


@router.post("/runs/upload", response=RunOut)
def upload_run(request: HttpRequest, files: File[list[UploadedFile]], name: Form[str] = "") -> Run:
    """Imports a run from the files of its directory, or from one archive of it."""
    return services.import_upload(get_request_user(request), files, name)


@router.post("/datasets/{int:dataset_id}/predictions", response=RunOut)
def add_predictions(
    request: HttpRequest,
    dataset_id: int,
    file: File[list[UploadedFile]],
    name: Form[str] = "",
    image_ids: Form[ImageIdKind | None] = None,
) -> Run:
    """Adds another model's predictions as a finished run without weights.

    `file` is COCO results, a CSV file with scores, or YOLO or KITTI files with scores: repeated, or as one archive.
    """
    dataset = get_object_or_404(Dataset, pk=dataset_id)
    return predictions.add_predictions(get_request_user(request), dataset, file, name, image_ids)
