"""Each predictor's contribution to a model's detections."""

from dataclasses import dataclass

import numpy as np

from detector.data.statistics import SIZE_BANDS
from detector.evaluation.error_analysis import MatchResult
from detector.evaluation.evalset import Floats, Ints

SIZE_EDGES = SIZE_BANDS["medium"]


@dataclass(frozen=True)
class PredictorProfile:
    """A predictor wins an object if its detection is that object's correct one."""

    predictor: int
    wins: Ints  # rows of the matched detections, highest score first
    sizes: Floats  # (wins, 2) width and height of the objects won, in pixels
    share: float | None  # the fraction of all predictors' wins
    detection_count: int
    size_band_wins: Ints  # (3,)
    class_wins: Ints  # (classes,)
    class_detections: Ints  # (classes,)

    @property
    def precision(self) -> float | None:
        return len(self.wins) / self.detection_count if self.detection_count else None

    @property
    def scale(self) -> float | None:
        return float(np.median(self.sizes.mean(axis=1))) if len(self.wins) else None

    @property
    def aspect_ratio(self) -> float | None:
        return float(np.median(self.sizes[:, 0] / self.sizes[:, 1])) if len(self.wins) else None


def build_profiles(matches: MatchResult, min_score: float, predictor_count: int) -> list[PredictorProfile]:
    """Return a profile for each of the model's predictors, including those without detections."""
    detections = matches.evalset.detections
    class_count = len(matches.evalset.classes)
    counted_rows = np.flatnonzero(matches.is_counted(min_score))
    counted_rows = counted_rows[np.argsort(-detections.scores[counted_rows], kind="stable")]
    is_correct = matches.is_correct
    total_wins = int(is_correct[counted_rows].sum())

    def build_profile(predictor: int) -> PredictorProfile:
        rows = counted_rows[detections.predictors[counted_rows] == predictor]
        wins = rows[is_correct[rows]]
        objects = matches.evalset.truth.take(matches.targets[wins])
        return PredictorProfile(
            predictor=predictor,
            wins=wins,
            sizes=objects.to_xywh()[:, 2:],
            share=len(wins) / total_wins if total_wins else None,
            detection_count=len(rows),
            size_band_wins=np.bincount(np.searchsorted(SIZE_EDGES, objects.areas), minlength=3),
            class_wins=np.bincount(detections.labels[wins], minlength=class_count),
            class_detections=np.bincount(detections.labels[rows], minlength=class_count),
        )

    return [build_profile(predictor) for predictor in range(predictor_count)]
