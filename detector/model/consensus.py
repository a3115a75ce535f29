"""Box voting. Neighbouring cells predict the same object with different errors, so their mean is more accurate."""

from torch import Tensor

from detector.boxes import compute_iou
from detector.model.grid import Grid

AGREEMENT_POWER = 0.3
# Keeps the squared weights positive where every score is 0.
MIN_CONFIDENCE = 1e-6


def apply_consensus(boxes: Tensor, scores: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Return new `boxes` (B, G, 4) and `scores` (B, G, C), for one output box in each cell.

    Each box becomes the mean of its neighbours, weighted by confidence and IoU. Its scores fall if few overlap it.
    """
    neighbors = grid.compute_neighbors()
    confidence = scores.amax(2).clamp(min=MIN_CONFIDENCE)
    neighbor_boxes = boxes[:, neighbors]
    support = confidence[:, neighbors] * compute_iou(neighbor_boxes, boxes[:, None]).square()
    weights = support.square()[..., None]
    agreement = (support.mean(1) / confidence).clamp(max=1)
    return (weights * neighbor_boxes).sum(1) / weights.sum(1), scores * agreement[..., None] ** AGREEMENT_POWER
