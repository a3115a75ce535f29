from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.http import content_disposition_header
from ninja import Field, Query, Router, Schema

from detector.export.formats import ExportFormat
from webapp.core.access import get_request_user
from webapp.datasets.models import Dataset
from webapp.detection.schemas import Threshold
from webapp.exports import services
from webapp.exports.models import ExportMeasurement
from webapp.exports.rpc_requests import ExportRequest
from webapp.exports.sources import ExportSource, find_source
from webapp.jobs.rpc import call_worker
from webapp.releases.api import RELEASE_PATH
from webapp.releases.schemas import MAX_INTEGER

router = Router(tags=["exports"])

RUN_PATH = "/runs/{model:run_id}"
FILE_SUFFIXES = {ExportFormat.ONNX: ".onnx", ExportFormat.RAW_ONNX: "-raw.onnx", ExportFormat.OPENVINO: "-openvino.zip"}


class OnnxOptions(Threshold):
    raw: bool = Field(False, description="The network alone: a fixed shape, float input, no resizing and no NMS.")

    @property
    def export_format(self) -> ExportFormat:
        return ExportFormat.RAW_ONNX if self.raw else ExportFormat.ONNX


class MeasurementIn(Schema):
    dataset: int | None = Field(None, ge=1, le=MAX_INTEGER, description="For AP. By default the run's, if it has one.")


class FormatResult(Schema):
    byte_count: int
    milliseconds: float
    ap: float | None
    ap50: float | None


class MeasurementOut(Schema):
    status: str
    progress: float | None
    error: str
    digest: str
    dataset: int | None = Field(alias="dataset_id")
    split: str
    image_count: int
    is_sample: bool
    hardware: str
    results: dict[str, FormatResult]


@router.get(f"{RUN_PATH}/onnx")
def download_onnx(request: HttpRequest, run_id: str, options: Query[OnnxOptions]) -> HttpResponse:
    """What `immlab export --out model.onnx` writes."""
    return _build_download(find_source(run_id), options.export_format, options)


@router.get(f"{RUN_PATH}/openvino")
def download_openvino(request: HttpRequest, run_id: str, options: Query[Threshold]) -> HttpResponse:
    """What `immlab export --out model.xml` writes, as a ZIP archive."""
    return _build_download(find_source(run_id), ExportFormat.OPENVINO, options)


@router.get(f"{RUN_PATH}/exports", response=MeasurementOut)
def get_measurement(request: HttpRequest, run_id: str) -> ExportMeasurement:
    """The latest measurement of the exports of the model's present weights and thresholds."""
    return _require_measurement(find_source(run_id))


@router.post(f"{RUN_PATH}/exports", response=MeasurementOut)
def measure_exports(request: HttpRequest, run_id: str, body: MeasurementIn) -> ExportMeasurement:
    """Queue a job that measures each export's size, latency and AP."""
    return _start_measurement(request, find_source(run_id), body)


@router.get(f"{RELEASE_PATH}/onnx")
def download_release_onnx(request: HttpRequest, name: str, selector: str, options: Query[OnnxOptions]) -> HttpResponse:
    return _build_download(find_source(name=name, selector=selector), options.export_format, options)


@router.get(f"{RELEASE_PATH}/openvino")
def download_release_openvino(
    request: HttpRequest, name: str, selector: str, options: Query[Threshold]
) -> HttpResponse:
    return _build_download(find_source(name=name, selector=selector), ExportFormat.OPENVINO, options)


@router.get(f"{RELEASE_PATH}/exports", response=MeasurementOut)
def get_release_measurement(request: HttpRequest, name: str, selector: str) -> ExportMeasurement:
    return _require_measurement(find_source(name=name, selector=selector))


@router.post(f"{RELEASE_PATH}/exports", response=MeasurementOut)
def measure_release_exports(request: HttpRequest, name: str, selector: str, body: MeasurementIn) -> ExportMeasurement:
    return _start_measurement(request, find_source(name=name, selector=selector), body)


def _build_download(source: ExportSource, export_format: ExportFormat, options: Threshold) -> HttpResponse:
    content = call_worker(ExportRequest(source.reference, export_format, source.stem, options.min_score))
    headers = {"Content-Disposition": content_disposition_header(True, source.stem + FILE_SUFFIXES[export_format])}
    return HttpResponse(content, content_type="application/octet-stream", headers=headers)


def _require_measurement(source: ExportSource) -> ExportMeasurement:
    if measurement := services.find_measurement(source):
        return measurement
    raise Http404


def _start_measurement(request: HttpRequest, source: ExportSource, body: MeasurementIn) -> ExportMeasurement:
    dataset = get_object_or_404(Dataset, pk=body.dataset) if body.dataset else source.dataset
    return services.start_measurement(get_request_user(request), source, dataset)
