"""A matcher's input: the ground-truth boxes of a batch, and the network's predictions for it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from detector.boxes import compute_centers, compute_iou
from detector.matching.candidates import find_candidate_cells
from detector.matching.matches import Matches, Similarities
from detector.model.grid import Grid
from detector.model.head import Predictions


class Targets(NamedTuple):
    """The M ground-truth boxes and N ignore regions of a batch, as x1, y1, x2, y2 in input pixels."""

    boxes: Tensor  # (M, 4)
    labels: Tensor  # (M,)
    images: Tensor  # (M,) index in the batch
    valid: Tensor  # (M,) false for the padding that makes M static on a GPU
    ignored_boxes: Tensor  # (N, 4)
    ignored_images: Tensor  # (N,)

    @classmethod
    def from_boxes(cls, boxes: Tensor, labels: Tensor) -> Targets:
        """Return the targets of a single image without ignore regions."""
        valid = torch.ones_like(labels, dtype=torch.bool)
        return cls(boxes, labels, torch.zeros_like(labels), valid, boxes[:0], labels[:0])


@dataclass(frozen=True)
class Scene:
    """B images, G cells, and P predictors and A output boxes in a cell. No tensor that it returns has a gradient."""

    predictions: Predictions
    targets: Targets
    progress: Tensor | float = 1  # from 0 to 1: a scalar tensor in training, and 1 in validation

    @property
    def grid(self) -> Grid:
        return self.predictions.grid

    @property
    def proposals(self) -> Tensor:
        """The (B, G, P, 4) box of each predictor."""
        return self.predictions.proposals.detach()

    @property
    def answers(self) -> Tensor:
        """The (B, G, A, 4) output boxes, which have class scores."""
        return self.predictions.answers.detach()

    def compare(self, boxes: Tensor, candidates: str = "all") -> Similarities:
        """Return each ground-truth box's IoUs with those of `boxes` (B, G, any, 4) in its candidate cells."""
        cells, on_grid = find_candidate_cells(self.grid, self.targets.boxes, candidates)
        cells = cells + self.targets.images[:, None] * len(self.grid)
        ious = compute_iou(boxes.flatten(0, 1)[cells], self.targets.boxes[:, None, None])
        return Similarities(ious, cells, on_grid & self.targets.valid[:, None])

    def scores(self) -> Tensor:
        """Return the (M, G, A) score of each output box for the class of each ground-truth box in its image."""
        return self.predictions.compute_scores().detach()[self.targets.images, :, :, self.targets.labels]

    def inside(self) -> Tensor:
        """Return an (M, G) mask of the cell centres in each ground-truth box. The nearest cell is always included."""
        nearest_cells = self.distances().argmin(1, keepdim=True)
        return _contains_points(self.targets.boxes, self.grid.centers).scatter_(1, nearest_cells, True)

    def distances(self) -> Tensor:
        """Return the (M, G) Chebyshev distance from each ground-truth box's centre to each cell's, in cells."""
        offsets = compute_centers(self.targets.boxes)[:, None] - self.grid.centers
        return offsets.abs().amax(2) / self.grid.compute_cell_strides()

    def best(self, strengths: Tensor, count: int) -> Matches:
        """Match each ground-truth box to the `count` output boxes with the largest positive `strengths` (M, G, A)."""
        outputs_per_cell = strengths.shape[2]
        top_strengths, indices = strengths.flatten(1).topk(min(count, strengths.shape[1] * outputs_per_cell), 1)
        truths = torch.arange(len(indices), device=indices.device)[:, None].expand_as(indices).flatten()
        cells = indices.flatten() // outputs_per_cell
        predictors = indices.flatten() % outputs_per_cell
        if outputs_per_cell < self.proposals.shape[2]:
            # An output box that blends a cell's predictors is attributed to the predictor with the highest IoU.
            cell_proposals = self.proposals[self.targets.images[truths], cells]
            predictors = compute_iou(cell_proposals, self.targets.boxes[truths, None]).argmax(1)
        cells = cells + self.targets.images[truths] * len(self.grid)
        kept = (top_strengths > 0) & self.targets.valid[:, None]
        return Matches(truths, cells, predictors, top_strengths.flatten(), kept.flatten())

    def nearest(self, count: int) -> Matches:
        """Match each ground-truth box to the `count` output boxes whose cells are inside it and nearest its centre."""
        closeness = self.inside() / (1 + self.distances())
        return self.best(closeness[..., None].expand(-1, -1, self.answers.shape[2]), count)

    def compute_ignore_mask(self) -> Tensor:
        """Return a (B * G * A,) mask of the output boxes whose cell centre lies in an ignore region."""
        inside = _contains_points(self.targets.ignored_boxes, self.grid.centers).float()
        covered = inside.new_zeros(self.answers.shape[:2]).index_add_(0, self.targets.ignored_images, inside) > 0
        return covered[..., None].expand(self.answers.shape[:3]).flatten()


def _contains_points(boxes: Tensor, points: Tensor) -> Tensor:
    return ((points >= boxes[:, None, :2]) & (points <= boxes[:, None, 2:])).all(2)
