from collections import Counter

import numpy as np
import pytest

from detector import Detector
from detector.data.dataset import Flag
from detector.errors import InputError
from detector.evaluation.report import build_report
from detector.evaluation.threshold import set_default_threshold
from detector.model_card import read_card
from tests.evaluation.cases import make_evalset
from webapp.evaluations import services

BOXES = [(100 * index, 0, 100 * index + 50, 50) for index in range(5)]


def test_count_errors_of_opposite_sign_cancel_in_the_bias_but_not_in_the_error():
    truth = [[("cat", BOXES[0]), ("cat", BOXES[1])], [("cat", BOXES[0]), ("cat", BOXES[4], Flag.DIFFICULT)]]
    detected = [[("cat", BOXES[0], 0.9)], [("cat", box, 0.9) for box in (BOXES[0], BOXES[2], BOXES[4])]]
    report = build_report(make_evalset(truth, detected))
    cat = report["classes"]["cat"]
    assert (cat["detected"], cat["count_bias"], cat["count_error"]) == (3, 0, 1)
    assert report["class_curves"]["cat"]["count_error"][-1] == 1.5
    assert cat["f1_threshold"] is cat["count_threshold"] is None


def test_the_count_threshold_removes_the_bias_of_the_best_f1():
    truth = [[("cat", BOXES[0]), ("cat", BOXES[1])]] * 10
    detected = [[("cat", BOXES[0], 0.9), ("cat", BOXES[2], 0.4), ("cat", BOXES[3], 0.2)]] * 10
    cat = build_report(make_evalset(truth, detected))["classes"]["cat"]
    assert cat["count_bias"] == -0.5
    assert 0.2 < cat["count_threshold"] <= 0.4 < cat["f1_threshold"] <= 0.9


def test_a_model_with_count_thresholds_detects_the_counts_that_the_page_shows(
    client, member_client, owner, evaluation, run_jobs
):
    # No class has enough objects in val.
    assert client.post(f"/api/evaluations/{evaluation.pk}/threshold?per_class=count").status_code == 409
    evaluation = services.evaluate(owner, evaluation.run, evaluation.dataset, "train")
    run_jobs()
    url = f"/api/evaluations/{evaluation.pk}/threshold"
    directory = evaluation.run.directory
    assert member_client.post(f"{url}?per_class=count").status_code == 403
    assert client.post(f"{url}?per_class=count").status_code == 200
    classes = evaluation.load_report()["classes"]
    thresholds = read_card(directory).class_min_scores
    assert thresholds
    assert thresholds == {name: row["count_threshold"] for name, row in classes.items() if row["count_threshold"]}

    detector = Detector.load(directory)
    paths = list(map(evaluation.load_dataset_version().path, evaluation.load_evalset().images))
    counts = Counter(detection.label for result in detector.detect_many(paths) for detection in result)
    rows = client.get(evaluation.build_url("evaluation")).context["count_rows"]
    assert counts == Counter({row["name"]: row["cells"][0]["detected"] for row in rows})

    client.post(f"{url}?score=0.3")
    assert read_card(directory).class_min_scores == {}


def test_an_explicit_threshold_overrides_those_of_the_classes(evaluation):
    directory = evaluation.run.directory
    path = evaluation.load_dataset_version().path(0)
    expected = Detector.load(directory).detect(path, 0.02).arrays
    top_class = read_card(directory).classes[expected.labels[0]]
    set_default_threshold(directory, 0.02, {top_class: 1})
    detector = Detector.load(directory)
    assert np.array_equal(detector.detect(path, 0.02).arrays.scores, expected.scores)
    assert np.array_equal(detector.detect(path).arrays.scores, expected.scores[expected.labels != expected.labels[0]])
    with pytest.raises(InputError, match="no class called 'unicorn'"):
        set_default_threshold(directory, 0.5, {"unicorn": 0.5})
