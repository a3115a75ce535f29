"""By default, a model detects in the precision in which it was scored."""

import math
import shutil
import time

import pytest

from detector import Detector
from detector.data.dataset import ignore_progress
from detector.data.loading import load_dataset
from detector.evaluation.evaluator import evaluate_model
from detector.model_card import read_card
from detector.recipe import build_recipe
from detector.run_directory import MODEL_FILE, SUMMARY_FILE
from detector.specs import BudgetSpec
from detector.training import bfloat16_check
from detector.training.checkpoint import RunState
from detector.training.run import train
from detector.training.schedule import Schedule
from detector.training.validation import ValidationResult
from tests.fixtures.data import TRAINED


@pytest.mark.parametrize(
    ("min_trained_images", "max_ap_change", "expected_precision", "scored_precisions"),
    [
        pytest.param(0, 1, "bfloat16", ["float32", "bfloat16"], marks=pytest.mark.bfloat16),
        pytest.param(0, -1, "float32", ["float32", "bfloat16"], marks=pytest.mark.bfloat16),
        (math.inf, 1, "float32", []),
    ],
)
def test_a_run_ends_in_bfloat16_only_if_that_keeps_its_ap_and_reports_the_ap_of_what_detects(
    tiny_run_directory,
    synthetic_directory,
    tmp_path,
    monkeypatch,
    min_trained_images,
    max_ap_change,
    expected_precision,
    scored_precisions,
):
    run = shutil.copytree(tiny_run_directory, tmp_path / "run")
    (run / SUMMARY_FILE).unlink()
    monkeypatch.setattr(bfloat16_check, "MIN_TRAINED_IMAGES", min_trained_images)
    monkeypatch.setattr(bfloat16_check, "MAX_AP_CHANGE", max_ap_change)
    summary = train(synthetic_directory, build_recipe("default", TRAINED), run, resume=True)
    assert summary["detects_in"] == read_card(run).detects_in == expected_precision
    assert Detector.load(run, device="cpu").runtime_name == f"OpenVINO, {expected_precision}"
    assert Detector.load(run, device="cpu", precision="float32").runtime_name == "OpenVINO, float32"
    assert list(summary.get("ap_by_precision", [])) == scored_precisions
    dataset = load_dataset(synthetic_directory)
    _, report = evaluate_model(run, dataset, dataset.indices("val"), ignore_progress, device="cpu")
    assert (report["ap"], report["ap50"]) == pytest.approx((summary["ap"], summary["ap50"]), abs=2e-4)


@pytest.mark.parametrize(("ap", "expected"), [(0.504, True), (0.496, True), (0.494, False), (0.506, False)])
def test_ap_may_change_by_five_thousandths(ap, expected):
    results = (ValidationResult({"ap": value}, [], []) for value in (0.5, ap))
    assert bfloat16_check.is_ap_preserved(*results) == expected


def test_the_check_is_skipped_after_its_deadline(tiny_run_directory, synthetic_directory):
    dataset = load_dataset(synthetic_directory)
    result = ValidationResult({"ap": 0.5}, [0, 1, 2], [])
    assert (
        bfloat16_check.score_in_bfloat16(tiny_run_directory / MODEL_FILE, dataset, result, time.monotonic() - 1, print)
        is None
    )


def test_training_reserves_time_for_the_check():
    def measure_progress(checks_bfloat16):
        state = RunState(dataset="", step=1000, progress=0.9, validation_seconds_per_image=0.1)
        counts = {"batch_size": 8, "train_count": 800, "val_count": 100, "sample_count": 100}
        budget = BudgetSpec(300, math.inf, math.inf)
        return Schedule(
            budget, state, time.monotonic() - 282, checks_bfloat16=checks_bfloat16, **counts
        ).measure_progress()

    assert measure_progress(checks_bfloat16=False) < measure_progress(checks_bfloat16=True) == 1
