"""The notices on a run's page: what training reported, and what its curves indicate, with the setting to change."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detector.events import NoticeEvent
from detector.specialization_metrics import compute_max_spread
from webapp.jobs.models import Status
from webapp.runs.curves import Curves, read_events
from webapp.runs.models import Run
from webapp.runs.recipe_text import PRESETS

# Predictors start alike and AP starts at zero, so the curves are not judged before this progress and step.
MIN_PROGRESS = 0.4
MIN_STEPS = 50
MIN_VALIDATIONS = 11
RECENT_FRACTION = 0.25
UNUSED_MATCH_RATIO = 0.02
DEAD_SIZE_SPREAD = 0.01
MIN_SCALE_SPREAD = 1.8
MIN_ASPECT_SPREAD = 1.5
ZERO_AP50 = 0.01
OVERFIT_LOSS_RATIO = 1.1
DIVERGED_LOSS_RATIO = 10  # the final training loss over the one at step 0
MAX_REPORTED_NOTICES = 20
# By code, the titles of the reported notices that are warnings.
WARNING_TITLES = {"data_wait": "Data loading is the bottleneck."}


class Notice(NamedTuple):
    title: str
    text: str
    tone: str = "warning"  # a CSS class; empty for information


def list_notices(run: Run, curves: Curves) -> list[Notice]:
    return _diagnose_curves(run, curves) + _list_reported_notices(run)


def _list_reported_notices(run: Run) -> list[Notice]:
    """Return the run's latest notice events. One that every resume repeats is listed once."""
    events = read_events(run.events.filter(kind="notice"))
    notices = dict.fromkeys(
        Notice(WARNING_TITLES[event.code], event.message)
        if event.code in WARNING_TITLES
        else Notice("", event.message, "")
        for event in events
        if isinstance(event, NoticeEvent)
    )
    return list(notices)[-MAX_REPORTED_NOTICES:]


def _diagnose_curves(run: Run, curves: Curves) -> list[Notice]:
    # Divergence also ruins the predictors and AP, so any other diagnosis would name the wrong cause.
    if has_diverged(run, curves):
        return [_describe_divergence(run)]
    # A run with no fixed length reports little progress, so its validations count instead.
    is_late = (
        run.status == Status.FINISHED
        or (run.progress or 0) >= MIN_PROGRESS
        or len(curves.validation) >= MIN_VALIDATIONS
    )
    if not is_late or run.step < MIN_STEPS or not len(curves.training):
        return []
    checks: list[Callable[[Run, Curves], Notice | None]] = [
        _check_unused_predictors,
        _check_dead_predictors,
        _check_specialisation,
        _check_zero_ap,
        _check_overfitting,
    ]
    return [notice for check in checks if (notice := check(run, curves))]


def has_diverged(run: Run, curves: Curves) -> bool:
    if run.failed_as_diverged:
        return True
    if "total_loss" not in curves.training.series or not len(curves.training):
        return False
    # Before 0.4.0, training went on through a divergence, so those runs have only their curves to show it.
    losses = curves.training.compute_means("total_loss")[0]
    recent_loss = curves.training.compute_recent_mean("total_loss")[0]
    return not np.isfinite(losses).all() or (not run.is_active and bool(recent_loss > DIVERGED_LOSS_RATIO * losses[0]))


def _describe_divergence(run: Run) -> Notice:
    rate = run.recipe["learning_rate"]
    default_rate = float(PRESETS.get(run.recipe_name, PRESETS["default"])["learning_rate"])
    advice = f"Clone the run with learning_rate below {rate:g}, such as {min(rate / 4, default_rate):g}."
    return Notice("Training diverged.", advice, "error")


def _format_subject(predictor_mask: NDArray[np.bool_]) -> str:
    """Return the start of a sentence, such as "P1 gives" or "P1, P4 each give"."""
    names = ", ".join(f"P{index}" for index in np.flatnonzero(predictor_mask))
    return f"{names} gives" if predictor_mask.sum() == 1 else f"{names} each give"


def _find_unused_predictors(curves: Curves) -> tuple[NDArray[np.bool_], float]:
    """Return a (K,) mask of the predictors whose recent match ratio is under a threshold, and that threshold."""
    match_ratios = curves.training.compute_recent_mean("match_ratio", RECENT_FRACTION)
    # Among many predictors even an equal share is small.
    threshold = min(UNUSED_MATCH_RATIO, 0.25 / len(match_ratios))
    return match_ratios < threshold, threshold


