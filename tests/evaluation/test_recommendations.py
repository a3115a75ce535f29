"""The rules behind a finished run's "What next" cards."""

from pathlib import Path

import numpy as np

from detector.data.dataset import Dataset
from detector.evaluation.recommendations import TrainingHistory, recommend_next_steps
from detector.events import StepEvent, ValidationEvent
from detector.plan import resolve_recipe
from detector.recipe import build_recipe

IMAGE_COUNT = 100


def make_dataset():
    """Return square training images with one box each."""
    return Dataset(
        root=Path(),
        classes=["cat"],
        files=[f"{index}.jpg" for index in range(IMAGE_COUNT)],
        sizes=np.full((IMAGE_COUNT, 2), 1280, np.int32),
        splits=np.zeros(IMAGE_COUNT, np.uint8),
        offsets=np.arange(IMAGE_COUNT + 1),
        boxes=np.tile(np.float32([0, 0, 200, 200]), (IMAGE_COUNT, 1)),
        labels=np.zeros(IMAGE_COUNT, np.int32),
        flags=np.zeros(IMAGE_COUNT, np.uint8),
    )


def recommend(*, epochs=100, aps=(0.45, 0.5), val_loss=2.0, **values):
    """Return the recommendations for a run whose training loss ends at 2. `aps` are at its midpoint and its end."""
    dataset = make_dataset()
    values = {"epochs": epochs, "image_size": 320, "batch_size": 10, "tile": 0} | values
    recipe = resolve_recipe(build_recipe(values=values), dataset, gpu=False)
    validations = [
        ValidationEvent(
            step=round(10 * epochs * progress),
            epoch=epochs * progress,
            ap=ap,
            loss=val_loss,
            previews=[],
        )
        for progress, ap in zip((0.5, 1), aps, strict=True)
    ]
    last_steps = [StepEvent(predictors={}, losses={"total": 2.0})]
    return recommend_next_steps(recipe, dataset, TrainingHistory(validations, last_steps))


def list_codes(**options):
    return [recommendation.code for recommendation in recommend(**options)]


def test_a_run_without_a_defect_gets_no_recommendation():
    assert recommend() == []


def test_a_run_without_validation_gets_no_recommendation():
    assert recommend(epochs=1, aps=(None, None)) == []


def test_a_short_run_gets_four_times_each_of_its_limits():
    (recommendation,) = recommend(epochs=20, minutes=1.5)
    assert recommendation.values == {"minutes": 6, "epochs": 80}
    assert "20 epochs, or 200 steps. AP rose from 0.450 at step 100 to 0.500" in recommendation.evidence


def test_more_epochs_are_not_recommended_if_ap_fell_or_the_model_overfits():
    assert list_codes(epochs=20, aps=(0.5, 0.4)) == []
    assert list_codes(epochs=20, val_loss=4) == []


def test_the_noisy_trends_of_a_barely_trained_run_are_ignored():
    assert list_codes(epochs=3, aps=(0.02, 0.01), val_loss=4) == ["undertrained"]
