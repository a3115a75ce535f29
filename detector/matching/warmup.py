"""Warm-up for score-based matchers, which would otherwise reinforce the random scores of an untrained head."""

import torch

from detector.matching.matcher import Matcher
from detector.matching.matches import Matches
from detector.matching.scene import Scene
from detector.specs import MatchingSpec

# Fraction of the run. TOOD and PP-YOLOE use a third of much longer runs, which is too few steps in short ones.
WARMUP_PROGRESS = 2 / 3
MATCH_COUNT = 10


class NearestCellMatcher(Matcher):
    """Matches each box to the MATCH_COUNT output boxes nearest its centre."""

    def match(self, scene: Scene, generator: torch.Generator) -> Matches:
        return scene.nearest(MATCH_COUNT)


class WarmupMatcher(Matcher):
    """A matcher that NearestCellMatcher replaces until WARMUP_PROGRESS."""

    def __init__(self, spec: MatchingSpec) -> None:
        super().__init__(spec)
        self._warmup_matcher = NearestCellMatcher(spec)

    def select_matcher(self, progress: float) -> Matcher:
        return self._warmup_matcher if progress < WARMUP_PROGRESS else self
