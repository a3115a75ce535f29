"""Recommends what to change after a finished run, from its events and its dataset. Does not import torch.

`python -m benchmarks recommendations` checks that each rule names a known defect, and that following it raises AP.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from detector.data.dataset import Dataset
from detector.events import StepEvent, ValidationEvent
from detector.plan import DEFAULT_EPOCHS, DEFAULT_SAMPLE_RANGE
from detector.recipe import ResolvedRecipe

# Before this step, the AP and the losses are too noisy to show a trend.
MIN_STEPS = 100
BUDGET_FACTOR = 4
MAX_BUDGET = 100_000  # the recipe's limit for `minutes` and `epochs`
OVERFITTING_LOSS_RATIO = 1.5  # of the validation loss to the training loss


@dataclass(frozen=True)
class Recommendation:
    code: str
    title: str
    evidence: str
    action: str  # a button's label
    values: dict[str, int | float]  # the recipe settings to change


@dataclass(frozen=True)
class TrainingHistory:
    """All of a finished run's validation events, and its last LAST_STEP_COUNT step events."""

    LAST_STEP_COUNT: ClassVar = 20

    validations: Sequence[ValidationEvent]
    last_steps: Sequence[StepEvent]


def recommend_next_steps(recipe: ResolvedRecipe, dataset: Dataset, history: TrainingHistory) -> list[Recommendation]:
    """Return the recommended changes. `dataset` is the run's own."""
    if not history.validations or not history.last_steps or history.validations[-1].ap is None:
        return []
    recommendation = _check_undertraining(recipe, dataset, history)
    return [recommendation] if recommendation else []


def _check_undertraining(recipe: ResolvedRecipe, dataset: Dataset, history: TrainingHistory) -> Recommendation | None:
    """Match a run of under half the default length, that does not overfit and whose AP did not fall."""
    final = history.validations[-1]
    midpoint = min(history.validations, key=lambda event: abs(event.step - final.step / 2))
    default_sample_count = np.clip(DEFAULT_EPOCHS["cpu"] * len(dataset.indices("train")), *DEFAULT_SAMPLE_RANGE["cpu"])
    if recipe.patience or not final.epoch or final.step * recipe.batch_size >= default_sample_count / 2:
        return None
    if final.step >= MIN_STEPS and _is_overfitting(history):
        return None
    evidence = f"The run ended after {final.epoch:.3g} epochs, or {final.step:,} steps."
    # A sample's AP is not comparable with the AP of the full split.
    if final.step >= MIN_STEPS and midpoint is not final and midpoint.images == final.images:
        if (final.ap or 0) < (midpoint.ap or 0):
            return None
        evidence += f" AP rose from {midpoint.ap or 0:.3f} at step {midpoint.step:,} to {final.ap:.3f} at the end."
    limits = {"minutes": recipe.minutes, "epochs": recipe.epochs}
    values: dict[str, int | float] = {
        key: min(BUDGET_FACTOR * limit, MAX_BUDGET) for key, limit in limits.items() if limit
    }
    return Recommendation("undertrained", "Too few epochs", evidence, f"Train {BUDGET_FACTOR} times as long", values)


def _is_overfitting(history: TrainingHistory) -> bool:
    train_losses = [loss for event in history.last_steps if (loss := event.losses.get("total"))]
    val_loss = history.validations[-1].loss
    return bool(train_losses and val_loss and val_loss >= OVERFITTING_LOSS_RATIO * statistics.fmean(train_losses))
