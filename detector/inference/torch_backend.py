"""The backend for GPUs, and for CPUs where a network cannot be traced or tracing would cost more than it saves."""

import logging
import threading

import numpy as np
import torch
from torch import Tensor

from detector.boxes import compute_sizes
from detector.detections import Detections
from detector.device import Precision, disable_tf32
from detector.inference.backend import Batch
from detector.inference.torch_nms import suppress_batch
from detector.model.backbone import PATCHES
from detector.model.network import Candidates, Network

GPU_BATCH_SIZE = 32
MAX_BATCH_PIXELS = 16 << 20
# cuDNN builds a plan for each new input shape, so a batch of several windows is padded to a multiple of this size.
BATCH_SIZE_STEP = 8

# 16-bit inference is compared with float32 on the first windows, on the highest-scoring candidates of each. A candidate
# agrees if its edges are within a fraction of its longer side, and its scores within an absolute tolerance.
CHECKED_WINDOW_COUNT = 8
CHECKED_CANDIDATE_COUNT = 20
EDGE_TOLERANCE = 0.02
SCORE_TOLERANCE = 0.02
MIN_AGREEING_FRACTION = 0.9

logger = logging.getLogger(__name__)


class TorchBackend:
    """Runs in `precision`, and switches permanently to float32 if 16-bit results overflow or differ from float32."""

    name = "PyTorch"
    # One batch is copied and merged on the host while the other runs.
    concurrency = 2

    def __init__(self, network: Network, device: str, precision: Precision = "float32") -> None:
        self.device = device
        self.precision = precision
        self.batch_size = 1 if device == "cpu" else GPU_BATCH_SIZE
        if device != "cpu":
            disable_tf32()
        network.backbone = network.backbone.build_fused_copy()
        self.network: Network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._max_batch_pixels = MAX_BATCH_PIXELS
        self._checked_window_count = 0
        # Bounds device memory to that of one batch, and guards `precision`.
        self._device_lock = threading.Lock()

    @torch.inference_mode()
    def warm_up(self) -> None:
        canvases = torch.zeros((1, 64, 64, 3), dtype=torch.uint8, device=self.device)
        with self._device_lock:
            self._run_network(canvases, None, self.precision)

    @torch.inference_mode()
    def detect(self, batch: Batch, min_score: float) -> list[Detections]:
        height, width = batch.windows[0].shape
        detections: list[Detections] = []
        while len(detections) < len(batch.windows):
            max_count = max(1, self._max_batch_pixels // (height * width))
            rows = slice(len(detections), len(detections) + max_count)
            chunk = Batch(batch.windows[rows], batch.features and batch.features[rows])
            padded_count = min(max_count, _round_up_batch_size(len(chunk.windows)))
            try:
                detections += self._detect_chunk(chunk, padded_count, min_score)
            except torch.OutOfMemoryError:
                if padded_count == 1:
                    raise
                self._max_batch_pixels = padded_count // 2 * height * width
        return detections

    def _detect_chunk(self, batch: Batch, padded_count: int, min_score: float) -> list[Detections]:
        window_count = len(batch.windows)
        shape = (padded_count, *batch.windows[0].shape, 3)
        # Pinned memory lets the copy to the GPU run asynchronously.
        canvases = torch.empty(shape, dtype=torch.uint8, pin_memory=self.device != "cpu")
        buffer = canvases.numpy()
        for index, window in enumerate(batch.windows):
            buffer[index] = window.canvas
        buffer[window_count:] = 0
        features = None
        if batch.features:
            padding = [batch.features[0]] * (padded_count - window_count)
            features = torch.from_numpy(np.stack([*batch.features, *padding]))
        with self._device_lock:
            canvases = canvases.to(self.device, non_blocking=True)
            features = None if features is None else features.to(self.device).float()
            candidates = self._predict_checked(canvases, features, window_count)
            return suppress_batch(candidates, batch.windows, min_score, self.network.spec.nms_iou)

    def _predict_checked(self, canvases: Tensor, features: Tensor | None, window_count: int) -> Candidates:
        """Return the candidates of the first `window_count` canvases. The remainder is padding."""
        candidates = _take_first(self._run_network(canvases, features, self.precision), window_count)
        if self.precision == "float32":
            return candidates
        is_valid = bool((candidates.boxes.sum() + candidates.scores.sum()).isfinite())
        if is_valid and self._checked_window_count < CHECKED_WINDOW_COUNT:
            count = min(window_count, CHECKED_WINDOW_COUNT)
            expected = self._run_network(canvases[:count], None if features is None else features[:count], "float32")
            is_valid = compute_agreement(_take_first(candidates, count), expected) >= MIN_AGREEING_FRACTION
            self._checked_window_count += count
        if is_valid:
            return candidates
        logger.warning("This model's %s results differ from float32, so it now runs in float32.", self.precision)
        self.precision = "float32"
        return _take_first(self._run_network(canvases, features, "float32"), window_count)

    def _run_network(self, canvases: Tensor, features: Tensor | None, precision: Precision) -> Candidates:
        """Run the network on (B, H, W, 3) uint8 canvases and, optionally, their (B, h, w, C) encoder features."""
        maps = self.network.normalize(canvases)
        if features is not None:
            maps[PATCHES] = features.permute(0, 3, 1, 2)
        dtype = None if precision == "float32" else getattr(torch, precision)
        with torch.autocast(canvases.device.type, dtype, enabled=dtype is not None):
            neck_maps, predictions = self.network.predict(self.network.backbone(maps))
        # Box coordinates need float32.
        return self.network.build_candidates(neck_maps, predictions)


def compute_agreement(actual: Candidates, expected: Candidates) -> float:
    """Return the fraction of the highest-scoring `expected` candidates that have a close `actual` candidate.

    Rows are matched by value, because the order of Faster R-CNN's regions depends on rounding.
    """
    best_scores, best_labels = expected.scores.max(2)
    scores, rows = best_scores.topk(min(CHECKED_CANDIDATE_COUNT, best_scores.shape[1]))
    boxes = expected.boxes.gather(1, rows[..., None].expand(-1, -1, 4))
    labels = best_labels.gather(1, rows)
    # (B, K, N) from here on, for K checked and N actual candidates.
    actual_scores = actual.scores.transpose(1, 2).gather(1, labels[..., None].expand(-1, -1, actual.scores.shape[1]))
    edge_errors = (boxes[:, :, None] - actual.boxes[:, None]).abs().amax(3)
    is_close = edge_errors <= EDGE_TOLERANCE * compute_sizes(boxes).amax(2, keepdim=True)
    is_close &= (actual_scores - scores[..., None]).abs() <= SCORE_TOLERANCE
    return float(is_close.any(2).float().mean())


def _round_up_batch_size(window_count: int) -> int:
    return 1 if window_count == 1 else -(-window_count // BATCH_SIZE_STEP) * BATCH_SIZE_STEP


def _take_first(candidates: Candidates, count: int) -> Candidates:
    return Candidates(*(tensor[:count] for tensor in candidates))
