"""The cells of all levels, indexed level by level in row-major order."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Grid:
    strides: tuple[int, ...]
    shapes: tuple[tuple[int, int], ...]  # rows, columns of each level
    centers: Tensor  # (cells, 2) x, y in input pixels
    levels: Tensor  # (cells,) index into strides

    def __len__(self) -> int:
        return len(self.centers)

    def compute_cell_strides(self) -> Tensor:
        """Return the (cells,) stride of each cell, without a copy from the host."""
        levels = zip(self.strides, self.shapes, strict=True)
        return torch.cat([self.centers.new_full((rows * columns,), stride) for stride, (rows, columns) in levels])

    def compute_neighbors(self) -> Tensor:
        """Return the (9, cells) indices of each cell's 3 x 3 neighbourhood on its level, clamped at the border."""
        device = self.centers.device
        offsets = torch.arange(-1, 2, device=device)[:, None]
        indices = []
        level_start = 0
        for rows, columns in self.shapes:
            y, x = ((torch.arange(n, device=device) + offsets).clamp(min=0).clamp(max=n - 1) for n in (rows, columns))
            indices.append((level_start + y[:, None, :, None] * columns + x[None, :, None, :]).reshape(9, -1))
            level_start = level_start + rows * columns
        return torch.cat(indices, 1)


def build_grid(maps: Sequence[Tensor], strides: Sequence[int]) -> Grid:
    centers = []
    levels = []
    for level, (features, stride) in enumerate(zip(maps, strides, strict=True)):
        rows, columns = (torch.arange(length, device=features.device) for length in features.shape[2:])
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        centers.append((torch.stack([x.flatten(), y.flatten()], 1).float() + 0.5) * stride)
        levels.append(torch.full_like(x.flatten(), level))
    shapes = tuple((features.shape[2], features.shape[3]) for features in maps)
    return Grid(tuple(strides), shapes, torch.cat(centers), torch.cat(levels))
