"""Refines a box from the features at its edges, which can lie far from the cell that predicted it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from detector.boxes import compute_sizes

# The left, top, right and bottom edge each have two maps: the shift of the edge, and the logit of its weight.
EDGE_CHANNELS = 8
PROBE_FRACTIONS = (1 / 6, 1 / 2, 5 / 6)
# (4, 3, 2) the sampled points, as fractions of the box's width and height.
PROBES = [
    [(0, t) for t in PROBE_FRACTIONS],
    [(t, 0) for t in PROBE_FRACTIONS],
    [(1, t) for t in PROBE_FRACTIONS],
    [(t, 1) for t in PROBE_FRACTIONS],
]
# Fraction of the box's side, so that opposite edges never cross.
MAX_SHIFT = 0.45


class EdgeMaps(NamedTuple):
    maps: Tensor  # (B, EDGE_CHANNELS, h, w)
    probes: Tensor  # PROBES, on the same device
    stride: int
    passes: int

    def refine_boxes(self, boxes: Tensor, images: Tensor) -> Tensor:
        """Refine (n, 4) `boxes` in input pixels, which belong to (n,) `images`. No gradient flows back into `boxes`."""
        boxes = boxes.detach()
        shifts, weights = self._sample_probes(boxes, images).unbind(1)
        limit = MAX_SHIFT * compute_sizes(boxes).repeat(1, 2)
        # Large boxes have larger errors in pixels and small ones in proportion, so the unit is a geometric mean.
        shift = (shifts * weights.softmax(1)).sum(1).T * (self.stride / limit).sqrt()
        return boxes + limit * shift.tanh()

    def _sample_probes(self, boxes: Tensor, images: Tensor) -> Tensor:
        """Return (4, 2, 3, n) samples. The maps are stacked vertically, so an image may have any number of boxes."""
        image_count, _, rows, columns = self.maps.shape
        stacked_maps = self.maps.transpose(0, 1).reshape(4, 2, -1, columns)
        x1, y1, x2, y2 = (boxes / self.stride).unbind(1)
        x = x1 + (x2 - x1) * self.probes[..., :1]
        y = (y1 + (y2 - y1) * self.probes[..., 1:]).clamp(min=0.5).clamp(max=rows - 0.5) + images * rows
        points = torch.stack([x / columns, y / (image_count * rows)], -1) * 2 - 1
        # A run that has diverged gives NaN, on which the backward pass would crash the process. The traced graph
        # goes without this guard, which OpenVINO 2026.5 miscompiles for a fixed input shape.
        if not torch.jit.is_tracing():
            points = points.masked_fill(points.isnan(), 0)
        return functional.grid_sample(stacked_maps, points, padding_mode="border", align_corners=False)
