"""The default backend on a CPU. It runs the traced network without importing torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from detector.detections import Detections
from detector.device import Precision
from detector.inference.backend import Batch
from detector.inference.openvino_graph import OpenVinoGraph, Shape, Variant
from detector.inference.postprocess import suppress_candidates
from detector.inference.preprocess import describe_full_window
from detector.model_card import ModelCard

COMMON_ASPECT_RATIOS = ((4, 3), (3, 2), (16, 9), (3, 4), (2, 3), (9, 16), (1, 1))
# Up to this many images, compiling for each shape costs more time than it saves.
MAX_DYNAMIC_JOB_SIZE = 300


class OpenVinoBackend:
    """A graph that is compiled for one canvas shape is up to 25% faster, but compiling is slow and copies the weights.

    Only the shapes of common aspect ratios therefore get a static variant. All others share a dynamic one.
    """

    name = "OpenVINO"
    device = "cpu"
    # A CPU gains throughput from parallel streams, not from larger batches.
    batch_size = 1

    def __init__(self, graph: bytes, card: ModelCard, precision: Precision, threads: int | None) -> None:
        self.precision = precision
        self.graph = OpenVinoGraph(graph, precision == "bfloat16", threads)
        # Two calls for each stream, so that one call's NMS overlaps the other's inference.
        self.concurrency = 2 * self.graph.stream_count
        self._nms_iou = card.network.nms_iou
        self._static_shapes = _list_static_shapes(card)

    def warm_up(self) -> None:
        for shape in (*self._static_shapes, None):
            self.graph.compile_variant(Variant(shape, stream_count=1))

    def detect(self, batch: Batch, min_score: float) -> list[Detections]:
        return [
            suppress_candidates(candidates, window, min_score, self._nms_iou)
            for window, candidates in zip(batch.windows, self.predict_candidates(batch), strict=True)
        ]

    def predict_candidates(self, batch: Batch) -> list[list[NDArray[Any]]]:
        """Return (N, 4) boxes, (N, C) scores and (N,) predictors for each window."""
        is_small_job = batch.job_size is not None and 1 < batch.job_size <= MAX_DYNAMIC_JOB_SIZE
        # In bfloat16, the dynamic variant rounds differently from the static one that validation scored.
        prefers_static = not is_small_job or self.precision == "bfloat16"
        outputs = []
        for index, window in enumerate(batch.windows):
            inputs: list[NDArray[Any]] = [window.canvas]
            if batch.features:
                inputs.append(batch.features[index].astype(np.float32))
            static_shape = prefers_static and inputs[0].shape in self._static_shapes
            outputs.append(self.graph.run(inputs, static_shape=static_shape, parallel=batch.job_size != 1))
        return outputs


def _list_static_shapes(card: ModelCard) -> set[Shape]:
    if card.network.patches and not card.encoder:
        return set()  # each variant would hold a copy of the transformer
    return {(*describe_full_window(width, height, card.network).shape, 3) for width, height in COMMON_ASPECT_RATIOS}
