"""SimOTA (Ge et al., 2021), as in YOLOX."""

import torch
from torch import Tensor

from detector.matching.matches import Matches
from detector.matching.scene import Scene
from detector.matching.warmup import WarmupMatcher

CENTER_RADIUS = 2.5  # cells
IOU_WEIGHT = 3
MAX_MATCH_COUNT = 10
# Added for a candidate that is in the box or near its centre, but not both. It exceeds any other cost.
OUTSIDE_COST = 1000


class SimOta(WarmupMatcher):
    """Matches each box to its k lowest-cost output boxes, where k is the sum of its ten highest IoUs."""

    def match(self, scene: Scene, generator: torch.Generator) -> Matches:
        inside = scene.inside()[..., None]
        near = (scene.distances() < CENTER_RADIUS)[..., None]
        ious = scene.compare(scene.answers).ious * (inside | near)
        cost = _compute_class_cost(scene) - IOU_WEIGHT * (ious + 1e-8).log() + OUTSIDE_COST * ~(inside & near)
        matches = scene.best((inside | near) / (1 + cost), MAX_MATCH_COUNT)
        top_ious = ious.flatten(1).topk(min(MAX_MATCH_COUNT, ious.shape[1:].numel()), 1).values
        match_counts = top_ious.sum(1, keepdim=True).floor().clamp(min=1)
        selected = torch.arange(top_ious.shape[1], device=top_ious.device) < match_counts
        return matches._replace(kept=matches.kept & selected.flatten())


def _compute_class_cost(scene: Scene) -> Tensor:
    """Return the (M, G, A) binary cross-entropy over all classes, with the ground-truth class as the target."""
    background_cost = -(-scene.predictions.compute_scores().detach().clamp(max=1 - 1e-6)).log1p().sum(3)
    return background_cost[scene.targets.images] - scene.scores().logit(1e-6)


MATCHER = SimOta
