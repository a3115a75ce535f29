"""The input and output types of matchers."""

from typing import NamedTuple

import torch
from torch import Tensor


class Similarities(NamedTuple):
    """The IoUs of M ground-truth boxes with the P boxes in each of their K candidate cells."""

    ious: Tensor  # (M, K, P)
    cells: Tensor  # (M, K) indexed across the batch: image * cells per image + cell
    valid: Tensor  # (M, K) false where the cell is off the grid, or the ground-truth box is padding

    def get_flat_indices(self) -> Tensor:
        """Return the (M * K * P,) index of each compared box among all boxes of the batch."""
        boxes_per_cell = self.ious.shape[2]
        offsets = torch.arange(boxes_per_cell, device=self.cells.device)
        return (self.cells[..., None] * boxes_per_cell + offsets).flatten()


class Matches(NamedTuple):
    """n pairs of a ground-truth box and a predictor in a cell. Dropped pairs are masked, which keeps shapes static."""

    truths: Tensor  # (n,) index of the ground-truth box
    cells: Tensor  # (n,) indexed across the batch
    predictors: Tensor  # (n,) 0 to P - 1
    strengths: Tensor  # (n,) at least 0; decides between pairs with the same output box
    kept: Tensor  # (n,) bool


def gather_matches(similarities: Similarities, truths: Tensor, candidates: Tensor, predictors: Tensor) -> Matches:
    """Return the pairs at these (n,) indices into `similarities`, with their IoUs as strengths."""
    ious, cells, valid = similarities
    strengths = ious[truths, candidates, predictors]
    return Matches(truths, cells[truths, candidates], predictors, strengths, valid[truths, candidates])


def resolve_match_conflicts(output_indices: Tensor, strengths: Tensor, kept: Tensor, output_count: int) -> Tensor:
    """Return an (n,) mask of the strongest kept match for each output index. The later match wins a tie."""
    strengths = strengths.masked_fill(~kept, -1)
    max_strengths = strengths.new_full((output_count,), -1).scatter_reduce(0, output_indices, strengths, "amax")
    is_strongest = kept & (strengths == max_strengths[output_indices])
    ranks = torch.arange(1, len(output_indices) + 1, device=output_indices.device) * is_strongest
    max_ranks = ranks.new_zeros(output_count).scatter_reduce(0, output_indices, ranks, "amax")
    return is_strongest & (ranks == max_ranks[output_indices])
