"""The spatial distribution of the patches that are similar to each patch.

A self-supervised transformer gives the patches of one object similar features. Their centre and spread are a rough box
that needs no labels, and that convolutions would take thousands of images to learn.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

# Pairs of a cosine similarity threshold and the standard deviation, in cells, of a Gaussian window.
KERNELS = ((0.35, math.inf), (0.55, math.inf), (0.35, 5), (0.55, 3))
CHANNELS = 7 * len(KERNELS)
# Scale factor for the affinity channels, which are concatenated with the much wider encoder output.
GAIN = 4.0
MIN_MASS = 0.02
MIN_VARIANCE = 0.25
# The work grows as the square of the cells, so larger inputs compare each patch with the means of blocks of patches.
FULL_DETAIL_SIZE = 640


def compute_affinity_maps(patches: Tensor, image_size: int) -> Tensor:
    """Return (B, CHANNELS, h, w) maps for (B, C, h, w) `patches`."""
    block = math.ceil(image_size / FULL_DETAIL_SIZE)
    coarse = functional.avg_pool2d(patches, block, ceil_mode=True) if block > 1 else patches
    queries, keys = (_normalize_features(x.flatten(2)) for x in (patches, coarse))
    count, _, rows, columns = patches.shape
    key_rows, key_columns = coarse.shape[2:]
    cosines = (queries.transpose(1, 2) @ keys).reshape(count, rows, columns, key_rows, key_columns)
    row_offsets = _compute_offsets(rows, key_rows, block, patches.device)[:, None]  # (h, 1, key rows)
    column_offsets = _compute_offsets(columns, key_columns, block, patches.device)[None]  # (1, w, key columns)
    maps = []
    for threshold, deviation in KERNELS:
        weights = (cosines - threshold).relu()
        if math.isfinite(deviation):
            y, x = ((-0.5 * (distances / deviation).square()).exp() for distances in (row_offsets, column_offsets))
            weights = weights * (y[..., None] * x[..., None, :]).to(weights.dtype)
        by_row = weights.sum(4).float()
        by_column = weights.sum(3).float()
        mass = by_row.sum(3) + MIN_MASS
        maps += [
            mass.log() / 2,
            *_compute_moments(by_row / mass[..., None], row_offsets),
            *_compute_moments(by_column / mass[..., None], column_offsets),
        ]
    return (GAIN * torch.stack(maps, 3).permute(0, 3, 1, 2)).to(patches.dtype)


def _normalize_features(features: Tensor) -> Tensor:
    """Scale features to unit length. Those of padding cells are zero, and stay zero."""
    return features * (features.square().sum(1, keepdim=True) + 1e-3).rsqrt()


def _compute_offsets(cells: int, keys: int, block: int, device: torch.device) -> Tensor:
    """Return the (cells, keys) offsets along one axis, in cells."""
    return (torch.arange(keys, device=device) + 0.5) * block - (torch.arange(cells, device=device)[:, None] + 0.5)


def _compute_moments(weights: Tensor, distances: Tensor) -> list[Tensor]:
    """Return the mean offset in standard deviations, its magnitude, and the log standard deviation."""
    mean = (weights * distances).sum(3)
    deviation = ((weights * (distances - mean[..., None]).square()).sum(3) + MIN_VARIANCE).sqrt()
    return [mean / deviation, (mean / deviation).abs() - 0.5, deviation.log() - 0.5]
