"""Runs models for the web app: detection and inspection as RPCs, and videos as jobs.

A model key is the key of a run, the name of a ready model, or `MODEL_KEY_PREFIX` and the key of a release.
"""

import base64
import functools
import threading
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from detector.run_directory import READY_MODELS, find_model_file
from webapp.detection import rpc_requests
from webapp.detection.digests import get_model_digest
from webapp.detection.models import Video
from webapp.jobs.attempts import Attempt
from webapp.releases.models import MODEL_KEY_PREFIX, Release
from webapp.runs.models import Run
from worker.registry import register_job_task, register_rpc_handler

if TYPE_CHECKING:
    from detector import Detector
    from detector.inspection.tile_inspector import TileInspector

MODEL_CACHE_SIZE = 4
PREVIEW_MAX_SIDE = 2560
RENDER_MAX_SIDE = 16_384  # browsers fail on larger images

Document = dict[str, Any]
RequestImage = rpc_requests.UploadedImage | rpc_requests.DatasetImage


def get_model_path(model_key: str) -> Path:
    if model_key.startswith(MODEL_KEY_PREFIX):
        return find_model_file(Release(key=model_key.removeprefix(MODEL_KEY_PREFIX)).directory)
    return find_model_file(model_key if model_key in READY_MODELS else Run(key=model_key).directory)


class LoadedModel(NamedTuple):
    detector: Detector
    digest: str
    checkpoint_stamp: object


