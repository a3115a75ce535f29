from datetime import datetime
from typing import Any, Literal

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, File, Form, Query, Router, Schema, UploadedFile

from detector.data import health
from detector.data.files.download import CATALOGUE
from webapp.charts.responses import make_figure_response
from webapp.core.access import get_request_user
from webapp.datasets import figures, services, versions
from webapp.datasets.export import build_export_response
from webapp.datasets.models import Dataset, DatasetUpdateJob, Source, Version

router = Router(tags=["datasets"])
_FRAME_SECONDS = Form(1, ge=0.01, le=3600, description="Seconds between the frames that are extracted from a video.")


class PathIn(Schema, extra="forbid"):
    path: str = Field(description="A directory, archive or annotation file on the server.")
    name: str = ""


class DownloadIn(Schema, extra="forbid"):
    name: str = Field(description=f"One of {', '.join(CATALOGUE)}.")


class DatasetOut(Schema):
    id: int
    name: str
    status: Literal["importing", "ready", "failed"] = Field(alias="state")
    source: Source
    progress: float | None = Field(description="The completed fraction of the phase that `message` names.")
    message: str
    error: str
    format: str
    images: int = Field(alias="image_count")
    unlabelled: int = Field(alias="unlabelled_count")
    excluded: int = Field(alias="excluded_count")
    boxes: int = Field(alias="box_count")
    class_count: int
    problem_count: int
    url: str = Field(alias="get_absolute_url", description="The dataset's page.")
    created_at: datetime


class DatasetsOut(Schema):
    datasets: list[DatasetOut]
    count: int


class RereadIn(Schema, extra="forbid"):
    path: str = Field("", description="The directory's new path, if it has moved.")


class UpdateJobOut(Schema):
    id: int
    status: Literal["importing", "ready", "failed"] = Field(alias="state")
    progress: float | None
    message: str
    error: str
    url: str = Field(alias="dataset.get_absolute_url", description="The dataset's page.")


class VersionOut(Schema):
    number: int
    changes: str
    labelled: int = Field(alias="labelled_count")
    boxes: int = Field(alias="box_count")
    class_count: int
    created_at: datetime


class VersionsOut(Schema):
    versions: list[VersionOut]


class ProblemOut(Schema):
    file: str
    message: str
    kind: str


class HealthOut(Schema):
    format: str
    images: int
    boxes: int
    classes: dict[str, int]
    splits: dict[str, int]
    problems: list[ProblemOut]


@router.get("/datasets", response=DatasetsOut)
def list_datasets(
    request: HttpRequest, offset: int = Query(0, ge=0, le=2**31), limit: int = Query(100, ge=1, le=1000)
) -> dict[str, Any]:
    """Lists the datasets, newest first."""
    datasets = Dataset.objects.order_by("-pk")
    return {"datasets": list(datasets[offset : offset + limit]), "count": datasets.count()}


@router.post("/datasets", response=DatasetOut)
def add_dataset(request: HttpRequest, body: PathIn) -> Dataset:
    """Queues the import of a server path. The files are read in place, and never changed."""
    return services.add_path(get_request_user(request), body.path, body.name)


@router.post("/datasets/upload", response=DatasetOut)
def upload_dataset(
    request: HttpRequest, file: File[list[UploadedFile]], name: Form[str] = "", frame_seconds: float = _FRAME_SECONDS
) -> Dataset:
    """Queues the import of a zip or tar file, or of images, videos and label files: repeat `file` for each."""
    return services.add_upload(get_request_user(request), file, name, frame_seconds)


@router.post("/datasets/download", response=DatasetOut)
def download_dataset(request: HttpRequest, body: DownloadIn) -> Dataset:
    """Queues the download of a public dataset from its publisher."""
    return services.add_download(get_request_user(request), body.name)


@router.post("/datasets/synthetic", response=DatasetOut)
def add_synthetic_dataset(request: HttpRequest) -> Dataset:
    """Returns the small synthetic dataset, and queues its generation if it does not exist."""
    return services.add_synthetic(get_request_user(request))


