"""The RPC requests that run a model. The web process builds them, and the handlers in `worker.tasks` receive them.

Boxes are (x1, y1, x2, y2) in pixels. A `min_score` or `tile` of None selects the model's own value.
"""

from typing import Any

import msgspec

from webapp.jobs.rpc import Request

JsonObject = dict[str, Any]


class ModelReference(msgspec.Struct, frozen=True):
    key: str  # the key of a run, or the name of a built-in model
    is_training: bool = False


class UploadedImage(msgspec.Struct, tag=True, frozen=True):
    source: bytes  # the content of the file
    name: str


class DatasetImage(msgspec.Struct, tag=True, frozen=True):
    source: str  # the path on the server
    name: str


class DescribeRequest(Request[JsonObject], frozen=True):
    """Loads the model, and returns the fields of `schemas.DetectorOut`."""

    model: ModelReference


class DetectRequest(Request[JsonObject], frozen=True):
    """Returns the fields of `schemas.ResultOut`."""

    model: ModelReference
    image: UploadedImage | DatasetImage
    min_score: float | None = None
    tile: int | None = None
    preview: bool = False


class UploadLayersRequest(Request[JsonObject], frozen=True):
    """Returns the fields of `schemas.LayersOut`."""

    model: ModelReference
    image: UploadedImage
    min_score: float | None = None
    tile: int | None = None
    preview: bool = False


class DatasetLayersRequest(Request[JsonObject], frozen=True):
    """Returns the fields of `schemas.LayersOut`. In a tiled image, `box` selects the tile."""

    model: ModelReference
    image: DatasetImage
    min_score: float | None = None
    box: list[float] | None = None


class MatchingRequest(Request[JsonObject], frozen=True):
    """Returns the matcher's candidates for one ground-truth box. `settings` overrides keys of the model's recipe."""

    model: ModelReference
    image: DatasetImage
    box: list[float]
    settings: JsonObject


class RenderImageRequest(Request[bytes], frozen=True):
    """Returns the image as the model decodes it, encoded as JPEG."""

    model: ModelReference
    image: UploadedImage


class MeasureLatencyRequest(Request[dict[str, float | str]], frozen=True):
    """Returns the median latency in milliseconds for each name in `model_keys`, and `hardware`."""

    model_keys: dict[str, str]
    image_paths: list[str]
