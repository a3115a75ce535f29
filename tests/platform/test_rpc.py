"""Error codes, from an RPC handler through the wire format to the API's error body."""

import msgspec
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from detector.errors import ErrorCode, InputError, InvalidModelError
from webapp.core.errors import Unavailable
from webapp.detection.rpc_requests import DatasetImage, DetectRequest, ModelReference, UploadedImage
from webapp.jobs.rpc import Failure, call_worker
from worker.inference_server import handle_request
from worker.registry import RPC_HANDLERS

pytestmark = pytest.mark.usefixtures("inline_rpc")

MODEL = ModelReference("builtin:voc")


def install_failing_handler(monkeypatch, error):
    def raise_error(request):
        raise error

    monkeypatch.setitem(RPC_HANDLERS, DetectRequest, raise_error)


@pytest.mark.parametrize("image", [UploadedImage(b"/data/a.jpg", "a.jpg"), DatasetImage("/data/a.jpg", "a.jpg")])
def test_the_handler_receives_an_equal_request(monkeypatch, image):
    request = DetectRequest(MODEL, image, min_score=0.5, tile=64)
    monkeypatch.setitem(RPC_HANDLERS, DetectRequest, lambda received: {"is_equal": received == request})
    assert call_worker(request) == {"is_equal": True}


@pytest.mark.parametrize(
    ("error", "status", "code", "detail"),
    [
        (InputError("tile: too small"), 422, "invalid_input", "tile: too small"),
        (InputError("reworded", code=ErrorCode.VIDEO_NOT_IMAGE), 422, "video_not_image", "reworded"),
        (InvalidModelError("a: b.safetensors", "truncated"), 422, "invalid_model", "a: b.safetensors: truncated"),
        (Unavailable("full", code=ErrorCode.DISK_FULL), 503, "disk_full", "full"),
        (KeyError("k"), 503, "internal_error", "Unexpected KeyError: 'k'. The worker's output has the details."),
    ],
)
def test_a_handler_error_reaches_the_api_with_its_code(client, monkeypatch, error, status, code, detail):
    install_failing_handler(monkeypatch, error)
    upload = SimpleUploadedFile("a.jpg", b"content")
    response = client.post("/api/runs/builtin:voc/detect", {"image": upload})
    assert (response.status_code, response.json()) == (status, {"detail": detail, "code": code})


def test_an_unknown_request_type_gets_a_failure_response():
    response = handle_request(msgspec.msgpack.encode({"type": "RequestOfANewerRelease"}))
    assert msgspec.msgpack.decode(response, type=Failure).code == ErrorCode.INTERNAL_ERROR


def test_errors_outside_the_worker_have_codes(client, anonymous):
    responses = [
        anonymous.get("/api/runs"),
        client.get("/api/runs/123456"),
        client.post("/api/runs", "{", content_type="application/json"),
        client.post("/api/runs", {}, content_type="application/json"),
    ]
    codes = [response.json()["code"] for response in responses]
    assert codes == ["unauthorized", "not_found", "bad_request", "invalid_input"]
