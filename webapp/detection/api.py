import io
from pathlib import Path
from typing import Any

import msgspec
from django.http import FileResponse, Http404, HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404
from django.utils.http import content_disposition_header
from ninja import File, Query, Router, Status, UploadedFile
from whitenoise.middleware import WhiteNoiseMiddleware  # type: ignore[import-untyped]
from whitenoise.responders import StaticFile  # type: ignore[import-untyped]

from detector.model_card import serialize_shareable_model
from webapp.core.access import get_request_user
from webapp.core.csv import build_csv_response
from webapp.core.errors import Conflict
from webapp.core.text import make_model_file_stem
from webapp.detection import counts, rpc_requests, schemas, services
from webapp.detection.inspector import get_ground_truth_box, load_dataset_with_image
from webapp.detection.models import Video
from webapp.detection.services import Model, find_model
from webapp.jobs import models as jobs
from webapp.jobs.rpc import call_worker
from webapp.runs.models import Run

router = Router(tags=["detection"])


@router.get("/runs/{model:run_id}/detector", response=schemas.DetectorOut)
def describe_detector(request: HttpRequest, run_id: str) -> Any:
    """The model's classes and default threshold. This also loads it, so the first detection is quick."""
    return call_worker(rpc_requests.DescribeRequest(find_model(run_id).to_reference()))


@router.post("/runs/{model:run_id}/detect", response=schemas.ResultOut)
def detect(request: HttpRequest, run_id: str, image: File[UploadedFile], options: Query[schemas.DetectOptions]) -> Any:
    """Detect in one image with the run's latest checkpoint, or with `builtin:voc`. The image is not stored."""
    model = find_model(run_id).to_reference()
    result = call_worker(rpc_requests.DetectRequest(model, services.read_image(image), **options.dict()))
    # Validating each box against the schema would take longer than the detection.
    return HttpResponse(msgspec.json.encode(result), content_type="application/json")


@router.post("/runs/{model:run_id}/layers", response=schemas.LayersOut, exclude_unset=True)
def upload_layers(
    request: HttpRequest, run_id: str, image: File[UploadedFile], options: Query[schemas.DetectOptions]
) -> Any:
    """The detections in any image, with its grids, activation heat map and proposals before NMS."""
    model = find_model(run_id).to_reference()
    return call_worker(rpc_requests.UploadLayersRequest(model, services.read_image(image), **options.dict()))


@router.post("/runs/{model:run_id}/picture")
def full_picture(request: HttpRequest, run_id: str, image: File[UploadedFile]) -> HttpResponse:
    """Any image as the model reads it, as a JPEG of up to 16,384 pixels a side."""
    model = find_model(run_id).to_reference()
    content = call_worker(rpc_requests.RenderImageRequest(model, services.read_image(image)))
    return HttpResponse(content, content_type="image/jpeg")


@router.get("/runs/{int:run_id}/images/{int:index}/layers", response=schemas.LayersOut, exclude_unset=True)
def dataset_layers(request: HttpRequest, run_id: int, index: int, options: Query[schemas.LayerOptions]) -> Any:
    """The detections and layers for an image of the run's dataset."""
    run = get_object_or_404(Run, pk=run_id)
    dataset = load_dataset_with_image(run, index)
    image = rpc_requests.DatasetImage(str(dataset.path(index)), dataset.files[index])
    box = None if options.box is None else get_ground_truth_box(dataset, index, options.box)
    return call_worker(
        rpc_requests.DatasetLayersRequest(Model.from_run(run).to_reference(), image, options.min_score, box)
    )


@router.get("/runs/{int:run_id}/images/{int:index}/matching", response=dict[str, Any])
def matching(request: HttpRequest, run_id: int, index: int, options: Query[schemas.MatchingOptions]) -> Any:
    """For one ground-truth box: its candidate cells, and each predictor's best proposal, IoU and probability."""
    run = get_object_or_404(Run, pk=run_id)
    dataset = load_dataset_with_image(run, index)
    image = rpc_requests.DatasetImage(str(dataset.path(index)), dataset.files[index])
    box = get_ground_truth_box(dataset, index, options.box)
    settings = options.dict(exclude={"box"}, exclude_none=True)
    return call_worker(rpc_requests.MatchingRequest(Model.from_run(run).to_reference(), image, box, settings))


