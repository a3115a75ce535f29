import json
from dataclasses import replace

import numpy as np
import pytest

from detector.data.dataset import Flag, ignore_progress
from detector.data.index import save_index
from detector.data.loading import load_dataset
from detector.evaluation.evaluator import run_model
from detector.evaluation.label_errors import find_label_issues
from detector.evaluation.label_evidence import cluster_detections
from tests.evaluation.cases import CLASSES, make_dataset, make_evalset
from webapp.cli import app

BOXES = [(x, 100, x + 100, 200) for x in range(0, 800, 200)]
LOOSE_BOX = (380, 80, 530, 230)
BACKGROUND_BOX = (0, 500, 100, 600)


def build_scenes(image_count=30):
    """Return correct labels, and detections with jittered boxes, a weak second class and a weak false positive."""
    rng = np.random.default_rng(0)
    ground_truth = [[(CLASSES[index % 2], box) for index, box in enumerate(BOXES)] for _ in range(image_count)]

    def detect_object(name, box):
        jittered_box = (np.array(box) + rng.normal(0, 2, 4)).tolist()
        return [(name, jittered_box, rng.uniform(0.7, 0.9)), ("bird", jittered_box, rng.uniform(0, 0.1))]

    weak_detections = [("cat", (700, 700, 800, 800), rng.uniform(0, 0.1)) for _ in ground_truth]
    return ground_truth, [
        [*(row for each in rows for row in detect_object(*each)), noise]
        for rows, noise in zip(ground_truth, weak_detections, strict=True)
    ]


def plant_errors(ground_truth):
    ground_truth[1][0] = ("dog", BOXES[0])
    del ground_truth[2][1]
    ground_truth[3][2] = ("cat", LOOSE_BOX)
    ground_truth[4].append(("dog", BACKGROUND_BOX))


@pytest.mark.parametrize("memorised", [False, True])
def test_each_kind_of_error_ranks_before_all_correct_labels_with_its_correction(memorised):
    ground_truth, detections = build_scenes()
    plant_errors(ground_truth)
    if memorised:
        detections[1][:2] = [("dog", BOXES[0], 0.45), ("cat", BOXES[0], 0.35)]
        detections[2][2:4] = [("dog", BOXES[1], 0.3)]
        detections[3][4:6] = [("cat", (395, 95, 508, 208), 0.6)]
        detections[4].append(("dog", BACKGROUND_BOX, 0.15))
    issues = sorted(find_label_issues(make_dataset(*ground_truth), make_evalset(ground_truth, detections))[:4])
    assert [(each.image, each.kind, each.label, each.suggested, each.row) for each in issues] == [
        (1, "wrong_class", "dog", "cat", 0),
        (2, "missing_box", None, "dog", None),
        (3, "loose_box", "cat", "cat", 2),
        (4, "box_on_nothing", "dog", None, 4),
    ]
    assert (issues[2].box, issues[2].suggested_box) == (list(LOOSE_BOX), pytest.approx(BOXES[2], abs=9))


def test_an_error_that_has_been_corrected_since_the_detections_is_not_reported():
    ground_truth, detections = build_scenes()
    corrected = make_dataset(*ground_truth)
    corrected = replace(corrected, classes=CLASSES[::-1], labels=2 - corrected.labels)
    plant_errors(ground_truth)
    assert not find_label_issues(corrected, make_evalset(ground_truth, detections))


def test_crowds_difficult_boxes_and_classes_that_the_model_lacks_are_not_reported():
    ground_truth, detections = build_scenes()
    detections = [[row for row in rows if row[0] != "bird"] for rows in detections]
    ground_truth[0] = [("cat", (0, 0, 1000, 300), Flag.CROWD)]
    ground_truth[1] += [("cat", BACKGROUND_BOX, Flag.DIFFICULT), ("bird", (300, 500, 400, 600))]
    assert not find_label_issues(make_dataset(*ground_truth), make_evalset(ground_truth, detections))
    assert not find_label_issues(make_dataset(*ground_truth), make_evalset(ground_truth, [[]] * len(ground_truth)))


def test_the_command_finds_a_label_that_was_deleted(synthetic_directory, tiny_run_directory, tmp_path, capsys):
    """The labels are the model's own detections, so that the result does not depend on how well it has trained.

    Against the real labels, a briefly trained model has false positives that are as strong as the deleted object.
    """
    dataset = load_dataset(synthetic_directory)
    dataset = dataset.subset(dataset.indices("train"))
    evalset = run_model(tiny_run_directory, dataset, np.arange(len(dataset)), ignore_progress)
    objects = cluster_detections(evalset.detections).leaders
    deleted = objects.take([objects.scores.argmax()])
    kept = objects.take(objects.images != deleted.images[0])
    labelled_by_model = replace(
        dataset,
        offsets=np.searchsorted(kept.images, np.arange(len(dataset) + 1)),
        boxes=kept.boxes.astype(np.float32),
        labels=kept.labels.astype(np.int32),
        flags=np.zeros(len(kept), np.uint8),
    )
    save_index(labelled_by_model, tmp_path / "labels.npz")

    def run_review(*options):
        app(
            ["review", str(tmp_path / "labels.npz"), "--model", str(tiny_run_directory), *options],
            standalone_mode=False,
        )
        return capsys.readouterr().out

    missing = [issue for issue in json.loads(run_review("--json"))["suspects"] if issue["kind"] == "missing_box"]
    assert {issue["image"] for issue in missing} == {dataset.files[deleted.images[0]]}
    assert missing[0]["box"] == pytest.approx(deleted.boxes[0], abs=0.01)
    assert missing[0]["suggested"] == dataset.classes[deleted.labels[0]]
    assert "missing box" in run_review()


def list_issue_images(ground_truth, detections, kind):
    issues = find_label_issues(make_dataset(*ground_truth), make_evalset(ground_truth, detections))
    return sorted(issue.image for issue in issues if issue.kind == kind)


@pytest.mark.parametrize("error_count", [2, 10, 30])
def test_missing_boxes_are_reported_however_frequent_they_are(error_count):
    ground_truth, detections = build_scenes()
    for boxes in ground_truth[:error_count]:
        del boxes[0]
    assert list_issue_images(ground_truth, detections, "missing_box") == list(range(error_count))


def test_wrong_classes_are_reported_when_a_quarter_of_the_labels_have_one():
    ground_truth, detections = build_scenes()
    for boxes in ground_truth:
        boxes[0] = ("dog", BOXES[0])
    assert list_issue_images(ground_truth, detections, "wrong_class") == list(range(30))


@pytest.mark.parametrize(("has_low_recall", "expected_images"), [(False, [4]), (True, [])])
def test_no_deletion_is_suggested_in_a_class_with_low_recall(has_low_recall, expected_images):
    ground_truth, detections = build_scenes()
    ground_truth[4].append(("dog", BACKGROUND_BOX))
    if has_low_recall:
        for rows in detections:
            # Half of the dogs score lower than the false positives.
            rows[2:4] = [("dog", BOXES[1], 0.2)]
            rows += [("dog", (x, 800, x + 50, 850), 0.3) for x in range(0, 400, 100)]
    assert list_issue_images(ground_truth, detections, "box_on_nothing") == expected_images
