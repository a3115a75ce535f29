"""Windows and their merging, with an exact stand-in for the network that returns the box of each white blob."""

import cv2
import numpy as np
import pytest

from detector.data.images import Image
from detector.errors import InputError
from detector.inference.postprocess import MAX_DETECTIONS, merge_windows, suppress_candidates
from detector.tiling import windows as tiling_windows
from detector.tiling.windows import Window, build_tiled_windows

IMAGE_SIZE = 128


def predict_blobs(canvas):
    _, _, stats, _ = cv2.connectedComponentsWithStats((canvas[..., 0] > 127).astype(np.uint8), connectivity=4)
    boxes = np.hstack([stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]]).astype(np.float32)
    # Scores differ from window to window, so that a cropped box sometimes outscores the complete one.
    scores = np.random.default_rng(int(canvas.sum())).uniform(0.55, 1, (len(boxes), 1)).astype(np.float32)
    return boxes, scores, np.zeros(len(boxes), np.int64)


def detect_rectangles(boxes, width, height, tile, min_score=0.5, **options):
    pixels = np.zeros((height, width, 3), np.uint8)
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = 255
    windows = build_tiled_windows(Image(pixels, width, height), IMAGE_SIZE, tile, **options)
    parts = [suppress_candidates(predict_blobs(window.canvas), window, min_score, 0.55) for window in windows]
    return merge_windows(windows, parts, min_score)


def generate_box_grid(pitch, columns, rows, seed=0):
    rng = np.random.default_rng(seed)
    corners = pitch * np.stack(np.meshgrid(range(columns), range(rows)), -1).reshape(-1, 2)
    starts = corners + rng.integers(3, pitch // 4, corners.shape)
    return np.hstack([starts, starts + rng.integers(pitch // 4, pitch * 5 // 8, corners.shape)])


def assert_each_detected_once(detections, boxes, pixels):
    is_close = np.abs(detections.boxes[:, None] - boxes).max(2) <= pixels
    assert (len(detections.scores), is_close.sum(0).tolist()) == (len(boxes), [1] * len(boxes))


@pytest.mark.parametrize("options", [{}, {"wide": True}, {"square": True}])
@pytest.mark.parametrize(("pitch", "tile"), [(30, 128), (90, 128), (100, 300), (24, 64)])
def test_objects_on_seams_are_detected_once_and_uncropped(pitch, tile, options):
    boxes = generate_box_grid(pitch, 25, 14)
    detections, limit_score = detect_rectangles(boxes, 25 * pitch, 14 * pitch, tile, **options)
    # The longest boxes may come from the coarser pyramid level, whose pixels are larger.
    assert_each_detected_once(detections, boxes, pixels=4)
    assert limit_score is None


@pytest.mark.parametrize("side", [70, 150, 400, 1300])
def test_an_object_larger_than_a_tile_is_detected_once_beside_small_ones(side):
    boxes = np.array([[333, 211, 333 + side, 211 + side * 3 // 4], [40, 40, 52, 50], [1900, 100, 1915, 112]])
    assert_each_detected_once(detect_rectangles(boxes, 2000, 1300, 128).detections, boxes, pixels=16)


def test_five_thousand_objects_are_all_detected_with_or_without_tiles():
    boxes = generate_box_grid(20, 100, 50)
    assert len(detect_rectangles(boxes, 2000, 1000, 128, wide=True).detections.scores) == 5000
    candidates = np.repeat(boxes.astype(np.float32), 9, axis=0)
    scores = np.random.default_rng(0).uniform(0.2, 1, (len(candidates), 1)).astype(np.float32)
    window = Window((1000, 2000), (1, 1), (0, 0, 2000, 1000))
    assert len(suppress_candidates((candidates, scores, np.arange(len(scores))), window, 0.001, 0.55).scores) == 5000


def test_raising_the_threshold_only_removes_detections():
    boxes = generate_box_grid(90, 12, 9)
    low_threshold, high_threshold = (
        detect_rectangles(boxes, 1080, 810, 128, min_score).detections for min_score in (0.01, 0.85)
    )
    assert 0 < len(high_threshold.scores) < len(low_threshold.scores)
    assert high_threshold.boxes.tolist() == low_threshold.boxes[low_threshold.scores >= 0.85].tolist()


@pytest.mark.parametrize(
    ("confident_count", "low_score_count", "expected_count", "limit_reached"),
    [(10, 100, 110, False), (10, 900, 300, True), (200, 900, 600, True), (10_200, 0, MAX_DETECTIONS, True)],
)
def test_the_limit_grows_with_the_confident_boxes_and_reaching_it_is_reported(
    confident_count, low_score_count, expected_count, limit_reached
):
    boxes = generate_box_grid(20, 110, 100)[: confident_count + low_score_count].astype(np.float32)
    scores = np.eye(20, dtype=np.float32)[np.arange(len(boxes)) % 20] * np.float32(
        [[0.9]] * confident_count + [[0.02]] * low_score_count
    )
    window = Window((2000, 2200), (1, 1), (0, 0, 2200, 2000))
    part = suppress_candidates((boxes, scores, np.arange(len(boxes))), window, 0.01, 0.55)
    detections, limit_score = merge_windows([window], [part], 0.01)
    assert (len(detections.scores), limit_score) == (expected_count, detections.scores[-1] if limit_reached else None)


@pytest.mark.parametrize("tile", [40, 128, 150, 300])
def test_windows_of_a_level_that_is_too_large_to_resize_at_once_have_the_same_pixels(tile, monkeypatch):
    image = Image(np.random.default_rng(0).integers(0, 256, (431, 617, 3), np.uint8), 617, 431)
    expected_windows = build_tiled_windows(image, IMAGE_SIZE, tile)
    monkeypatch.setattr(tiling_windows, "MAX_LEVEL_PIXELS", 0)
    for expected, actual in zip(expected_windows, build_tiled_windows(image, IMAGE_SIZE, tile), strict=True):
        assert actual.box == expected.box
        if not expected.min_object_size:
            assert np.abs(actual.canvas.astype(int) - expected.canvas).max() <= 1


def test_an_image_smaller_than_a_tile_keeps_the_models_scale():
    [window] = build_tiled_windows(Image(np.zeros((100, 200, 3), np.uint8), 200, 100), IMAGE_SIZE, 256)
    assert (window.scale, window.canvas.shape) == ((0.5, 0.5), (64, 128, 3))


def test_too_many_tiles_are_rejected_with_the_minimum_tile():
    with pytest.raises(InputError, match="at least 91 pixels"):
        build_tiled_windows(Image(np.zeros((1, 1, 3), np.uint8), 10_000, 10_000), IMAGE_SIZE, 32)
