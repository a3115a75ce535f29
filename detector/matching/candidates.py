"""The grid cells that can be matched to a ground-truth box."""

import torch
from torch import Tensor

from detector.boxes import compute_centers
from detector.model.grid import Grid


def find_candidate_cells(grid: Grid, boxes: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    """Return the (M, K) cell indices for (M, 4) `boxes` on all levels, and an (M, K) mask of those on the grid."""
    if mode == "all":
        cells = torch.arange(len(grid), device=boxes.device).expand(len(boxes), -1)
        return cells, torch.ones_like(cells, dtype=torch.bool)
    radius = 1 if mode == "neighbors" else 0
    offsets = torch.arange(-radius, radius + 1, device=boxes.device)
    box_centers = compute_centers(boxes)
    indices = []
    on_grid = []
    level_start = 0
    for stride, (rows, columns) in zip(grid.strides, grid.shapes, strict=True):
        x, y = (box_centers / stride).long().unbind(1)
        x = x.clamp(0, columns - 1)[:, None, None] + offsets
        y = y.clamp(0, rows - 1)[:, None, None] + offsets[:, None]
        on_grid.append(((x >= 0) & (x < columns) & (y >= 0) & (y < rows)).flatten(1))
        indices.append((level_start + y.clamp(0, rows - 1) * columns + x.clamp(0, columns - 1)).flatten(1))
        level_start += rows * columns
    return torch.cat(indices, 1), torch.cat(on_grid, 1)
