"""Box maths on tensors. Boxes are (..., 4) x1, y1, x2, y2, and arguments broadcast against each other."""

import torch
from torch import Tensor

# exp(6) is 403 cells: larger than any image, and far from overflow.
MAX_LOG_SIZE = 6.0


def compute_sizes(boxes: Tensor) -> Tensor:
    """Return the (..., 2) widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_centers(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_intersection(a: Tensor, b: Tensor) -> Tensor:
    width = torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])
    height = torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])
    return width.clamp(min=0) * height.clamp(min=0)


def compute_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return element-wise IoUs. torchvision's box_iou compares every pair."""
    overlap = compute_intersection(a, b)
    return overlap / (compute_area(a) + compute_area(b) - overlap).clamp(min=1e-9)


def encode(boxes: Tensor, references: Tensor) -> Tensor:
    """Apply thesis equation 4.3 for (..., 4) `references` x, y, w, h. With grid cells it is equation 4.4."""
    position = references[..., :2]
    size = references[..., 2:]
    return torch.cat([(compute_centers(boxes) - position) / size, (compute_sizes(boxes) / size).log()], -1)


def decode(offsets: Tensor, references: Tensor) -> Tensor:
    position = references[..., :2]
    size = references[..., 2:]
    center = position + offsets[..., :2] * size
    half = offsets[..., 2:].clamp(-MAX_LOG_SIZE, MAX_LOG_SIZE).exp() * size / 2
    return torch.cat([center - half, center + half], -1)
