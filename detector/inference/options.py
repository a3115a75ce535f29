"""The options of a detection call, validated and completed from the model card."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detector.errors import InputError
from detector.model_card import ModelCard
from detector.tiling.windows import MAX_TILE, MIN_TILE

# A threshold below this value is used to compute AP, which ranks every class of every box.
MULTI_LABEL_THRESHOLD = 0.01


class DetectionOptions(NamedTuple):
    min_score: float  # the lowest of `class_min_scores`, if they are set
    tile: int  # 0 means no tiling
    multi_label: bool  # whether an object keeps a box for each class that reaches `min_score`
    # One threshold for each class of the model, or None if all use `min_score`. They apply after all suppression.
    class_min_scores: tuple[float, ...] | None = None

    @property
    def requested_min_score(self) -> float | None:
        """The `min_score` argument from which `resolve_options` returns the same thresholds."""
        return None if self.class_min_scores else self.min_score

    def filter_mask(self, scores: NDArray[np.float32], labels: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return (n,) whether each detection reaches the threshold of its class."""
        if self.class_min_scores is None:
            return scores >= self.min_score
        return scores >= np.array(self.class_min_scores, scores.dtype)[labels]


def resolve_options(
    card: ModelCard, min_score: float | None = None, tile: int | None = None, multi_label: bool | None = None
) -> DetectionOptions:
    """Validate the options, and replace each None with the model's default.

    A given `min_score` applies to all classes, and so overrides the model's per-class thresholds.
    """
    class_min_scores = None
    default_min_score = min(card.list_min_scores()) if card.class_min_scores else card.min_score
    if min_score is None:
        min_score = default_min_score
        class_min_scores = tuple(card.list_min_scores()) if card.class_min_scores else None
    elif not 0 <= min_score <= 1:
        raise InputError(f"min_score: must be between 0 and 1, not {min_score}")
    if tile is None:
        tile = card.tile or 0
    elif tile and not MIN_TILE <= tile <= MAX_TILE:
        raise InputError(f"tile: must be from {MIN_TILE} to {MAX_TILE:,} pixels, or 0 for none, not {tile}")
    if multi_label is None:
        multi_label = min_score < min(MULTI_LABEL_THRESHOLD, default_min_score)
    return DetectionOptions(min_score, tile, multi_label, class_min_scores)
