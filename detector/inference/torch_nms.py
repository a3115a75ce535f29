"""`postprocess.suppress_candidates` for a batch of tensors. On a GPU, only the detections are copied to the host."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torchvision.ops import nms

from detector.detections import Detections
from detector.inference.postprocess import (
    CONFIDENT_SCORE,
    MAX_LOW_SCORE_CANDIDATES,
    compute_detection_limit,
    suppress_candidates,
)
from detector.model.network import Candidates
from detector.tiling.windows import Window

# Windows share one NMS call up to this many candidates. The kernel's time and memory are quadratic in that number.
MAX_CANDIDATES_PER_CALL = 8192


def suppress_batch(
    candidates: Candidates, windows: Sequence[Window], min_score: float, nms_iou: float
) -> list[Detections]:
    """Return the detections of each window, from float32 `candidates` with one batch row for each window."""
    if candidates.boxes.device.type != "cpu":
        return suppress_on_device(candidates, windows, min_score, nms_iou)
    # The NumPy version stops at the detection limit, which makes it faster on a CPU.
    arrays = [tensor.detach().numpy() for tensor in candidates]
    return [
        suppress_candidates([array[index] for array in arrays], window, min_score, nms_iou)
        for index, window in enumerate(windows)
    ]


@torch.no_grad()
def suppress_on_device(
    candidates: Candidates, windows: Sequence[Window], min_score: float, nms_iou: float
) -> list[Detections]:
    """Implement `suppress_batch` in tensor operations, whose number barely grows with the batch size."""
    device = candidates.boxes.device
    class_count = candidates.scores.shape[2]
    parameters = [[*window.scale * 2, *window.size * 2, window.score_factor * min_score] for window in windows]
    scales, sizes, thresholds = torch.tensor(parameters, dtype=torch.float64, device=device).split([4, 4, 1], 1)
    boxes = (candidates.boxes / scales[:, None]).clamp(min=0).minimum(sizes[:, None])
    is_visible = (boxes[..., 2:] > boxes[..., :2]).all(2)

    flat_scores = candidates.scores.flatten(1).nan_to_num(-1)
    max_counts = MAX_LOW_SCORE_CANDIDATES + (flat_scores >= CONFIDENT_SCORE).sum(1)
    counts = (flat_scores >= thresholds.float()).sum(1).minimum(max_counts)
    candidate_counts = counts.tolist()
    scores, flat_indices = flat_scores.topk(max(candidate_counts))
    rows = flat_indices // class_count
    labels = flat_indices % class_count
    is_selected = (torch.arange(scores.shape[1], device=device) < counts[:, None]) & is_visible.gather(1, rows)

    # Each pair of window and class gets its own coordinate range, so that their boxes cannot overlap. float64 keeps
    # the shifted coordinates exact enough.
    group_spacing = max(max(window.size) for window in windows) + 1
    tables = []
    for start, end in _group_windows(candidate_counts):
        indices, ranks = is_selected[start:end].nonzero(as_tuple=True)
        indices = indices + start
        group_rows = rows[indices, ranks]
        group_labels = labels[indices, ranks]
        columns = [scores[indices, ranks], group_labels, candidates.predictors[indices, group_rows], indices]
        table = torch.cat([boxes[indices, group_rows], torch.stack([column.double() for column in columns], 1)], 1)
        offsets = (indices * class_count + group_labels).double() * group_spacing
        tables.append(table[nms(table[:, :4] + offsets[:, None], table[:, 4], nms_iou)])
    host_table = torch.cat(tables).cpu().numpy()

    window_detections = []
    for index, window in enumerate(windows):
        kept = host_table[host_table[:, 7] == index]
        kept = kept[: compute_detection_limit(kept[:, 4].astype(np.float32), window.tile_count)]
        floats = (kept[:, :4].astype(np.float32), kept[:, 4].astype(np.float32))
        window_detections.append(Detections(*floats, kept[:, 5].astype(np.int64), kept[:, 6].astype(np.int64)))
    return window_detections


def _group_windows(candidate_counts: list[int]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each range of windows that shares one NMS call."""
    start = 0
    for end in range(1, len(candidate_counts)):
        if sum(candidate_counts[start : end + 1]) > MAX_CANDIDATES_PER_CALL:
            yield start, end
            start = end
    yield start, len(candidate_counts)
