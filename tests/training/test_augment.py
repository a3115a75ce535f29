import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detector.data.inputs.augment import (
    SCHEMES,
    AugmentationParams,
    Augmenter,
    Labels,
    Sample,
    paste_on_canvas,
    sample_previews,
)
from detector.data.loading import load_dataset
from tests.training.test_boxes import seeded, seeds


@pytest.fixture(scope="module")
def shapes_dataset(shapes):
    return load_dataset(shapes)


def draw_white_box(box, width=200, height=120):
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    return Sample(pixels, Labels(np.array([box], np.float32), np.zeros(1, np.int32), np.zeros(1, bool)))


@seeded
@given(seeds, st.sampled_from(list(SCHEMES)))
def test_boxes_stay_on_their_objects(seed, scheme):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(0, 150), rng.integers(0, 70)
    pixels, labels, _ = SCHEMES[scheme](
        draw_white_box([x, y, x + 50, y + 40]), AugmentationParams(160, (160, 128), 1), rng
    )
    rows, columns = np.nonzero(pixels[..., 1] > 90)
    if len(labels.boxes) and not labels.ignored[0]:
        expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(labels.boxes[0], expected, atol=1.5)
    else:
        assert len(rows) < 0.4 * 50 * 40 * 1.5**2


def test_a_mostly_clipped_box_is_ignored_and_one_outside_the_canvas_is_dropped():
    sample = draw_white_box([0, 0, 50, 40])
    ignored = [
        paste_on_canvas(sample, (200, 120), (x, 0), (96, 96), False).labels.ignored.tolist() for x in (-10, -45, -50)
    ]
    assert ignored == [[False], [True], []]


@pytest.mark.parametrize(("box", "is_ignored"), [([20, 10, 22, 110], False), ([20, 10, 22, 12], True)])
def test_a_thin_box_is_learned_and_a_tiny_one_is_ignored(box, is_ignored):
    assert paste_on_canvas(draw_white_box(box), (100, 60), (0, 0), (128, 64), False).labels.ignored.tolist() == [
        is_ignored
    ]


@pytest.mark.parametrize("scheme", ["standard", "thesis"])
@pytest.mark.parametrize(("horizontal_flip", "expected"), [(True, {False, True}), (False, {False})])
def test_images_are_flipped_only_with_horizontal_flip(shapes_dataset, scheme, horizontal_flip, expected):
    augmenter = Augmenter(shapes_dataset, scheme, 96, horizontal_flip)
    rng = np.random.default_rng(0)
    sample = draw_white_box([0, 0, 50, 40])
    assert {augmenter(sample, augmenter.sample_params(rng), rng).placement.is_flipped for _ in range(30)} == expected


def test_the_thesis_scheme_resizes_batches_to_between_352_and_608(shapes_dataset):
    augmenter = Augmenter(shapes_dataset, "thesis", 608, horizontal_flip=True)
    rng = np.random.default_rng(0)
    assert {side for _ in range(100) for side in augmenter.sample_params(rng).canvas_size} == set(range(352, 609, 32))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_objects_are_about_as_large_in_training_as_in_detection(shapes_dataset, scheme):
    augmenter = Augmenter(shapes_dataset, scheme, 400, horizontal_flip=True)
    rng = np.random.default_rng(0)
    sample = draw_white_box([90, 65, 110, 85], 200, 150)
    boxes = np.concatenate([augmenter(sample, augmenter.sample_params(rng), rng).labels.boxes for _ in range(60)])
    assert np.median(boxes[:, 2] - boxes[:, 0]) == pytest.approx(40, rel=0.2)


@pytest.mark.parametrize(("scheme", "is_varied"), [("thesis", True), ("none", False)])
def test_previews_show_one_image_several_times(shapes_dataset, scheme, is_varied):
    first, second = sample_previews(
        shapes_dataset, Augmenter(shapes_dataset, scheme, 416, horizontal_flip=True), 2, seed=0
    )
    assert np.array_equal(first[0], second[0]) != is_varied
