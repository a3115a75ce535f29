import math

import pytest
import torch
from hypothesis import given
from torchvision import ops

from detector.training import losses
from tests.training.test_boxes import generate_random_boxes, seeded, seeds

LABELS = torch.tensor([1, 0])
POSITIVE_THEN_BACKGROUND = torch.tensor([0.8, 0.0])


def test_smooth_l1_is_quadratic_up_to_one_and_then_linear():
    box, truth, cell = torch.tensor([[0.0, 0, 32, 32], [16, 64, 48, 96], [16, 16, 32, 32]])
    assert losses.compute_smooth_l1_loss(box, truth, cell) == pytest.approx(0.5**2 / 2 + (2 - 0.5))


@seeded
@given(seeds)
def test_giou_agrees_with_torchvision(seed):
    a, b = generate_random_boxes(seed), generate_random_boxes(seed + 1)
    torch.testing.assert_close(losses.compute_giou_loss(a, b, a), ops.generalized_box_iou_loss(a, b))


def test_cross_entropy_has_the_background_in_the_last_column():
    logits = torch.tensor([[0.2, 0.5, 0.3]] * 2).log()
    values = losses.compute_cross_entropy_loss(logits, LABELS, POSITIVE_THEN_BACKGROUND)
    assert values.tolist() == pytest.approx([-math.log(0.5), -math.log(0.3)])


def test_focal_loss_at_even_odds():
    values = losses.compute_focal_loss(torch.zeros(2, 2), LABELS, POSITIVE_THEN_BACKGROUND)
    unit = 0.5**2 * math.log(2)
    assert values.tolist() == pytest.approx([(0.25 + 0.75) * unit, (0.75 + 0.75) * unit])


def test_generalized_focal_loss_vanishes_where_the_score_is_the_iou():
    logits = torch.tensor([[-30.0, math.log(0.8 / 0.2)], [0, 0]])
    values = losses.compute_generalized_focal_loss(logits, LABELS, POSITIVE_THEN_BACKGROUND)
    assert values.tolist() == pytest.approx([0, 2 * 0.5**2 * math.log(2)], abs=1e-6)


def test_varifocal_loss_counts_a_positive_in_full_and_the_background_by_its_score():
    values = losses.compute_varifocal_loss(torch.zeros(2, 2), LABELS, POSITIVE_THEN_BACKGROUND)
    background = 0.5 * 0.5**1.5 * math.log(2)
    assert values.tolist() == pytest.approx([math.log(2) + background, 2 * background])


def test_repulsion_grows_with_the_share_of_the_neighbour_that_is_covered():
    truths = torch.tensor([[0.0, 0, 10, 10], [10, 0, 20, 10]])
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 12, 10], [0, 0, 18, 10], [0, 0, 18, 10]])
    neighbor_mask = torch.tensor([[False, True]] * 3 + [[False, False]])
    expected = [0, -math.log(0.8), 0.3 / 0.5 + math.log(2), 0]
    assert losses.compute_repulsion_loss(boxes, truths, neighbor_mask).tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("count", "expected"), [(0, []), (2, [2, 3]), (9, [0, 2, 3])])
def test_negatives_are_the_eligible_rows_with_the_largest_keys(count, expected):
    selected = losses.select_largest(
        torch.tensor([0.1, 0.9, 0.5, 0.7]), torch.tensor([True, False, True, True]), torch.tensor(count)
    )
    assert selected.nonzero().flatten().tolist() == expected
