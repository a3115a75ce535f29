"""Matches each box to the best anchor of the cell that contains its centre."""

import torch

from detector.matching.anchors import AnchorMatcher
from detector.matching.matches import Matches, Similarities, gather_matches


class BoxCenter(AnchorMatcher):
    candidates = "center"

    def select_matches(self, similarities: Similarities) -> Matches:
        ious = similarities.ious
        truths = torch.arange(len(ious), device=ious.device)
        selected = ious.flatten(1).argmax(1)
        return gather_matches(similarities, truths, selected // ious.shape[2], selected % ious.shape[2])


MATCHER = BoxCenter
