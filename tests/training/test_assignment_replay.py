"""The recording of label assignment for fixed boxes."""

import base64
import io

import PIL.Image
import pytest
import torch

from detector.boxes import compute_iou
from detector.training.assignment_hook import AssignmentHook, is_recorded_step
from tests.training.conftest import have_same_weights, read_events


def test_recorded_steps_are_dense_at_first_and_then_sparse():
    steps = list(filter(is_recorded_step, range(10_000)))
    assert steps[:12] == [0, 1, 2, 3, 4, 5, 6, 7, 9, 11, 14, 18]
    assert len(steps) < 40


def test_recording_changes_no_loss_weight_or_statistic(train_toy, monkeypatch):
    recorded = train_toy(out="recorded")
    monkeypatch.setattr(AssignmentHook, "run", lambda self: None)
    unrecorded = train_toy(out="unrecorded")
    assert read_events(recorded, "assignment")
    assert not read_events(unrecorded, "assignment")
    assert have_same_weights(recorded, unrecorded)
    recorded_losses, unrecorded_losses = (
        [event["losses"] for event in read_events(run, "step")] for run in (recorded, unrecorded)
    )
    assert recorded_losses == unrecorded_losses


def test_the_recording_shows_equal_predictors_that_diverge(tiny_run_directory):
    events = read_events(tiny_run_directory, "assignment")
    assert events[0]["step"] == 0
    assert events[-1]["step"] == len(read_events(tiny_run_directory, "step"))
    probes = events[0]["probes"]
    assert len({tuple(probe["box"]) for probe in probes}) == 3
    for probe_index, probe in enumerate(probes):
        image = PIL.Image.open(io.BytesIO(base64.b64decode(probe["jpeg"])))
        left, top, right, bottom = probe["crop"]
        assert image.width / image.height == pytest.approx((right - left) / (bottom - top), rel=0.05)
        for event in events:
            assignment = event["boxes"][probe_index]
            expected_ious = compute_iou(torch.tensor(assignment["proposals"]), torch.tensor(probe["box"]))
            assert assignment["ious"] == pytest.approx(expected_ious.tolist(), abs=0.03)
            assert sum(assignment["probabilities"]) == pytest.approx(1, abs=0.01)
            assert sum(assignment["inflated_probabilities"]) == pytest.approx(1, abs=0.01)
            assert assignment["inflated_probabilities"][assignment["drawn"][0]] > 0
        first_grid_ious = events[0]["boxes"][probe_index]["ious"][:3]
        assert max(first_grid_ious) - min(first_grid_ious) < 0.05
    final_boxes = events[-1]["boxes"]
    assert all(max(box["inflated_probabilities"]) > max(box["probabilities"]) for box in final_boxes)
    assert len({box["ious"].index(max(box["ious"])) for box in final_boxes}) > 1
