"""Compares two sets of detections on the same images, with a paired bootstrap over groups of related images."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detector.errors import InputError
from detector.evaluation.coco import SIZES
from detector.evaluation.curves import sweep_thresholds
from detector.evaluation.error_analysis import match_detections
from detector.evaluation.evalset import Boxes, EvalSet, Floats, Ints, Mask, find_overlaps
from detector.evaluation.weighted_ap import AREA_RANGES, Weights, rank_classes

CONFIDENCE = 0.95
RESAMPLE_COUNT = 400  # estimates a standard error to within about 4%
MATCH_IOU = 0.5  # for objects gained and lost


class _ClassScores(NamedTuple):
    """The AP of each class in one size band, with NaN where a class has no object."""

    exact: Floats  # (classes,)
    resampled: Floats  # (classes, resamples)


def compare_detections(
    first: EvalSet, second: EvalSet, group_ids: np.ndarray, thresholds: Sequence[float | None] = (None, None)
) -> dict[str, Any]:
    """Return the comparison of B (`second`) with A (`first`) on the images that both cover, as JSON values.

    Both must have the same ground truth. Differences are B minus A. The resamples are seeded.

    group_ids: `Dataset.group_ids`. Related images are resampled together, because their errors are correlated.
    thresholds: the confidence at which each side counts an object as detected, or None for that of its best F1.
    """
    all_images = np.union1d(first.images, second.images)
    first = _select_images(first, second.images)
    second = _select_images(second, first.images)
    truth = first.truth
    if not truth.counted.any():
        raise InputError(f"The {len(first.images):,} images that both sides cover have no ground-truth object.")
    unique_groups, groups = np.unique(group_ids[first.images], return_inverse=True)
    weights = _draw_weights(len(unique_groups))
    # NumPy and SciPy release the interpreter lock, so the two sides take little longer than one.
    with ThreadPoolExecutor(2) as pool:
        scores_a, scores_b = pool.map(partial(_score_classes, groups=groups, weights=weights), (first, second))
        detected_objects = pool.map(_find_detected_objects, (first, second), thresholds)
        (threshold_a, is_detected_a), (threshold_b, is_detected_b) = detected_objects

    def describe_slice(band: str, is_selected: Mask) -> dict[str, Any]:
        min_area, max_area = AREA_RANGES[band]
        rows = np.flatnonzero(is_selected & (truth.areas >= min_area) & (truth.areas <= max_area))
        labels = np.unique(truth.labels[rows])
        description = {
            "objects": len(rows),
            "gained": int((is_detected_b[rows] & ~is_detected_a[rows]).sum()),
            "lost": int((is_detected_a[rows] & ~is_detected_b[rows]).sum()),
        }
        return description | _estimate_difference(scores_a[band], scores_b[band], labels, groups[truth.images[rows]])

    is_counted = truth.counted
    overall = describe_slice("all", is_counted)
    classes = {
        name: describe_slice("all", is_counted & (truth.labels == label)) for label, name in enumerate(first.classes)
    }
    return {
        "ap_difference": overall["difference"],
        "interval": overall["interval"],
        "leader": overall["leader"],
        "ap": overall["ap"],
        "per_class": {name: row["difference"] for name, row in classes.items()},
        "gained": overall["gained"],
        "lost": overall["lost"],
        "thresholds": [threshold_a, threshold_b],
        "classes": classes,
        "sizes": {size: describe_slice(size, is_counted) for size in SIZES},
        "images": len(first.images),
        "images_left_out": len(all_images) - len(first.images),
        "groups": len(unique_groups),
        "objects": overall["objects"],
        "resamples": RESAMPLE_COUNT,
    }


def _select_images(evalset: EvalSet, images: Ints) -> EvalSet:
    """Keep those images of `evalset` whose dataset index is in `images`."""
    is_kept = np.isin(evalset.images, images)
    if is_kept.all():
        return evalset
    positions = np.cumsum(is_kept) - 1

    def select_rows[T: Boxes](table: T) -> T:
        return replace(table, images=positions[table.images]).take(is_kept[table.images])

    return EvalSet(
        evalset.classes, evalset.images[is_kept], select_rows(evalset.truth), select_rows(evalset.detections)
    )


def _draw_weights(group_count: int) -> Weights:
    """Return how many times each resample draws each group. Both sides use the same draws, which pairs them."""
    draws = np.random.default_rng(0).integers(group_count, size=(group_count, RESAMPLE_COUNT))
    counts = np.bincount((draws * RESAMPLE_COUNT + np.arange(RESAMPLE_COUNT)).ravel(), minlength=draws.size)
    return counts.reshape(draws.shape).astype(np.float32)


def _score_classes(evalset: EvalSet, groups: Ints, weights: Weights) -> dict[str, _ClassScores]:
    class_count = len(evalset.classes)
    scores = {
        band: _ClassScores(np.full(class_count, np.nan), np.full((class_count, RESAMPLE_COUNT), np.nan))
        for band in AREA_RANGES
    }
    for band, label, ranking in rank_classes(evalset, groups):
        scores[band].exact[label] = ranking.compute_ap()
        scores[band].resampled[label] = ranking.compute_weighted_aps(weights)
    return scores


def _find_detected_objects(evalset: EvalSet, threshold: float | None) -> tuple[float, Mask]:
    """Return the threshold, and for each ground-truth box whether a detection at that threshold matches it."""
    if threshold is not None:
        # Only a higher-scoring detection can suppress another or take its object, so the rest change nothing.
        evalset = replace(evalset, detections=evalset.detections.take(evalset.detections.scores >= threshold))
    evalset = evalset.drop_class_alternatives()
    matches = match_detections(evalset, find_overlaps(evalset.detections, evalset.truth, MATCH_IOU), MATCH_IOU)
    if threshold is None:
        curve = sweep_thresholds(matches)
        threshold = float(curve.score[curve.find_best_step()])
    return threshold, matches.match_scores >= threshold


def _estimate_difference(
    first: _ClassScores, second: _ClassScores, labels: Ints, object_groups: Ints
) -> dict[str, Any]:
    """Describe the difference in mean AP over the classes `labels`, whose objects are in `object_groups`."""
    if not len(labels):
        return dict.fromkeys(("difference", "interval", "standard_error", "leader")) | {"ap": [None, None]}
    ap_a, ap_b = (round(float(scores.exact[labels].mean()), 12) for scores in (first, second))
    difference = round(ap_b - ap_a, 12)
    resampled = second.resampled[labels] - first.resampled[labels]
    # As in COCO, a class with no object in a resample is left out of that resample's mean.
    resampled = np.nanmean(resampled[:, ~np.isnan(resampled).all(axis=0)], axis=0)
    standard_error = float(resampled.std(ddof=1))
    margin = _compute_margin(standard_error, object_groups)
    low = max(difference - margin, -1.0)
    high = min(difference + margin, 1.0)
    return {
        "ap": [ap_a, ap_b],
        "difference": difference,
        "interval": [low, high],
        "standard_error": standard_error,
        "leader": "b" if low > 0 else "a" if high < 0 else None,
    }


def _compute_margin(standard_error: float, object_groups: Ints) -> float:
    """Return the half-width of Student's interval, which is infinite if nearly all objects are in one group.

    Percentiles of the resamples give too narrow an interval when there are few groups. The degrees of freedom come
    from Kish's effective number of groups, which is lower than their count if their numbers of objects differ.
    """
    from scipy.special import stdtrit  # slow to import

    sizes = np.bincount(object_groups)
    degrees_of_freedom = float(sizes.sum() ** 2 / (sizes**2).sum()) - 1
    if degrees_of_freedom < 0.5:
        return np.inf
    quantile = float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2))
    return quantile * standard_error * float(np.sqrt(1 + 1 / degrees_of_freedom))
