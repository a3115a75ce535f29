"""The base of the anchor matchers (thesis section 4.2.2), which compute IoUs with anchors and not with predictions."""

from abc import abstractmethod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from detector.matching.matcher import Matcher
from detector.matching.matches import Matches, Similarities
from detector.matching.scene import Scene
from detector.model.head import Head

KMEANS_ITERATIONS = 50
KMEANS_MAX_BOXES = 20_000
# Faster R-CNN's areas of 128, 256 and 512 squared are for images whose shorter side is 600 px: 800 px at 4:3.
FASTER_RCNN_SIDES = (128 / 800, 256 / 800, 512 / 800)
FASTER_RCNN_RATIOS = (0.5, 1.0, 2.0)


class AnchorMatcher(Matcher):
    candidates = "all"

    def start(self, head: Head, sizes: NDArray[np.float32], image_size: int) -> None:
        if self.spec.anchors == "faster-rcnn":
            head.reference_sizes = build_faster_rcnn_anchors(image_size, head.strides)
        else:
            head.reference_sizes = compute_kmeans_anchors(sizes, len(head.strides), head.predictors)

    def compare(self, scene: Scene) -> Similarities:
        return scene.compare(scene.predictions.decode_anchors().expand_as(scene.proposals), self.candidates)

    def match(self, scene: Scene, generator: torch.Generator) -> Matches:
        return self.select_matches(self.compare(scene))

    @abstractmethod
    def select_matches(self, similarities: Similarities) -> Matches: ...


def build_faster_rcnn_anchors(image_size: int, strides: tuple[int, ...]) -> Tensor:
    """Return (levels, 9, 2) widths and heights: the standard nine on the coarsest level, scaled by stride elsewhere."""
    shapes = [(side * ratio**0.5, side / ratio**0.5) for side in FASTER_RCNN_SIDES for ratio in FASTER_RCNN_RATIOS]
    return torch.stack([torch.tensor(shapes) * image_size * stride / max(strides) for stride in strides])


def compute_kmeans_anchors(sizes: NDArray[np.float32], level_count: int, predictor_count: int) -> Tensor:
    """Cluster (n, 2) box sizes with 1 - IoU as the distance, and return (levels, P, 2) sizes by increasing area."""
    samples = sizes[np.argsort(sizes.prod(1), kind="stable")][:: -(-len(sizes) // KMEANS_MAX_BOXES)]
    cluster_count = level_count * predictor_count
    means = samples[((np.arange(cluster_count) + 0.5) / cluster_count * len(samples)).astype(int)]
    for _ in range(KMEANS_ITERATIONS):
        intersections = np.minimum(samples[:, None], means).prod(2)
        clusters = (intersections / (samples.prod(1)[:, None] + means.prod(1) - intersections)).argmax(1)
        for cluster in np.unique(clusters):
            means[cluster] = samples[clusters == cluster].mean(0)
    return torch.from_numpy(means[np.argsort(means.prod(1))]).view(level_count, predictor_count, 2)
