"""The matcher interface: label assignment from ground-truth boxes to regression and classification targets."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from detector.boxes import compute_iou
from detector.matching.matches import Matches, resolve_match_conflicts
from detector.matching.scene import Scene
from detector.model.head import Head
from detector.plan import SMALL_OBJECT_PERCENTILE
from detector.specs import MatchingSpec

POSITIVE_IOU = 0.5
# A match with an IoU of 0 must still count as a positive.
MIN_QUALITY = 1e-3


class Assignment(NamedTuple):
    """Training targets. `labels`, `quality` and `ignored` are flat over the batch's output boxes, (B * G * A,)."""

    matches: Matches
    stages: list[Tensor]  # each match's output box (n, 4), before and after each edge refinement pass
    labels: Tensor
    quality: Tensor  # the target score, and 0 for background
    ignored: Tensor


class Matcher(ABC):
    """The base class of matchers. Most subclasses implement only `match`."""

    def __init__(self, spec: MatchingSpec) -> None:
        self.spec = spec

    def start(self, head: Head, sizes: NDArray[np.float32], image_size: int) -> None:
        """Initialise a new head from the (n, 2) widths and heights of the training boxes, in input pixels."""
        # Shapes that start small spread over all sizes. If they start at the median, several stay there.
        head.initialize_shapes(*np.percentile(sizes, SMALL_OBJECT_PERCENTILE, 0).tolist())

    def select_matcher(self, progress: float) -> Matcher:
        """Return the matcher to use at `progress`. This runs on the host, and each result gets its own CUDA graph."""
        return self

    @abstractmethod
    def match(self, scene: Scene, generator: torch.Generator) -> Matches:
        """Return the predictions that regress each ground-truth box. All randomness must come from `generator`."""

    def quality(self, scene: Scene, matches: Matches, ious: Tensor) -> Tensor:
        """Return the (n,) target score of each match, given the IoU of its output box."""
        return ious

    def assign(self, scene: Scene, generator: torch.Generator) -> Assignment:
        """Give each matched output box the class of its strongest match. Only `stages` carries gradients."""
        matches = self.match(scene, generator)
        output_count = scene.answers.shape[:3].numel()
        output_indices = scene.predictions.get_output_indices(matches.cells, matches.predictors)
        eligible = matches.kept & scene.targets.valid[matches.truths]
        kept = resolve_match_conflicts(output_indices, matches.strengths, eligible, output_count)
        matches = matches._replace(kept=kept)
        stages = scene.predictions.refine_boxes(output_indices)
        ious = compute_iou(stages[-1].detach(), scene.targets.boxes[matches.truths])
        quality = self.quality(scene, matches, ious).clamp(min=MIN_QUALITY)
        labels = scene.targets.labels[matches.truths]
        targets = scatter_targets(output_indices, kept, output_count, labels, quality)
        return Assignment(matches, stages, *targets, scene.compute_ignore_mask())


def scatter_targets(
    output_indices: Tensor, kept: Tensor, output_count: int, labels: Tensor, quality: Tensor
) -> tuple[Tensor, Tensor]:
    """Scatter the (n,) `labels` and `quality` of kept matches to (output_count,) tensors that are 0 elsewhere."""

    def scatter_values(values: Tensor) -> Tensor:
        return values.new_zeros(output_count).index_add_(0, output_indices, values * kept)

    return scatter_values(labels), scatter_values(quality)
