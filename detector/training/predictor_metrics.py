"""Metrics of predictor specialisation. They are kept as sums, which add up over steps and processes."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from detector.boxes import compute_sizes
from detector.events import BoxDensity
from detector.training.detection_loss import LossOutput

DENSITY_BINS = 40


class Column(IntEnum):
    """The columns of the (predictors, len(Column)) table of sums."""

    # Over all proposals of all cells.
    PROPOSAL_COUNT = 0
    WIDTH = 1
    HEIGHT = 2
    ASPECT_RATIO = 3
    # Over the ground-truth boxes for which this predictor has the highest IoU.
    BEST_COUNT = 4
    BEST_IOU = 5
    # Over the proposals that the matcher selected.
    MATCH_COUNT = 6
    MATCH_SCALE = 7
    MATCH_ASPECT_RATIO = 8
    MATCH_LOG_SCALE = 9
    MATCH_SQUARED_LOG_SCALE = 10


class PredictorMetrics(NamedTuple):
    """A mean over no samples is NaN."""

    box_count: int
    max_iou: float
    predictors: dict[str, list[float]]  # by metric, one value for each predictor


@torch.no_grad()
def compute_sums(output: LossOutput, candidates: str) -> Tensor:
    """Return the table of sums. Under every matcher, a box's best proposal is taken from its `candidates` cells."""
    grid = output.scene.grid
    proposals = output.scene.proposals
    predictors_per_cell = proposals.shape[2]

    def accumulate_columns(cells: Tensor, predictors: Tensor, mask: Tensor, *columns: Tensor) -> Tensor:
        rows = grid.levels[cells % len(grid)] * predictors_per_cell + predictors
        table = proposals.new_zeros(len(grid.strides) * predictors_per_cell, len(columns))
        return table.index_add_(0, rows, torch.stack(columns, 1) * mask[:, None])

    # Cells that never match an object can propose any size, and a few huge boxes would dominate the mean.
    width, height = compute_sizes(proposals).clamp(max=max(grid.shapes[0]) * grid.strides[0]).unbind(-1)
    cell_sums = torch.stack([torch.ones_like(width), width, height, width / height]).sum(1)
    levels = cell_sums.split([rows * columns for rows, columns in grid.shapes], 1)
    proposal_sums = torch.cat([level.sum(1).T for level in levels])

    similarities = output.scene.compare(proposals, candidates)
    best_ious, best_indices = (similarities.ious * similarities.valid[..., None]).flatten(1).max(1)
    best_cells = similarities.cells.gather(1, best_indices[:, None] // predictors_per_cell)[:, 0]
    best_sums = accumulate_columns(
        best_cells,
        best_indices % predictors_per_cell,
        output.scene.targets.valid,
        torch.ones_like(best_ious),
        best_ious,
    )

    matches = output.assignment.matches
    width, height = compute_sizes(proposals.flatten(0, 1)[matches.cells, matches.predictors]).unbind(-1)
    scale = (width + height) / 2
    columns = torch.ones_like(scale), scale, width / height, scale.log(), scale.log().square()
    match_sums = accumulate_columns(matches.cells, matches.predictors, matches.kept, *columns)
    return torch.cat([proposal_sums, best_sums, match_sums], 1)


def compute_metrics(sums: NDArray[np.float64]) -> PredictorMetrics:
    """Reduce a table of `sums`, which may be flattened, to means and ratios."""
    columns = sums.reshape(-1, len(Column)).T
    totals = columns.sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        per_proposal = columns / columns[Column.PROPOSAL_COUNT]
        per_match = columns / columns[Column.MATCH_COUNT]
        log_scale_variance = per_match[Column.MATCH_SQUARED_LOG_SCALE] - per_match[Column.MATCH_LOG_SCALE] ** 2
        metrics = {
            "scale": (per_proposal[Column.WIDTH] + per_proposal[Column.HEIGHT]) / 2,
            "aspect_ratio": per_proposal[Column.ASPECT_RATIO],
            "width": per_proposal[Column.WIDTH],
            "height": per_proposal[Column.HEIGHT],
            "match_ratio": columns[Column.BEST_COUNT] / totals[Column.BEST_COUNT],
            "sampled_share": columns[Column.MATCH_COUNT] / totals[Column.MATCH_COUNT],
            "matched_scale": per_match[Column.MATCH_SCALE],
            "matched_aspect_ratio": per_match[Column.MATCH_ASPECT_RATIO],
            "size_spread": np.sqrt(abs(log_scale_variance)),
        }
        max_iou = float(totals[Column.BEST_IOU] / totals[Column.BEST_COUNT])
    rounded = {name: values.round(4).tolist() for name, values in metrics.items()}
    return PredictorMetrics(round(totals[Column.BEST_COUNT]), round(max_iou, 4), rounded)


def compute_box_density(sizes: NDArray[np.float32], image_size: int) -> BoxDensity:
    """Return a histogram over the logs of (n, 2) widths and heights in input pixels."""
    log_sizes = np.log2(sizes)
    edges = np.linspace(min(3, np.floor(np.percentile(log_sizes, 0.5))), np.log2(image_size) + 0.25, DENSITY_BINS + 1)
    counts, _, _ = np.histogram2d(log_sizes[:, 1], log_sizes[:, 0], [edges, edges])
    bin_centers = ((edges[1:] + edges[:-1]) / 2).round(4).tolist()
    return {"log2_width": bin_centers, "log2_height": bin_centers, "counts": counts.astype(int).tolist()}
