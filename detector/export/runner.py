"""Runs an exported file on decoded images, in the runtime that its format is for, so that it can be measured."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detector.cpu import get_cpu_count
from detector.data.images import Image
from detector.detections import Detections
from detector.export.formats import ExportFormat
from detector.export.onnx_model import export_onnx
from detector.export.openvino_model import write_openvino
from detector.export.raw_model import export_raw_onnx
from detector.inference.openvino_graph import import_openvino
from detector.inference.options import resolve_options
from detector.inference.postprocess import merge_windows, suppress_candidates
from detector.inference.preprocess import split_into_windows
from detector.model_card import read_card
from detector.tiling.windows import Window, build_tiled_windows

type RunFile = Callable[[NDArray[Any]], Sequence[NDArray[Any]]]


class ExportRunner:
    """Writes one export of a model to a directory, and detects with that file on the CPU in float32."""

    def __init__(
        self, model_path: Path, export_format: ExportFormat, directory: Path, min_score: float | None = None
    ) -> None:
        self._card = read_card(model_path)
        self._options = resolve_options(self._card, min_score)
        self._is_raw = export_format == ExportFormat.RAW_ONNX
        content = (export_raw_onnx if self._is_raw else export_onnx)(model_path, min_score)
        if export_format == ExportFormat.OPENVINO:
            self.byte_count = sum(path.stat().st_size for path in write_openvino(content, directory / "model.xml"))
            self._run_file = _load_in_openvino(directory / "model.xml")
        else:
            self.byte_count = (directory / "model.onnx").write_bytes(content)
            self._run_file = _load_in_onnxruntime(directory / "model.onnx")

    def detect(self, image: Image) -> Detections:
        """Return the detections in a full-size image. immlab's own code does the steps that the file lacks."""
        options = self._options
        windows = self._split_image(image)
        parts = [(self._run_raw if self._is_raw else self._run_complete)(window) for window in windows]
        if not self._is_raw and len(windows) == 1:
            return parts[0]
        detections = merge_windows(windows, parts, options.min_score, options.multi_label).detections
        return detections.take(options.filter_mask(detections.scores, detections.labels))

    def _split_image(self, image: Image) -> list[Window]:
        tile = self._options.tile
        if self._is_raw:
            return split_into_windows(image, self._card.network.model_copy(update={"square": True}), tile)
        # The file does the resizing, so the windows keep the image's resolution.
        window_size = tile or max(image.width, image.height)
        return build_tiled_windows(image, window_size, window_size)

    def _run_raw(self, window: Window) -> Detections:
        boxes, scores = self._run_file(np.ascontiguousarray(window.canvas.transpose(2, 0, 1)[None], np.float32))
        candidates = boxes[0], scores[0], np.zeros(boxes.shape[1], np.int64)
        return suppress_candidates(candidates, window, self._options.min_score, self._card.network.nms_iou)

    def _run_complete(self, window: Window) -> Detections:
        assert window.read_pixels
        samples: NDArray[Any] = np.ascontiguousarray(window.read_pixels())
        if self._card.white_level is not None:
            level_step = (self._card.white_level - self._card.black_level) / 255
            samples = (self._card.black_level + level_step * samples).astype(np.float32)
        detections = Detections(*self._run_file(samples))
        return detections._replace(boxes=np.divide(detections.boxes, np.tile(window.scale, 2), dtype=np.float32))


def _load_in_onnxruntime(path: Path) -> RunFile:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = get_cpu_count()
    options.log_severity_level = 3  # errors only
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda image: session.run(None, {"image": image})


def _load_in_openvino(path: Path) -> RunFile:
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": get_cpu_count(), "ENABLE_CPU_PINNING": False}
    compiled = import_openvino().Core().compile_model(path, "CPU", options)
    return lambda image: compiled(image).to_tuple()
