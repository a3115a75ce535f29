"""The selection of one box for each object, and the options that control it."""

import numpy as np
import pytest
import torch
from torchvision.ops import nms

from detector.detections import Detections, find_class_alternatives
from detector.inference.options import resolve_options
from detector.inference.pipeline import choose_suggested_tile
from detector.inference.postprocess import merge_windows
from detector.inference.result import Result
from detector.model_card import read_card
from detector.tiling.windows import Window

CAT, DOG, HORSE, PERSON = range(4)
BOXES = np.float32([[0, 0, 100, 100], [2, 0, 100, 104], [200, 40, 300, 140], [200, 10, 300, 120]])
SCORES = np.float32([0.8, 0.6, 0.5, 0.4])
LABELS = np.array([CAT, DOG, HORSE, PERSON])


@pytest.fixture
def card():
    return read_card("builtin:voc")


def test_the_lower_scoring_class_of_an_object_is_an_alternative_and_a_rider_is_not():
    assert find_class_alternatives(BOXES, SCORES, LABELS).tolist() == [-1, 0, -1, -1]
    assert find_class_alternatives(BOXES[::-1], SCORES[::-1], LABELS[::-1]).tolist() == [-1, -1, 3, -1]
    assert find_class_alternatives(BOXES, SCORES, np.array([CAT, CAT, DOG, DOG])).tolist() == [-1] * 4
    assert find_class_alternatives(BOXES[:0], SCORES[:0], LABELS[:0]).tolist() == []


def test_a_suppressed_box_suppresses_no_other_across_chunks():
    # Each box has an IoU of 0.82 with its neighbours, and of 0.67 with the next ones.
    boxes = np.float32([[10 * index, 0, 10 * index + 100, 100] for index in range(600)])
    suppressors = find_class_alternatives(boxes, np.linspace(1, 0.1, 600), np.arange(600))
    assert suppressors.tolist() == [index - 1 if index % 2 else -1 for index in range(600)]


def test_class_alternatives_equal_torchvisions_nms_where_all_classes_differ():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 300, (2000, 2))
    boxes = np.hstack([corners, corners + rng.uniform(5, 150, (2000, 2))])
    scores = rng.random(2000)
    expected = nms(torch.from_numpy(boxes), torch.from_numpy(scores), 0.7).tolist()
    assert np.flatnonzero(find_class_alternatives(boxes, scores, np.arange(2000)) < 0).tolist() == sorted(expected)
    assert len(expected) < 1900


@pytest.mark.parametrize(("multi_label", "expected"), [(False, [CAT, HORSE, PERSON]), (True, LABELS.tolist())])
def test_an_object_has_one_box_unless_multi_label_is_set(multi_label, expected):
    window = Window((160, 320), (1, 1), (0, 0, 320, 160))
    merged = merge_windows([window], [Detections(BOXES, SCORES, LABELS, LABELS)], 0.25, multi_label)
    assert merged.detections.labels.tolist() == expected


def test_only_a_threshold_for_computing_ap_is_multi_label_by_default(card):
    defaults = [resolve_options(card, min_score).multi_label for min_score in (None, 0.9, 0.01, 0.001)]
    assert defaults == [False, False, False, True]
    assert resolve_options(card, multi_label=True).multi_label
    assert not resolve_options(card, 0.001, multi_label=False).multi_label


@pytest.mark.parametrize(
    ("longer_side", "has_objects", "expected"),
    [(4000, True, 1000), (2000, True, None), (2000, False, 1000), (1200, False, None)],
)
def test_the_suggested_tile_is_the_length_of_the_training_images(card, longer_side, has_objects, expected):
    assert (
        choose_suggested_tile(card.model_copy(update={"median_image_size": 1000}), longer_side, has_objects) == expected
    )


def test_json_rounds_scores_down_and_gives_the_score_at_the_limit():
    detections = Detections(BOXES[:2], np.float32([0.25, 0.24996]), LABELS[:2], LABELS[:2])
    fields = Result(None, 9, 9, detections, ["cat", "dog"], limit_score=0.24996).as_dict()
    assert [detection["score"] for detection in fields["detections"]] == [0.25, 0.2499]
    assert (fields["limit_reached"], fields["limit_score"]) == (True, 0.2499)
    assert list(Result(None, 9, 9, detections, ["cat", "dog"]).as_dict()) == ["image", "width", "height", "detections"]
