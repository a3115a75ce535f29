import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.data.dataset import Flag
from detector.evaluation import voc
from detector.evaluation.browsing import IOU_STEPS, OutcomeFilter, count_per_image, describe_image
from detector.evaluation.coco import find_best_threshold, score
from detector.evaluation.error_analysis import Verdict
from detector.evaluation.evalset import find_overlaps
from detector.evaluation.evaluator import list_unmatched_classes, match_classes
from detector.evaluation.export import encode_coco_labels, encode_coco_results
from detector.evaluation.predictors import build_profiles
from detector.evaluation.report import build_report
from detector.evaluation.report_warnings import list_warnings
from detector.evaluation.store import load_evalset, save_evalset
from tests.evaluation.cases import (
    CLASSES,
    get_pycocotools_metrics,
    make_coco_files,
    make_dataset,
    make_detections,
    make_evalset,
    match_evalset,
    run_pycocotools,
)

A = (0, 0, 100, 100)
B = (200, 0, 300, 100)
C = (400, 0, 500, 100)
FAR = (800, 800, 900, 900)

# Coarse steps make tied scores, tied IoUs and IoUs right on a threshold common.
corner = st.integers(0, 3).map(lambda n: n * 8)
side = st.sampled_from([16, 24, 32, 40, 96, 120])
boxes = st.builds(lambda x, y, w, h: (x, y, x + w, y + h), corner, corner, side, side)
names = st.sampled_from(CLASSES[:2])
objects = st.lists(st.tuples(names, boxes, st.sampled_from([Flag.NORMAL] * 4 + [Flag.CROWD])), max_size=5)
detections = st.lists(st.tuples(names, boxes, st.integers(1, 7).map(lambda n: n / 8)), min_size=1, max_size=8)
cases = st.lists(st.tuples(objects, detections), min_size=1, max_size=4).map(lambda rows: list(zip(*rows, strict=True)))
property_settings = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@property_settings
@given(cases)
def test_coco_metrics_equal_pycocotools(case):
    expected = get_pycocotools_metrics(run_pycocotools(*make_coco_files(*case)))
    report = build_report(make_evalset(*case))
    assert {name: report[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    scores = score(make_dataset(*case[0]), range(len(case[0])), [make_detections(rows) for rows in case[1]])
    assert (scores.ap, scores.ap50, scores.per_class) == (report["ap"], report["ap50"], report["per_class"])


@property_settings
@given(cases, st.sampled_from([0, 5]))
def test_verdicts_agree_with_the_matches_of_pycocotools(case, step):
    evaluator = run_pycocotools(*make_coco_files(*case))
    expected = {}
    for entry in filter(None, evaluator.evalImgs):
        if entry["aRng"] == evaluator.params.areaRng[0]:
            for number, match, ignored in zip(
                entry["dtIds"], entry["dtMatches"][step], entry["dtIgnore"][step], strict=True
            ):
                expected[number] = "ignored" if ignored else int(match)
    rows = [(image, -row[2]) for image, rows in enumerate(case[1]) for row in rows]
    best_first = sorted(range(len(rows)), key=rows.__getitem__)
    matches = match_evalset(make_evalset(*case), 0.5 + step / 20)
    actual = [
        {Verdict.IGNORED: "ignored", Verdict.CORRECT: target + 1}.get(verdict, 0)
        for verdict, target in zip(matches.verdicts, matches.targets, strict=True)
    ]
    assert actual == [expected[row + 1] for row in best_first]


@property_settings
@given(cases, st.sampled_from([0, 0.5]))
def test_the_confusion_matrix_holds_every_object_and_detection_once(case, min_score):
    evalset = make_evalset(*case)
    matches = match_evalset(evalset)
    outcomes = matches.list_outcomes(min_score)
    object_rows = (outcomes.kinds == Verdict.CORRECT) | outcomes.is_false_negative
    assert np.bincount(outcomes.actual[object_rows], minlength=4).tolist() == [*evalset.count_objects_per_class(), 0]
    assert sorted(outcomes.detected[outcomes.detected < 3]) == sorted(
        evalset.detections.labels[matches.is_counted(min_score)]
    )


@property_settings
@given(cases)
def test_the_matrix_and_the_errors_count_the_same_outcomes(case):
    report = build_report(make_evalset(*case))

    def count_cells(predicate):
        return sum(cell["count"] for cell in report["confusion"] if predicate(cell["actual"], cell["detected"]))

    errors = report["errors"]
    assert count_cells(lambda actual, detected: actual and detected and actual != detected) == errors["wrong_class"]
    assert count_cells(lambda _, detected: not detected) == errors["missed"]
    assert count_cells(lambda actual, _: not actual) == errors["duplicate"] + errors["poor_box"] + errors["background"]


@pytest.mark.parametrize(
    ("min_score", "expected"),
    [(0.95, {"missed": 1}), (0.75, {"wrong_class": 2}), (0, {"wrong_class": 2, "duplicate": 1})],
)
def test_an_object_counts_as_confused_once_with_each_other_class(min_score, expected):
    evalset = make_evalset([[("cat", A)]], [[("dog", A, 0.9), ("bird", A, 0.8), ("dog", A, 0.7), ("cat", A, 0.3)]])
    assert {
        kind: n for kind, n in match_evalset(evalset).list_outcomes(min_score).count_errors().items() if n
    } == expected


def test_a_second_box_of_another_class_is_a_confusion_and_costs_no_recall():
    evalset = make_evalset([[("cat", A), ("cat", B)]], [[("cat", A, 0.9), ("dog", A, 0.8), ("cat", B, 0.7)]])
    report = build_report(evalset)
    assert {"actual": "cat", "detected": "dog", "count": 1, "kinds": {"wrong_class": 1}} in report["confusion"]
    assert (report["errors"]["duplicate"], report["classes"]["cat"]["recall"]) == (0, 1)
    counts = count_per_image(match_evalset(evalset), 0.5, OutcomeFilter())
    assert (counts.tp[0], counts.fp[0], counts.fn[0]) == (2, 1, 0)


def test_a_model_is_counted_with_one_box_per_object_and_its_ap_with_all():
    truth = [[("cat", A), ("cat", B), ("cat", C)]]
    rows = [("cat", A, 0.9), ("dog", A, 0.85), ("dog", B, 0.8), ("cat", B, 0.7), ("cat", C, 0.6)]
    evalset = make_evalset(truth, [[(*row, 0) for row in rows]])
    report = build_report(evalset)
    assert report["ap"] == build_report(make_evalset(truth, [rows]))["ap"] == 1
    assert [(cell["actual"], cell["detected"], cell["count"]) for cell in report["confusion"]] == [
        ("cat", "cat", 2),
        ("cat", "dog", 1),
    ]
    assert (report["best"]["precision"], report["best"]["recall"]) == pytest.approx((2 / 3, 2 / 3), abs=1e-6)
    assert [row["label"] for row in describe_image(evalset, 0)["detections"]] == ["cat", "dog", "cat"]


def test_each_class_has_its_precision_and_recall_at_the_best_threshold():
    detected = [[("cat", A, 0.7), ("cat", B, 0.9), ("cat", FAR, 0.8)]]
    classes = build_report(make_evalset([[("cat", A), ("dog", B)]], detected))["classes"]
    assert [(entry["precision"], entry["recall"]) for entry in classes.values()] == [
        (1 / 3, 1),
        (None, 0),
        (None, None),
    ]


@property_settings
@given(cases)
def test_pycocotools_gives_our_metrics_on_the_files_that_we_write(case):
    truth = [[(name, box, Flag.DIFFICULT if box[0] == 8 else flag) for name, box, flag in rows] for rows in case[0]]
    dataset = make_dataset(*truth)
    evalset = make_evalset(truth, case[1])
    expected = get_pycocotools_metrics(
        run_pycocotools(*(json.loads(write(evalset, dataset)) for write in (encode_coco_labels, encode_coco_results)))
    )
    report = build_report(evalset)
    assert {name: report[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def make_crowd(count):
    """Objects that overlap their neighbours, each with two detections of varying accuracy."""
    generator = np.random.default_rng(0)
    corners = generator.uniform(0, 25 * count**0.5, (count, 2))
    boxes = np.hstack([corners, corners + 30]).round()
    near = np.vstack([boxes, boxes]) + generator.integers(-5, 6, (2 * count, 4))
    scores = generator.permutation(2 * count) / (2 * count)
    return [[("cat", box) for box in boxes.tolist()]], [
        list(zip(["cat"] * len(near), near.tolist(), scores, strict=True))
    ]


def test_a_crowded_image_scores_what_pycocotools_gives_without_its_limit():
    evaluator = run_pycocotools(*make_coco_files(*make_crowd(250)), max_detections=500)
    report = build_report(make_evalset(*make_crowd(250)))
    assert report["ap"] == pytest.approx(evaluator.eval["precision"][:, :, 0, 0, -1].mean(), abs=1e-9)
    assert "where COCO's stops at 100" in " ".join(list_warnings(report))


def test_5000_objects_in_an_image_are_scored_and_browsed_without_comparing_every_pair():
    evalset = make_evalset(*make_crowd(5000))
    tracemalloc.start()
    find_overlaps(evalset.detections, evalset.truth, 0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6  # all pairs would take 400 MB
    assert build_report(evalset)["thresholds"]["recall"][0] > 0.99
    assert len(describe_image(evalset, 0)["detections"]) == 10_000


def test_perfect_detections_of_150_objects_in_one_image_score_one():
    grid = [(x * 60, y * 60, x * 60 + 50, y * 60 + 50) for x in range(15) for y in range(10)]
    report = build_report(make_evalset([[("cat", box) for box in grid]], [[("cat", box, 0.9) for box in grid]]))
    assert (report["ap"], report["ar"], report["voc_ap"], report["best"]["f1"]) == (1, 1, 1, 1)


def test_detections_past_the_hundredth_of_a_class_are_cut_as_in_pycocotools():
    case = [[("cat", A)]], [[("cat", FAR, 0.9)] * 100 + [("cat", A, 0.5)]]
    assert build_report(make_evalset(*case))["ap"] == run_pycocotools(*make_coco_files(*case)).stats[0] == 0


def test_no_detections_score_zero_and_empty_size_bands_have_no_score():
    report = build_report(make_evalset([[("cat", A)]], [[]]))
    assert (report["ap"], report["voc_ap"], report["ap_large"], report["ap_small"]) == (0, 0, 0, None)
    assert report["per_class"] == {"cat": 0, "dog": None, "bird": None}
    assert report["confusion"] == [{"actual": "cat", "detected": None, "count": 1, "kinds": {"missed": 1}}]


def test_images_without_objects_have_no_score():
    report = build_report(make_evalset([[]], [[("cat", A, 0.9)]]))
    assert (report["ap"], report["voc_ap11"], report["errors"]["background"]) == (None, None, 1)


def test_a_difficult_box_need_not_be_detected_and_absorbs_every_detection_that_fits_it():
    truth = [[("cat", A), ("cat", B, Flag.DIFFICULT), ("cat", C, Flag.DIFFICULT)]]
    report = build_report(make_evalset(truth, [[("cat", B, 0.9), ("cat", B, 0.8), ("cat", A, 0.7)]]))
    assert (report["ap"], report["voc_ap"], report["objects"], sum(report["errors"].values())) == (1, 1, 1, 0)


@pytest.mark.parametrize(("flag", "expected"), [(Flag.CROWD, 1), (Flag.DIFFICULT, 0.5)])
def test_only_a_crowd_absorbs_a_small_detection_inside_it(flag, expected):
    detected = [[("cat", (210, 10, 220, 20), 0.9), ("cat", A, 0.7)]]
    report = build_report(make_evalset([[("cat", A), ("cat", B, flag)]], detected))
    assert (report["ap"], report["voc_ap"]) == (expected, expected)


def test_voc_gives_a_detection_only_its_best_object_where_coco_gives_the_next_free_one():
    report = build_report(
        make_evalset([[("cat", A), ("cat", (20, 0, 120, 100))]], [[("cat", A, 0.9), ("cat", A, 0.8)]])
    )
    assert (report["ap50"], report["voc_ap"], report["voc_ap11"]) == pytest.approx((1, 0.5, 6 / 11))


def test_the_published_voc_example_is_reproduced(real_data):
    def read_boxes(directory):
        files = sorted((real_data / "reference/voc-ap" / directory).glob("*.txt"))
        rows = [
            [list(map(float, line.split()[1:])) for line in file.read_text().strip().splitlines()] for file in files
        ]
        return [[("cat", (x, y, x + w, y + h), *score) for *score, x, y, w, h in image] for image in rows]

    all_point, eleven_point = voc.compute_average_precisions(
        make_evalset(read_boxes("groundtruths"), read_boxes("detections")), iou=0.3
    )
    assert (round(all_point[0], 4), round(eleven_point[0], 4)) == (0.2457, 0.2684)


def test_the_best_threshold_lies_midway_between_right_and_wrong_detections():
    dataset = make_dataset([("cat", A), ("dog", B)])
    detections = make_detections([("cat", A, 0.9), ("dog", B, 0.605), ("cat", FAR, 0.395)])
    assert find_best_threshold(dataset, [0], [detections]) == 0.5
    assert find_best_threshold(dataset, [0], [make_detections([("cat", FAR, 0.9)])]) == 0.25


@pytest.mark.parametrize("scores", [(90, 60, 40), (2, -1, -3)], ids=["percentages", "logits"])
def test_scores_outside_zero_to_one_get_a_threshold_on_their_own_scale(scores):
    detected = [("cat", box, score) for box, score in zip((A, B, FAR), scores, strict=True)]
    best = build_report(make_evalset([[("cat", A), ("cat", B)]], [detected]))["best"]
    assert best["f1"] == 1
    assert scores[2] < best["threshold"] <= scores[1]


def test_only_the_images_asked_for_are_scored():
    dataset = make_dataset([("cat", A)], [("dog", B)], [("bird", C), ("cat", B)])
    detections = [make_detections([("bird", C, 0.9)]), make_detections([("cat", A, 0.9)])]
    assert score(dataset, [2, 0], detections).per_class == {"cat": pytest.approx(51 / 101), "dog": None, "bird": 1}


@pytest.fixture
def mixed_evalset():
    """An image that is right, one with every kind of error, and one with a miss."""
    truth = [[("cat", A)], [("cat", A), ("dog", B), ("bird", C)], [("dog", A)]]
    wrong = [("cat", A, 0.8, 1), ("cat", B, 0.7, 2), ("bird", (400, 0, 430, 100), 0.6, 2), ("dog", FAR, 0.5, 2)]
    return make_evalset(truth, [[("cat", A, 0.95, 0)], [("cat", A, 0.9, 1), *wrong], []])


def test_each_error_gets_its_type(mixed_evalset):
    verdicts = [Verdict(verdict).name for verdict in match_evalset(mixed_evalset).verdicts]
    assert verdicts == ["CORRECT", "CORRECT", "DUPLICATE", "WRONG_CLASS", "POOR_BOX", "BACKGROUND"]
    assert match_evalset(mixed_evalset, 0.3).verdicts[4] == Verdict.CORRECT


@pytest.mark.parametrize(
    ("outcome_filter", "min_score", "expected"),
    [
        (OutcomeFilter(), 0.1, [1, 2, 0]),
        (OutcomeFilter(label=0), 0.1, [1, 0]),
        (OutcomeFilter(error="missed"), 0.1, [1, 2]),
        (OutcomeFilter(label=1, error="wrong_class"), 0.1, [1]),
        (OutcomeFilter(error="missed"), 0.99, [1, 0, 2]),
        (OutcomeFilter(error="duplicate"), 0.85, []),
        (OutcomeFilter(label=1, error="background"), 0.1, [1]),
        (OutcomeFilter(cell=(1, 0)), 0.1, [1]),
        (OutcomeFilter(cell=(1, 3)), 0.1, [2]),
        (OutcomeFilter(predictor=0), 0.1, [0]),
    ],
)
def test_a_selection_lists_its_images_worst_first(mixed_evalset, outcome_filter, min_score, expected):
    assert count_per_image(match_evalset(mixed_evalset), min_score, outcome_filter).selected.tolist() == expected


def test_a_scene_carries_the_verdicts_at_every_iou(mixed_evalset):
    description = describe_image(mixed_evalset, 1)
    poor = description["detections"][3]
    bird = description["truth"][2]
    assert [description["verdicts"][poor["verdict"][IOU_STEPS.index(iou)]] for iou in (0.3, 0.35)] == [
        "correct",
        "poor_box",
    ]
    assert [bird["found_at"][IOU_STEPS.index(iou)] for iou in (0.3, 0.35)] == [poor["score"], None]


def test_each_predictor_is_credited_with_its_own_wins_and_errors(mixed_evalset):
    actual = [
        (len(entry.wins), entry.share, entry.precision, entry.scale)
        for entry in build_profiles(match_evalset(mixed_evalset), 0.1, 4)
    ]
    assert actual == [(1, 0.5, 1, 100), (1, 0.5, 0.5, 100), (0, 0, 0, None), (0, 0, None, None)]


def test_a_stored_evalset_gives_the_same_report(mixed_evalset, tmp_path):
    save_evalset(mixed_evalset, tmp_path / "evalset.npz")
    assert build_report(load_evalset(tmp_path / "evalset.npz")) == build_report(mixed_evalset)


def test_classes_match_by_name_whatever_their_order_case_and_separators():
    model = ["Dining Table", "boat", "Cat", "cat"]
    dataset = ["cat", "dog", "diningtable"]
    assert match_classes(model, dataset).tolist() == [2, -1, -1, 0]
    assert list_unmatched_classes(model, dataset) == {"only_in_model": ["boat", "Cat"], "only_in_dataset": ["dog"]}
