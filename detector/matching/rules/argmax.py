"""Matches each box to its best anchor, and to every other anchor above an IoU threshold."""

import torch

from detector.matching.anchors import AnchorMatcher
from detector.matching.matcher import POSITIVE_IOU, Assignment
from detector.matching.matches import Matches, Similarities, gather_matches
from detector.matching.scene import Scene

RPN_POSITIVE_IOU = 0.7
RPN_NEGATIVE_IOU = 0.3


class Argmax(AnchorMatcher):
    def select_matches(self, similarities: Similarities) -> Matches:
        ious = similarities.ious.flatten(1)
        threshold = RPN_POSITIVE_IOU if self.spec.region_proposals else POSITIVE_IOU
        selected = (ious > threshold).scatter_(1, ious.argmax(1, keepdim=True), True)
        return gather_matches(similarities, *selected.view_as(similarities.ious).nonzero(as_tuple=True))

    def assign(self, scene: Scene, generator: torch.Generator) -> Assignment:
        assignment = super().assign(scene, generator)
        if self.spec.region_proposals:
            # Region proposals have no class, and those between the two thresholds are not background.
            similarities = self.compare(scene)
            overlapping = (similarities.ious >= RPN_NEGATIVE_IOU) & similarities.valid[..., None]
            assignment.labels.zero_()
            assignment.ignored[similarities.get_flat_indices()[overlapping.flatten()]] = True
        return assignment


MATCHER = Argmax
