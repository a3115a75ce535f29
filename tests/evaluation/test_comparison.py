from dataclasses import replace

import numpy as np
import pytest

from benchmarks.simulation import simulate_dataset, simulate_detections
from detector.data.dataset import Flag
from detector.errors import InputError
from detector.evaluation import coco
from detector.evaluation.comparison import compare_detections
from detector.evaluation.comparison_text import describe_basis, describe_verdict
from detector.evaluation.evalset import EvalSet
from detector.evaluation.weighted_ap import rank_classes
from tests.evaluation.cases import make_evalset

SMALL = (0, 0, 20, 20)
LARGE = (100, 100, 300, 300)


def select_images(dataset, evalset, images):
    """Return `evalset` on `images`, which may repeat."""
    detections = evalset.detections
    rows = [np.arange(len(detections))[detections.rows(image)] for image in images]
    positions = np.repeat(np.arange(len(images)), list(map(len, rows)))
    return EvalSet.from_dataset(dataset, images, replace(detections.take(np.concatenate(rows)), images=positions))


def compare_rows(truth, first, second):
    return compare_detections(make_evalset(truth, first), make_evalset(truth, second), np.arange(len(truth)))


@pytest.mark.parametrize(("box_count", "background_count"), [(300, 3), (60, 400), (4000, 3)])
def test_ap_by_class_and_size_equals_the_reports_with_crowds_difficult_boxes_and_ties(box_count, background_count):
    generator = np.random.default_rng(0)
    dataset = simulate_dataset(generator, 10, box_count, 3)
    dataset.flags[:] = generator.choice(list(Flag), box_count, p=[0.8, 0.1, 0.1])
    sides = [simulate_detections(generator, dataset, error, background_count) for error in (0.1, 0.05)]
    if not coco.is_crowded(sides[0]):  # the report divides a crowded image into parts, which reorders equal scores
        sides[0].detections.scores[:] = sides[0].detections.scores.round(1)
    comparison = compare_detections(*sides, dataset.group_ids)
    for index, tables in enumerate(map(coco.accumulate, sides)):
        expected = tables.compute_averages()
        assert comparison["ap"][index] == pytest.approx(expected["ap"], abs=1e-9)
        for size, row in comparison["sizes"].items():
            assert row["ap"][index] == pytest.approx(expected[f"ap_{size}"], abs=1e-9)
        for label, row in enumerate(comparison["classes"].values()):
            assert row["ap"][index] == pytest.approx(tables.compute_averages(label)["ap"], abs=1e-9)


def test_weights_change_ap_as_repeating_the_images_does():
    generator = np.random.default_rng(1)
    dataset = simulate_dataset(generator, 40, 200, 1)
    evalset = simulate_detections(generator, dataset, 0.08)
    draws = generator.integers(40, size=(20, 40))
    weights = np.stack([np.bincount(images, minlength=40) for images in draws], axis=1).astype(np.float32)
    _, _, ranking = next(rank_classes(evalset, np.arange(40)))
    expected = np.array([coco.accumulate(select_images(dataset, evalset, x)).compute_averages()["ap"] for x in draws])
    errors = ranking.compute_weighted_aps(weights) - expected
    assert errors.std() < 0.15 * expected.std()


@pytest.mark.parametrize(("group_count", "group_size"), [(60, 1), (12, 6)])
def test_the_interval_covers_the_populations_difference_about_95_times_in_100(group_count, group_size):
    generator = np.random.default_rng(2)
    trial_count = 150
    image_count = group_count * group_size
    # Each trial's images are one part of a population that is large enough for its difference to serve as the truth.
    dataset = simulate_dataset(generator, trial_count * image_count, 3 * trial_count * image_count, 2, group_size)
    dataset.areas[:] = 1e4  # one size band, which shortens the test
    sides = [simulate_detections(generator, dataset, error) for error in (0.07, 0.06)]
    ap_a, ap_b = (coco.accumulate(side, by_size=False).precision.mean() for side in sides)
    trials = np.arange(len(dataset)).reshape(trial_count, image_count)
    samples = [[side.with_current_labels(dataset, images) for side in sides] for images in trials]

    def measure_coverage(samples, group_ids):
        intervals = [compare_detections(*sample, group_ids, (1, 1))["interval"] for sample in samples]
        return np.mean([low <= ap_b - ap_a <= high for low, high in intervals])

    assert 0.9 <= measure_coverage(samples, dataset.group_ids) <= 0.99
    if group_size > 1:  # treating related images as independent gives an interval that is too narrow
        assert measure_coverage(samples[:40], np.arange(len(dataset))) < 0.85


def test_the_verdict_names_the_leader_and_where_it_leads():
    truth = [[("cat", SMALL), ("dog", LARGE)]] * 30
    first = [[("cat", SMALL, 0.9), *[("dog", LARGE, 0.8)] * (image < 10)] for image in range(30)]
    second = [[*[("cat", SMALL, 0.9)] * (image > 0), ("dog", LARGE, 0.8)] for image in range(30)]
    comparison = compare_rows(truth, first, second)
    assert (comparison["gained"], comparison["lost"], comparison["leader"]) == (20, 1, "b")
    assert comparison["per_class"] == pytest.approx({"cat": -4 / 101, "dog": 67 / 101, "bird": None})
    sentence = describe_verdict(comparison, "A", "B")
    assert sentence.startswith("B leads A by 0.312 AP (95% interval 0.2")
    assert sentence.endswith("most on large objects and on the class dog.")
    assert describe_verdict(compare_rows(truth, second, first), "B", "A") == sentence


def test_a_small_difference_and_a_single_image_are_too_close_to_tell():
    truth = [[("cat", SMALL)]] * 30
    perfect = [[("cat", SMALL, 0.9)]] * 30
    assert describe_verdict(compare_rows(truth, perfect, perfect), "A", "B").endswith("have the same AP.")
    assert describe_verdict(compare_rows(truth, perfect, [[], *perfect[1:]]), "A", "B").startswith("Too close to tell")
    single_image = compare_rows(truth[:1], [[]], perfect[:1])
    assert (single_image["ap_difference"], single_image["interval"], single_image["leader"]) == (1, [-1, 1], None)


def test_only_the_images_that_both_sides_cover_are_compared():
    generator = np.random.default_rng(3)
    dataset = simulate_dataset(generator, 20, 80, 2, group_size=2)
    evalset = simulate_detections(generator, dataset, 0.05)
    parts = [select_images(dataset, evalset, images) for images in (range(14), range(4, 20), range(14, 20))]
    comparison = compare_detections(*parts[:2], dataset.group_ids)
    assert (comparison["images"], comparison["images_left_out"], comparison["interval"]) == (10, 10, [0, 0])
    assert "10 images in 5 groups" in describe_basis(comparison)
    with pytest.raises(InputError, match="no ground-truth object"):
        compare_detections(parts[0], parts[2], dataset.group_ids)
