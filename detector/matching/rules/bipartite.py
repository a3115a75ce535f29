"""One-to-one matching of boxes and anchors that maximises the sum of IoUs."""

import torch
from scipy.optimize import linear_sum_assignment

from detector.matching.anchors import AnchorMatcher
from detector.matching.matches import Matches, Similarities, gather_matches

SHORTLIST_SIZE = 32


class Bipartite(AnchorMatcher):
    def select_matches(self, similarities: Similarities) -> Matches:
        anchors_per_cell = similarities.ious.shape[2]
        (truths,) = similarities.valid.any(1).nonzero(as_tuple=True)
        all_ious = similarities.ious[truths].flatten(1)
        ious, shortlist = all_ious.topk(min(SHORTLIST_SIZE, all_ious.shape[1]), 1)
        cells = similarities.cells[truths].gather(1, shortlist // anchors_per_cell)
        anchors, columns = (cells * anchors_per_cell + shortlist % anchors_per_cell).unique(return_inverse=True)
        gains = ious.new_full((len(ious), len(anchors)), -1).scatter_(1, columns, ious)
        solution = linear_sum_assignment(gains.cpu(), maximize=True)
        rows, assigned_columns = (torch.as_tensor(indices, device=ious.device) for indices in solution)
        shortlisted, ranks = (columns[rows] == assigned_columns[:, None]).nonzero(as_tuple=True)
        rows = rows[shortlisted]
        selected = shortlist[rows, ranks]
        return gather_matches(similarities, truths[rows], selected // anchors_per_cell, selected % anchors_per_cell)


MATCHER = Bipartite