@router.get("/datasets/{int:dataset_id}", response=DatasetOut)
def get_dataset(request: HttpRequest, dataset_id: int) -> Dataset:
    return get_object_or_404(Dataset, pk=dataset_id)


@router.delete("/datasets/{int:dataset_id}", response={204: None})
def delete_dataset(request: HttpRequest, dataset_id: int) -> HttpResponse:
    """Also cancels an import. Files on a server path are kept. 409 while a run on it is queued or training."""
    services.delete_dataset(get_request_user(request), get_object_or_404(Dataset, pk=dataset_id))
    return HttpResponse(status=204)


@router.get("/datasets/{int:dataset_id}/health", response=HealthOut)
def get_dataset_health(request: HttpRequest, dataset_id: int) -> HttpResponse:
    """Returns the report that `immlab check --json` prints, for the current labels."""
    return make_figure_response(health.summarize_dataset(get_object_or_404(Dataset, pk=dataset_id).load()))


@router.get("/datasets/{int:dataset_id}/statistics")
def get_dataset_statistics(request: HttpRequest, dataset_id: int) -> dict[str, Any]:
    """Returns, by class and in total, the mean and standard deviation of width, height, scale and aspect ratio."""
    overview = figures.read_overview(get_object_or_404(Dataset, pk=dataset_id))
    return {key: overview[key] for key in ("classes", "total")}


@router.post("/datasets/{int:dataset_id}/images", response=UpdateJobOut)
def add_images(
    request: HttpRequest, dataset_id: int, file: File[list[UploadedFile]], frame_seconds: float = _FRAME_SECONDS
) -> DatasetUpdateJob:
    """Queues images, videos, label files or archives to be added to the dataset, which creates a version."""
    return services.add_files(get_request_user(request), get_object_or_404(Dataset, pk=dataset_id), file, frame_seconds)


@router.post("/datasets/{int:dataset_id}/read", response=UpdateJobOut)
def reread_dataset(request: HttpRequest, dataset_id: int, body: RereadIn) -> DatasetUpdateJob:
    """Queues a job that reads the dataset's directory on the server again, which creates a version."""
    return services.reread_directory(get_request_user(request), get_object_or_404(Dataset, pk=dataset_id), body.path)


@router.get("/datasets/{int:dataset_id}/intakes/{int:intake_id}", response=UpdateJobOut)
def get_update_job(request: HttpRequest, dataset_id: int, intake_id: int) -> DatasetUpdateJob:
    """Returns the status of a job that adds files or reads the directory again."""
    return get_object_or_404(DatasetUpdateJob, dataset=get_object_or_404(Dataset, pk=dataset_id), pk=intake_id)


@router.get("/datasets/{int:dataset_id}/versions", response=VersionsOut)
def list_versions(request: HttpRequest, dataset_id: int) -> dict[str, Any]:
    """Lists the versions, newest first."""
    return {"versions": list(get_object_or_404(Dataset, pk=dataset_id).versions.all())}


@router.post("/datasets/{int:dataset_id}/versions", response=VersionOut)
def create_version(request: HttpRequest, dataset_id: int) -> Version:
    """Returns the latest version, after creating one if the labels have changed."""
    return versions.ensure_current_version(get_request_user(request), get_object_or_404(Dataset, pk=dataset_id))


@router.post("/datasets/{int:dataset_id}/versions/{int:number}/restore", response=VersionOut)
def restore_version(request: HttpRequest, dataset_id: int, number: int) -> Version:
    """Creates a new version with the labels of an earlier one."""
    return versions.restore_version(get_request_user(request), get_object_or_404(Dataset, pk=dataset_id), number)


@router.get("/datasets/{int:dataset_id}/export")
def export_dataset(
    request: HttpRequest,
    dataset_id: int,
    to: Literal["coco", "yolo", "voc"] = "coco",
    version: int | None = Query(None, ge=1, le=2**31 - 1, description="By default, the current labels."),
    images: bool = True,
) -> StreamingHttpResponse:
    """Returns a zip of the labelled images, as `immlab convert` writes them."""
    return build_export_response(get_object_or_404(Dataset, pk=dataset_id), version, to, images)