class ModelCache:
    """Holds the most recently used detectors, and reloads one when training has replaced its file."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, bool], LoadedModel] = {}
        self._load_locks: defaultdict[tuple[str, bool], threading.Lock] = defaultdict(threading.Lock)
        self._entries_lock = threading.Lock()

    def get_detector(self, model_key: str, use_torch: bool) -> Detector:
        return self.get_model(model_key, use_torch).detector

    def get_model(self, model_key: str, use_torch: bool) -> LoadedModel:
        from detector import Detector
        from detector.inference.conversion import read_checkpoint_stamp

        model_path = get_model_path(model_key)
        cache_key = model_key, use_torch
        # Simultaneous requests load their model once, and do not block requests for other models.
        with self._load_locks[cache_key]:
            model = self._entries.get(cache_key)
            # A file that is replaced during the load is loaded again, so the digest always describes the detector.
            while model is None or model.checkpoint_stamp != read_checkpoint_stamp(model_path):
                stamp = read_checkpoint_stamp(model_path)
                detector = Detector.load(model_path, runtime="pytorch" if use_torch else "auto")
                model = LoadedModel(detector, get_model_digest(model_path), stamp)
            with self._entries_lock:
                self._entries.pop(cache_key, None)
                self._entries[cache_key] = model
                for expired_key in list(self._entries)[:-MODEL_CACHE_SIZE]:
                    del self._entries[expired_key]
        return model


MODELS = ModelCache()


@register_rpc_handler(rpc_requests.DescribeRequest)
def describe_model(request: rpc_requests.DescribeRequest) -> Document:
    # Training soon replaces its checkpoint, so converting it would cost more time than it saves.
    detector, digest, _ = MODELS.get_model(request.model.key, use_torch=request.model.is_training)
    detector.warm_up()
    card = detector.card.model_dump(include={"classes", "min_score", "class_min_scores", "step", "tile"})
    return card | {"image_size": detector.card.image_size, "runtime": detector.runtime_name, "digest": digest}


@register_rpc_handler(rpc_requests.DetectRequest)
def detect_objects(request: rpc_requests.DetectRequest) -> Document:
    detector, digest, _ = MODELS.get_model(request.model.key, use_torch=request.model.is_training)
    if isinstance(request.image, rpc_requests.DatasetImage):
        detector = detector.with_feature_cache()
    result = detector.detect(request.image.source, request.min_score, tile=request.tile, name=request.image.name)
    return result.as_dict() | {"digest": digest} | (_build_preview(detector, request.image) if request.preview else {})


@register_rpc_handler(rpc_requests.UploadLayersRequest)
def describe_upload_layers(request: rpc_requests.UploadLayersRequest) -> Document:
    from detector.inspection.tile_inspector import TileInspector

    detector, digest, _ = MODELS.get_model(request.model.key, use_torch=True)
    inspector = TileInspector(detector, detector.preprocess(request.image.source, request.image.name, request.tile))
    layers = inspector.describe_layers(request.min_score, None)
    return layers | {"digest": digest} | (_build_preview(detector, request.image) if request.preview else {})


@register_rpc_handler(rpc_requests.DatasetLayersRequest)
def describe_dataset_layers(request: rpc_requests.DatasetLayersRequest) -> Document:
    detector, digest, _ = MODELS.get_model(request.model.key, use_torch=True)
    inspector = _get_inspector(detector, request.image.source, request.image.name)
    return inspector.describe_layers(request.min_score, request.box) | {"digest": digest}


@register_rpc_handler(rpc_requests.MatchingRequest)
def describe_matching(request: rpc_requests.MatchingRequest) -> Document:
    detector = MODELS.get_detector(request.model.key, use_torch=True)
    default_settings = detector.card.recipe.model_dump(include={"inflation", "power", "candidates"})
    inspector = _get_inspector(detector, request.image.source, request.image.name)
    return inspector.describe_matching(request.box, **default_settings | request.settings)


@register_rpc_handler(rpc_requests.RenderImageRequest)
def render_image(request: rpc_requests.RenderImageRequest) -> bytes:
    detector = MODELS.get_detector(request.model.key, use_torch=request.model.is_training)
    return _render_jpeg(detector, request.image, RENDER_MAX_SIDE)


@register_job_task(Video)
def process_video(attempt: Attempt[Video]) -> None:
    from detector import Detector
    from detector.inference.drawing import build_legend
    from detector.inference.options import resolve_options
    from detector.inference.video import annotate_video
    from detector.tracking.table import TrackRecorder

    video = attempt.job
    attempt.report_progress(None, "Loading the model")
    detector = Detector.load(video.get_model())
    min_score = resolve_options(detector.card, video.min_score).requested_min_score
    attempt.save(min_score=min_score, digest=get_model_digest(find_model_file(video.get_model())))
    paths = video.upload_path, video.annotated_path, video.json_path
    frames = annotate_video(
        detector, *paths, min_score, video.name, tile=video.tile, hidden=video.hidden, track=video.track
    )
    recorder = TrackRecorder()
    frame_count = 0
    detection_count = 0
    detected_classes = set[str]()
    limit_reached = False
    with closing(frames):
        for frame_count, frame in enumerate(frames, 1):
            detection_count += len(frame.result)
            detected_classes.update(detection.label for detection in frame.result)
            limit_reached |= frame.result.limit_reached
            if video.track:
                recorder.add_frame(frame)
            if frame.damaged and video.damaged_at is None:
                attempt.save(damaged_at=frame.time)
            attempt.report_progress(frame.progress, f"Frame {frame_count:,}")
    if video.track:
        tracks = recorder.build_table()
        tracks.save(video.tracks_path)
        attempt.save(object_counts=tracks.count_objects())
    legend = build_legend(detector.classes, detected_classes)
    attempt.save(frames=frame_count, detections=detection_count, legend=legend, limit_reached=limit_reached)


@functools.lru_cache(2)
def _get_inspector(detector: Detector, path: str, name: str) -> TileInspector:
    """The result is cached, because dragging a slider sends many requests for one image."""
    from detector.inspection.tile_inspector import TileInspector

    return TileInspector(detector, detector.preprocess(path, name))


def _build_preview(detector: Detector, image: RequestImage) -> Document:
    content = base64.b64encode(_render_jpeg(detector, image, PREVIEW_MAX_SIDE)).decode()
    return {"preview": f"data:image/jpeg;base64,{content}"}


def _render_jpeg(detector: Detector, image: RequestImage, max_side: int) -> bytes:
    from detector.data.images import encode_jpeg

    return encode_jpeg(
        detector.read_image(image.source, image.name, max_side // 2).pixels, longer_side=max_side, quality=90
    )
