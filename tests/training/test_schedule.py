"""What a time budget does to training and to validation."""

import math
import time

import pytest

from detector.data.synthetic import generate_dataset
from detector.errors import TrainingError
from detector.specs import BudgetSpec
from detector.training.checkpoint import RunState
from detector.training.schedule import MIN_STEPS, Schedule
from tests.training.conftest import read_events, read_summary


def build_schedule(minutes, patience=math.inf, val=300, sample=32, **state):
    budget = BudgetSpec(60 * minutes, math.inf, patience)
    state = RunState(dataset="", **state)
    return Schedule(budget, state, time.monotonic(), batch_size=8, train_count=80, val_count=val, sample_count=sample)


@pytest.mark.parametrize("patience", [math.inf, 1])
@pytest.mark.parametrize(("minutes", "due"), [(math.inf, True), (1, True), (0.25, False)])
def test_a_validation_along_the_way_waits_where_it_would_crowd_out_training(patience, minutes, due):
    state = {"step": 20, "progress": 0.41, "validated_step": 10, "validated_progress": 0.21}
    assert build_schedule(minutes, patience, validation_seconds_per_image=0.02, **state).is_validation_due() == due


@pytest.mark.parametrize(("progress", "due"), [(0.5, True), (0.99, False)])
def test_an_epoch_that_ends_just_before_the_deadline_is_not_validated_twice(progress, due):
    assert (
        build_schedule(
            2, 1, sample=80, step=20, progress=progress, validation_seconds_per_image=0.04
        ).is_validation_due()
        == due
    )


@pytest.mark.parametrize(("val", "seconds", "done"), [(1000, 45, False), (1000, 50, True), (50_000, 50, False)])
def test_time_is_kept_for_the_full_split_unless_it_cannot_fit(val, seconds, done):
    rates = {"validation_seconds_per_image": 0.001, "first_validation_seconds_per_image": 0.01}
    assert (build_schedule(1, val=val, step=100, seconds=seconds, **rates).measure_progress() == 1) == done


def test_the_clock_does_not_end_a_run_that_has_hardly_begun():
    assert build_schedule(1, step=3, seconds=65).measure_progress() == 3 / MIN_STEPS


def test_a_budget_that_allows_no_learning_fails_and_says_so():
    late = build_schedule(1, step=3)
    late._time_origin -= 90
    with pytest.raises(TrainingError, match="minutes=1 ran out after 3 steps"):
        late.measure_progress()


@pytest.fixture(scope="module")
def large_dataset(tmp_path_factory):
    return generate_dataset(tmp_path_factory.mktemp("data") / "large_dataset", images=600)


def test_a_run_on_the_shortest_budget_still_trains_and_scores_the_full_split(train_toy, large_dataset):
    run = train_toy(values={"epochs": None, "minutes": 0.001, "image_size": 64}, data=large_dataset)
    assert (read_summary(run)["steps"], read_summary(run)["validation_images"]) == (MIN_STEPS, 60)
    assert [event["sample"] for event in read_events(run, "validation")][-2:] == [True, False]


def test_a_sample_never_stands_in_for_the_full_split(train_toy, large_dataset, monkeypatch):
    monkeypatch.setattr(Schedule, "compute_validation_deadline", lambda self, is_final: 0)
    run = train_toy(values={"epochs": 1, "image_size": 64, "batch_size": 48}, data=large_dataset)
    last = read_events(run, "validation")[-1]
    assert (read_summary(run)["ap"], read_summary(run)["validation_images"], last["sample"]) == (None, 32, True)
    assert read_summary(run)["sample"] == {"ap": last["ap"], "ap50": last["ap50"]}
