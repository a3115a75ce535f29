"""The correction of edges, and the consensus of neighbouring cells."""

import math

import pytest
import torch
from hypothesis import given

from detector.boxes import compute_sizes
from detector.model.consensus import AGREEMENT_POWER, apply_consensus
from detector.model.edges import EDGE_CHANNELS, MAX_SHIFT, PROBES, EdgeMaps
from detector.model.grid import build_grid
from tests.training.test_boxes import seeded, seeds

BOX = [8.0, 16, 56, 64]


def build_edge_maps(maps):
    return EdgeMaps(maps, torch.tensor(PROBES), 8, passes=1)


def build_test_grid(*shapes):
    return build_grid([torch.zeros(1, 1, *shape) for shape in shapes], (8, 16)[: len(shapes)])


def test_an_edge_is_moved_by_what_lies_under_it_in_its_own_image():
    maps = torch.zeros(2, EDGE_CHANNELS, 10, 10)
    maps[1, 4, :, 6:8] = 0.5  # the right edge's shift, neighbors x = 56
    maps[1, 0, :, 6:8] = 9  # the left edge's, which lies elsewhere
    untouched, moved = build_edge_maps(maps).refine_boxes(torch.tensor([BOX, BOX]), torch.tensor([0, 1])).tolist()
    limit = MAX_SHIFT * 48
    assert untouched == BOX
    assert moved == pytest.approx([8, 16, 56 + limit * math.tanh(0.5 * math.sqrt(8 / limit)), 64])


@seeded
@given(seeds)
def test_corrected_boxes_keep_a_size_and_do_not_depend_on_the_other_images(seed):
    generator = torch.Generator().manual_seed(seed)
    maps = 5 * torch.randn(3, EDGE_CHANNELS, 6, 9, generator=generator)
    corners = 120 * torch.rand(20, 2, generator=generator) - 40
    boxes = torch.cat([corners, corners + 1 + 80 * torch.rand(20, 2, generator=generator)], 1)
    together = build_edge_maps(maps).refine_boxes(boxes, torch.ones(20, dtype=torch.long))
    assert (compute_sizes(together) > 0).all()
    alone = build_edge_maps(maps[1:2]).refine_boxes(boxes, torch.zeros(20, dtype=torch.long))
    torch.testing.assert_close(together, alone, atol=0.01, rtol=0)


def test_neighbours_stay_on_their_level():
    neighbors = build_test_grid((3, 4), (1, 2)).compute_neighbors()
    assert neighbors[:, 5].tolist() == [0, 1, 2, 4, 5, 6, 8, 9, 10]
    assert set(neighbors[:, 11].tolist()) == {6, 7, 10, 11}
    assert set(neighbors[:, 12].tolist()) == {12, 13}


def test_cells_that_agree_share_a_box_and_one_that_stands_alone_loses_score():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 20], [50, 50, 60, 60]]])
    merged, scores = apply_consensus(boxes, torch.full((1, 3, 1), 0.8), build_test_grid((1, 3)))
    # The middle box has an IoU of 1/2 with the first, which gives that one a weight of 1/16.
    assert merged[0, 1].tolist() == pytest.approx([0, 0, 10, (20 + 10 / 16) / (1 + 1 / 16)])
    assert merged[0, 2].tolist() == pytest.approx([50, 50, 60, 60])
    assert float(scores[0, 1]) == pytest.approx(0.8 * ((1 + 1 / 4) / 3) ** AGREEMENT_POWER)


def test_consensus_leaves_boxes_finite_where_every_score_is_zero():
    boxes = torch.tensor([[BOX] * 4])
    merged, scores = apply_consensus(boxes, torch.zeros(1, 4, 2), build_test_grid((2, 2)))
    torch.testing.assert_close(merged, boxes)
    assert not scores.any()
