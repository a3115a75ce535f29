"""Task-aligned assignment (Feng et al., 2021), with the constants that YOLOv8 and its successors use."""

import torch
from torch import Tensor

from detector.boxes import compute_iou
from detector.matching.matches import Matches
from detector.matching.scene import Scene
from detector.matching.warmup import WarmupMatcher

SCORE_POWER = 0.5
IOU_POWER = 6
MATCH_COUNT = 10
MIN_ALIGNMENT = 1e-30


class TaskAligned(WarmupMatcher):
    """Matches each box to the output boxes inside it with the highest alignment. The higher IoU wins a conflict."""

    def match(self, scene: Scene, generator: torch.Generator) -> Matches:
        alignment = _compute_alignment(scene.scores(), scene.compare(scene.answers).ious)
        matches = scene.best(alignment * scene.inside()[..., None], MATCH_COUNT)
        output_indices = scene.predictions.get_output_indices(matches.cells, matches.predictors)
        boxes = scene.answers.flatten(0, 2)[output_indices]
        return matches._replace(strengths=compute_iou(boxes, scene.targets.boxes[matches.truths]))

    def quality(self, scene: Scene, matches: Matches, ious: Tensor) -> Tensor:
        """Return the alignments, scaled so that each ground-truth box's maximum equals its highest IoU."""
        output_indices = scene.predictions.get_output_indices(matches.cells, matches.predictors)
        labels = scene.targets.labels[matches.truths]
        alignment = _compute_alignment(
            scene.predictions.compute_scores().detach().flatten(0, 2)[output_indices, labels], ious
        )

        def compute_box_max(values: Tensor) -> Tensor:
            zeros = values.new_zeros(len(scene.targets.boxes))
            return zeros.scatter_reduce(0, matches.truths, values * matches.kept, "amax")[matches.truths]

        return alignment / compute_box_max(alignment).clamp(min=MIN_ALIGNMENT) * compute_box_max(ious) * matches.kept


def _compute_alignment(scores: Tensor, ious: Tensor) -> Tensor:
    return (scores**SCORE_POWER * ious**IOU_POWER).clamp(min=MIN_ALIGNMENT)


MATCHER = TaskAligned
