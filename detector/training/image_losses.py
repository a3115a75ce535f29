"""Divides a batch's loss among its images, with static shapes and without gradients.

Class weights are left out, as they would make every image of a rare class look hard.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from detector.matching.matches import Matches
from detector.matching.scene import Targets


@torch.no_grad()
def split_class_loss(values: Tensor, positive: Tensor, negative: Tensor, divisor: Tensor, image_count: int) -> Tensor:
    """Return each image's (B, 2) share of the loss on objects and on background. The inputs are flat over the batch."""
    return (values * torch.stack([positive, negative])).view(2, image_count, -1).sum(2).T / divisor


@torch.no_grad()
def split_box_losses(terms: Iterable[Tensor], matches: Matches, targets: Targets, image_count: int) -> Tensor:
    """Return each image's (B,) share of the sum of `terms`, which have one value for each match."""
    shares = torch.stack(list(terms)).sum(0) * matches.kept / matches.kept.sum().clamp(min=1)
    return shares.new_zeros(image_count).index_add_(0, targets.images[matches.truths], shares)


def compute_loss_per_object(class_shares: Tensor, box_shares: Tensor, targets: Targets) -> Tensor:
    """Return (B, 3) losses by `LossPart`, per object so that crowded images do not dominate.

    An image without objects counts as having one.
    """
    box_counts = torch.zeros_like(box_shares).index_add_(0, targets.images, targets.valid.to(box_shares.dtype))
    scales = box_counts.sum().clamp(min=1) / box_counts.clamp(min=1)
    return torch.cat([class_shares, box_shares[:, None]], 1) * scales[:, None]
