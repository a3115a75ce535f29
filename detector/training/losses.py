"""Loss functions. Each returns one value for each row; the caller weights and sums them."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

from detector.boxes import compute_area, compute_intersection, compute_iou, compute_sizes, encode

REPULSION_SIGMA = 0.5
BACKGROUND_WEIGHT = 0.5
# A box is thin if its shorter side is below one cell of the finest grid, in input pixels, and it is this elongated.
THIN_BOX_MAX_SIDE = 8
THIN_BOX_MIN_ASPECT_RATIO = 4
OVERSIZE_TOLERANCE = 1.5  # the ratio of a predicted side to the true one, above which it is penalised
OVERSIZE_WEIGHT = 0.5


def compute_smooth_l1_loss(boxes: Tensor, truths: Tensor, references: Tensor) -> Tensor:
    """Apply thesis equation 4.6 to the encoded boxes."""
    return compute_huber_loss(encode(boxes, references) - encode(truths, references))


def compute_huber_loss(errors: Tensor) -> Tensor:
    return functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none").sum(-1)


def compute_giou_loss(boxes: Tensor, truths: Tensor, references: Tensor) -> Tensor:
    """Return 1 - generalised IoU. torchvision's version indexes by a mask, which synchronises with the host."""
    overlap = compute_intersection(boxes, truths)
    union = compute_area(boxes) + compute_area(truths) - overlap
    hull = compute_area(
        torch.cat([boxes[..., :2].minimum(truths[..., :2]), boxes[..., 2:].maximum(truths[..., 2:])], -1)
    )
    return 2 - overlap / union - union / hull


def compute_overlap_loss(boxes: Tensor, truths: Tensor, references: Tensor) -> Tensor:
    """Return the GIoU loss, plus a penalty on the log of the excess width and height where the true box is thin.

    A neighbouring cell misses a thin box by several times its width, at a GIoU loss above 1. A huge box that contains
    it has a loss just below 1 and almost no gradient, so without the penalty the boxes grow and never recover.
    """
    true_sizes = compute_sizes(truths).clamp(min=1e-3)
    shorter_sides, longer_sides = true_sizes.aminmax(dim=-1)
    is_thin = (shorter_sides < THIN_BOX_MAX_SIDE) & (longer_sides > THIN_BOX_MIN_ASPECT_RATIO * shorter_sides)
    excess = (compute_sizes(boxes) / (OVERSIZE_TOLERANCE * true_sizes)).clamp(min=1).log().sum(-1)
    return compute_giou_loss(boxes, truths, references) + OVERSIZE_WEIGHT * excess * is_thin


def compute_repulsion_loss(boxes: Tensor, truths: Tensor, neighbor_mask: Tensor) -> Tensor:
    """Return RepGT (Wang et al., 2018), which penalises the fraction of a neighbouring object that each box covers.

    `neighbor_mask` (n, M) marks, for each of the n boxes, the `truths` (M, 4) of the other objects in its image.
    """
    max_iou, nearest = (compute_iou(boxes.detach()[:, None], truths) * neighbor_mask).max(1)
    covered = (compute_intersection(boxes, truths[nearest]) / compute_area(truths[nearest])) * (max_iou > 0)
    linear = (covered - REPULSION_SIGMA).clamp(min=0) / (1 - REPULSION_SIGMA)
    return linear - torch.log1p(-covered.clamp(max=REPULSION_SIGMA))


def compute_cross_entropy_loss(logits: Tensor, labels: Tensor, quality: Tensor) -> Tensor:
    """Class losses take `logits` (n, C), `labels` (n,) and `quality` (n,): the box's IoU, or 0 for background."""
    return functional.cross_entropy(logits, labels.where(quality > 0, logits.shape[1] - 1), reduction="none")


def compute_focal_loss(logits: Tensor, labels: Tensor, quality: Tensor) -> Tensor:
    return sigmoid_focal_loss(logits, _encode_one_hot(logits, labels, (quality > 0).float())).sum(1)


def compute_generalized_focal_loss(logits: Tensor, labels: Tensor, quality: Tensor) -> Tensor:
    """Return the quality focal loss of Li et al. (2020), whose target score is the box's IoU."""
    targets = _encode_one_hot(logits, labels, quality)
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (entropy * (logits.sigmoid() - targets).square()).sum(1)


def compute_varifocal_loss(logits: Tensor, labels: Tensor, quality: Tensor) -> Tensor:
    """Return a loss after Zhang et al. (2021): negatives have a focal weight, and positives a weight of 1."""
    targets = _encode_one_hot(logits, labels, quality)
    confidence = logits.detach().sigmoid()
    weights = torch.where(targets > 0, 1, BACKGROUND_WEIGHT * confidence * confidence.sqrt())
    return functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none").sum(1)


def _encode_one_hot(logits: Tensor, labels: Tensor, values: Tensor) -> Tensor:
    return torch.zeros_like(logits).scatter_(1, labels[:, None], values[:, None])


def select_largest(keys: Tensor, eligible: Tensor, count: Tensor) -> Tensor:
    """Return an (n,) mask of the `count` eligible rows with the largest `keys`. `count` stays on the device."""
    order = keys.masked_fill(~eligible, -torch.inf).argsort(descending=True, stable=True)
    selected = torch.arange(len(keys), device=keys.device) < count
    return eligible & torch.zeros_like(eligible).scatter_(0, order, selected)


BOX_LOSSES = {"smooth-l1": compute_smooth_l1_loss, "giou": compute_overlap_loss}
CLASS_LOSSES = {
    "cross-entropy": compute_cross_entropy_loss,
    "focal": compute_focal_loss,
    "generalized-focal": compute_generalized_focal_loss,
    "varifocal": compute_varifocal_loss,
}