def _check_unused_predictors(run: Run, curves: Curves) -> Notice | None:
    if "match_ratio" not in curves.training.series:
        return None
    is_unused, threshold = _find_unused_predictors(curves)
    if not is_unused.any():
        return None
    if is_unused.reshape(-1, run.recipe["predictors"]).all(1).any():
        advice = "A whole grid is idle, as it suits none of your box sizes: leave it out of strides."
    elif run.recipe["matcher"] == "imm":
        advice = "Lower predictors, or lower inflation so that weaker ones are still drawn."
    else:
        advice = "Lower predictors, or set anchors to kmeans so that they fit your boxes."
    text = f"{_format_subject(is_unused)} the best box for under {threshold:.1%} of objects. {advice}"
    return Notice("Unused predictors.", text)


def _check_dead_predictors(run: Run, curves: Curves) -> Notice | None:
    if run.recipe["matcher"] != "imm" or "size_spread" not in curves.training.series:
        return None
    is_unused, _ = _find_unused_predictors(curves)
    is_dead = (curves.training.compute_recent_mean("size_spread", RECENT_FRACTION) < DEAD_SIZE_SPREAD) & ~is_unused
    if not is_dead.any():
        return None
    advice = "Raise reach, or lower learning_rate." if run.recipe["reach"] else "Lower learning_rate."
    return Notice(
        "Dead predictors.",
        f"{_format_subject(is_dead)} boxes of one size whatever the image shows, as an anchor would: the size spread "
        f"is under {DEAD_SIZE_SPREAD:g}. {advice} If your boxes all have one size, nothing is wrong.",
    )


def _check_specialisation(run: Run, curves: Curves) -> Notice | None:
    per_cell = run.recipe["predictors"]
    if run.recipe["matcher"] != "imm" or per_cell == 1:
        return None
    scale_spread = compute_max_spread(curves.training.compute_recent_mean("scale"), per_cell)
    aspect_spread = compute_max_spread(curves.training.compute_recent_mean("aspect_ratio"), per_cell)
    expected_spread = MIN_SCALE_SPREAD
    if curves.start and curves.start.kmeans:
        # Predictors cannot differ by more than the boxes do.
        anchor_sizes = [sum(size) for size in curves.start.kmeans]
        expected_spread = min(expected_spread, (max(anchor_sizes) / min(anchor_sizes)) ** (1 / 3))
    if scale_spread >= expected_spread or aspect_spread >= MIN_ASPECT_SPREAD:
        return None
    reach = run.recipe["reach"]
    reach_advice = f"lower reach from {reach:g}" if reach else "set a reach, such as 0.2"
    return Notice(
        "The predictors have not specialised.",
        f"Within a grid they differ by at most {scale_spread:.1f} times in scale and {aspect_spread:.1f} in aspect "
        f"ratio. Raise inflation above {run.recipe['inflation']}, or {reach_advice}. "
        "If your boxes are all alike, fewer predictors will do.",
    )


def _check_zero_ap(run: Run, curves: Curves) -> Notice | None:
    if "ap50" not in curves.validation.series:
        return None
    scores = curves.validation.compute_means("ap50")[0]
    if len(scores) < 2 or not (scores[-2:] < ZERO_AP50).all():
        return None
    return Notice(
        "AP is stuck at zero.",
        "Check that the boxes sit on the objects on the dataset's page. "
        "For small objects raise image_size; otherwise give the run more minutes.",
    )


def _check_overfitting(run: Run, curves: Curves) -> Notice | None:
    if "loss" not in curves.validation.series or len(curves.validation) < 4:
        return None
    val_losses = curves.validation.compute_means("loss")[0]
    best_index = int(np.nanargmin(val_losses))
    best_step = int(curves.validation.steps[best_index])
    val_rose = (
        best_index < len(val_losses) - 2 and (val_losses[-2:] > OVERFIT_LOSS_RATIO * val_losses[best_index]).all()
    )
    train_losses = curves.training.compute_means("total_loss")[0]
    losses_at_best = train_losses[curves.training.steps <= best_step][-10:]
    if not (val_rose and len(losses_at_best) and train_losses[-10:].mean() < losses_at_best.mean()):
        return None
    advice = "set augmentation to standard" if run.recipe["augmentation"] == "none" else "raise weight_decay"
    return Notice(
        "The model is overfitting.",
        f"Validation loss has risen since step {best_step:,} while training loss fell. "
        f"Set patience to stop in time, {advice}, or add images.",
    )
