from detector.export.formats import ExportFormat
from webapp.detection.rpc_requests import ModelReference
from webapp.jobs.rpc import Request


class ExportRequest(Request[bytes], frozen=True):
    """Returns an ONNX file, or for OpenVINO a ZIP archive of files that are named `stem`."""

    model: ModelReference
    export_format: ExportFormat
    stem: str
    min_score: float | None = None