@router.get("/runs/{model:run_id}/model")
def download_model(request: HttpRequest, run_id: str) -> FileResponse:
    """The latest checkpoint as one safetensors file, which another installation can import.

    It holds no server path and no thumbnail of a training image.
    """
    model = find_model(run_id)
    name = f"{make_model_file_stem(model.name)}.safetensors"
    return FileResponse(io.BytesIO(serialize_shareable_model(model.file)), as_attachment=True, filename=name)


@router.post("/models", response=schemas.ImportedOut)
def import_model(request: HttpRequest, model: File[UploadedFile]) -> Run:
    """Turn a downloaded safetensors file into a finished run."""
    return services.import_model(get_request_user(request), model)


@router.post("/runs/{model:run_id}/videos", response=schemas.VideoOut)
def add_video(
    request: HttpRequest, run_id: str, video: File[UploadedFile], options: Query[schemas.VideoOptions]
) -> Video:
    """Queue a video. Its status tells when the annotated file and the detections are ready."""
    return services.add_video(get_request_user(request), find_model(run_id), video, options)


@router.get("/videos/{int:video_id}", response=schemas.VideoOut)
def get_video(request: HttpRequest, video_id: int) -> Video:
    return get_object_or_404(services.list_visible_videos(get_request_user(request)), pk=video_id)


@router.delete("/videos/{int:video_id}", response={204: None})
def delete_video(request: HttpRequest, video_id: int) -> Status[None]:
    """Stop the work on a video, and remove its files."""
    get_video(request, video_id).delete()
    return Status(204, None)


@router.get("/videos/{int:video_id}/annotated")
def annotated_video(request: HttpRequest, video_id: int) -> HttpResponseBase:
    """An H.264 MP4 with the boxes drawn in."""
    video = _get_finished_video(request, video_id)
    return _serve_file(request, video.annotated_path, "video/mp4", f"{Path(video.name).stem}.detected.mp4")


@router.get("/videos/{int:video_id}/detections")
def video_detections(request: HttpRequest, video_id: int) -> HttpResponseBase:
    """A JSON list with one object for each frame."""
    video = _get_finished_video(request, video_id)
    return _serve_file(request, video.json_path, "application/json", f"{Path(video.name).stem}.json")


@router.get("/videos/{int:video_id}/counts", response=schemas.CountsOut, exclude_unset=True)
def video_counts(request: HttpRequest, video_id: int, options: Query[schemas.CountOptions]) -> Any:
    """The unique objects of each class, the crossings of any line, and each track of a tracked video."""
    tracks = counts.load_tracks(get_video(request, video_id))
    return counts.describe_counts(tracks, counts.parse_line(options.line))


@router.get("/videos/{int:video_id}/tracks.csv")
def video_tracks_csv(request: HttpRequest, video_id: int, options: Query[schemas.CountOptions]) -> HttpResponse:
    """One row for each track of a tracked video."""
    video = get_video(request, video_id)
    header, rows = counts.load_tracks(video).tabulate_tracks(counts.parse_line(options.line))
    return build_csv_response(f"{Path(video.name).stem}.tracks.csv", header, rows)


def _get_finished_video(request: HttpRequest, video_id: int) -> Video:
    video = get_video(request, video_id)
    if video.status != jobs.Status.FINISHED:
        raise Conflict(f"{video.name} is {video.status}, so it has no results.")
    return video


def _serve_file(request: HttpRequest, path: Path, content_type: str, name: str) -> HttpResponseBase:
    """Serve through WhiteNoise, because players seek with range requests, which `FileResponse` does not support."""
    if not path.is_file():
        raise Http404
    headers = {"Content-Type": content_type, "Accept-Ranges": "bytes"} | _build_attachment_headers(name)
    response: HttpResponseBase = WhiteNoiseMiddleware.serve(StaticFile(str(path), list(headers.items())), request)
    return response


def _build_attachment_headers(name: str) -> dict[str, str]:
    return {"Content-Disposition": str(content_disposition_header(True, name))}
