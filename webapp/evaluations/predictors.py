"""The summaries and crops on the predictor pages."""

from typing import Any

import numpy as np

from detector.evaluation.coco import SIZES
from detector.evaluation.evalset import Ints
from detector.evaluation.predictors import PredictorProfile, build_profiles
from detector.model_card import read_card
from webapp.core.errors import Conflict
from webapp.evaluations.crops import CropGrid
from webapp.evaluations.models import Evaluation


def describe_predictors(evaluation: Evaluation) -> list[tuple[dict[str, Any], PredictorProfile]]:
    if evaluation.run.is_predictions:
        raise Conflict(f"{evaluation.run.name} holds imported predictions, so it has no predictors.")
    card = read_card(evaluation.run.directory)
    classes = evaluation.load_evalset().classes
    strides = [stride for stride in card.network.strides for _ in range(card.network.predictors)]
    profiles = build_profiles(evaluation.load_matches(), evaluation.threshold or 0, len(strides))
    return [
        (_summarize_profile(profile, stride, classes), profile)
        for profile, stride in zip(profiles, strides, strict=True)
    ]


def _summarize_profile(profile: PredictorProfile, stride: int, classes: list[str]) -> dict[str, Any]:
    wins = profile.class_wins.tolist()
    detections = profile.class_detections.tolist()
    detected_labels = sorted(np.flatnonzero(detections).tolist(), key=lambda label: (-wins[label], -detections[label]))
    return {
        "predictor": profile.predictor,
        "stride": stride,
        "wins": len(profile.wins),
        "share": profile.share,
        "detections": profile.detection_count,
        "precision": profile.precision,
        "scale": profile.scale,
        "aspect_ratio": profile.aspect_ratio,
        "sizes": dict(zip(SIZES, profile.size_band_wins.tolist(), strict=True)),
        "classes": [
            {
                "name": classes[label],
                "wins": wins[label],
                "detections": detections[label],
                "precision": wins[label] / detections[label],
            }
            for label in detected_labels
        ],
    }


def describe_crops(evaluation: Evaluation, wins: Ints) -> list[dict[str, Any]]:
    """Describe the crop of each of `wins`, which are rows of the matched detections."""
    evalset = evaluation.load_matches().evalset
    detections = evalset.detections
    grid = CropGrid(evaluation.require_dataset())
    crops = []
    for row in wins.tolist():
        image = int(evalset.images[detections.images[row]])
        label = evalset.classes[detections.labels[row]]
        link = evaluation.build_url("errors", image=image, predictor=detections.predictors[row])
        title = f"{label} {detections.scores[row]:.2f}"
        crops.append(grid.describe_crop(image, detections.boxes[row].tolist(), label=label, title=title, link=link))
    return crops
