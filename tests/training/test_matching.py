import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from detector.matching import anchors
from detector.matching.candidates import find_candidate_cells
from detector.matching.matches import Similarities, resolve_match_conflicts
from detector.matching.registry import import_matcher_class
from detector.matching.rules.imm import compute_probabilities, sample_matches
from detector.matching.scene import Scene, Targets
from detector.model.grid import build_grid
from detector.model.head import Predictions
from detector.recipe import build_recipe
from detector.recipe.matcher_names import BUILT_IN_MATCHERS
from detector.specs import build_training_specs
from tests.training.test_boxes import seeded, seeds

EXAMPLE = [0.24, 0.46, 0.27, 0.56, 0.32]
INFLATED_TWICE = [0.0205, 0.2760, 0.0328, 0.6062, 0.0646]


def build_similarities(ious):
    """`ious` is (boxes, cells, predictors). All boxes compete for the same cells."""
    ious = torch.as_tensor(ious, dtype=torch.float32)
    cells = torch.arange(ious.shape[1]).expand(len(ious), -1)
    return Similarities(ious, cells, torch.ones_like(cells, dtype=torch.bool))


def build_matcher(name, **values):
    return import_matcher_class(name)(build_training_specs(build_recipe(values=values)).matching)


def build_scene(boxes, scores=(0.5,) * 4, answers=None, gated=False):
    """Build one image of four 10 px cells in a row, with one class and one predictor, whose boxes are the cells."""
    grid = build_grid([torch.zeros(1, 1, 1, 4)], [10])
    references = torch.cat([grid.centers, torch.full((4, 2), 10.0)], 1)[:, None]
    answers = torch.tensor(answers or [[x, 0, x + 10, 10] for x in (0, 10, 20, 30)]).float().view(1, 4, 1, 4)
    logits = torch.tensor(scores).logit().view(1, 4, 1, 1)
    gate = torch.zeros(1, 4, 1) if gated else None
    labels = torch.zeros(len(boxes), dtype=torch.long)
    predictions = Predictions(grid, references, answers, gate, answers, logits, softmax=False)
    return Scene(predictions, Targets.from_boxes(torch.tensor(boxes).float().view(-1, 4), labels))


def create_generator():
    return torch.Generator().manual_seed(0)


def list_pairs(matches):
    return sorted(torch.stack([matches.truths, matches.cells, matches.predictors], 1)[matches.kept].tolist())


def compute_frequencies(values, count):
    return (values.bincount(minlength=count) / len(values)).tolist()


def test_the_worked_example_of_the_thesis():
    assert compute_probabilities(torch.tensor(EXAMPLE), 1).tolist() == pytest.approx(
        [0.13, 0.25, 0.14, 0.30, 0.17], abs=0.006
    )
    assert compute_probabilities(torch.tensor(EXAMPLE), 2**2).tolist() == pytest.approx(INFLATED_TWICE, abs=1e-4)


@seeded
@given(seeds, st.integers(0, 4), st.floats(1, 3))
def test_one_exponent_equals_repeated_inflation(seed, inflation, power):
    ious = np.random.default_rng(seed).uniform(0.01, 1, 7)
    expected = ious / ious.sum()
    for _ in range(inflation):
        expected = expected**power / (expected**power).sum()
    np.testing.assert_allclose(compute_probabilities(torch.tensor(ious), power**inflation), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("ious", "exponent", "expected"),
    [
        (EXAMPLE, 4, INFLATED_TWICE),
        (EXAMPLE, 1, [value / sum(EXAMPLE) for value in EXAMPLE]),
        (EXAMPLE, 1e10, [0, 0, 0, 1, 0]),
        ([0, 0, 0, 0], 8, [0.25] * 4),
        ([0, 1e-4, 0, 1e-4], 1, [0, 0.5, 0, 0.5]),
    ],
)
def test_draws_follow_the_inflated_distribution(ious, exponent, expected):
    among_predictors = sample_matches(build_similarities([[ious]] * 20_000), exponent, 1, create_generator())
    among_cells = sample_matches(
        build_similarities([[[value] for value in ious]] * 20_000), exponent, 1, create_generator()
    )
    assert compute_frequencies(among_predictors.predictors, len(ious)) == pytest.approx(expected, abs=0.012)
    assert compute_frequencies(among_cells.cells, len(ious)) == pytest.approx(expected, abs=0.012)


@seeded
@given(seeds, st.integers(1, 12))
def test_several_draws_take_different_cells_and_none_off_the_grid(seed, draws):
    rng = np.random.default_rng(seed)
    valid = torch.tensor(rng.random((5, 9)) < 0.6)
    matches = sample_matches(
        build_similarities(rng.random((5, 9, 3)))._replace(valid=valid), 4, draws, create_generator()
    )
    for truth in range(5):
        cells = matches.cells[matches.kept & (matches.truths == truth)]
        assert len(cells.unique()) == len(cells) == min(draws, valid[truth].sum())
        assert valid[truth, cells].all()


@pytest.mark.parametrize("name", BUILT_IN_MATCHERS)
@pytest.mark.parametrize("gated", [False, True])
def test_a_batch_without_boxes_has_no_matches(name, gated):
    assignment = build_matcher(name).assign(build_scene([], gated=gated), create_generator())
    assert list_pairs(assignment.matches) == []
    assert not assignment.quality.any()


def test_tal_takes_the_answers_inside_the_box_and_scales_their_scores_to_the_best_iou():
    assignment = build_matcher("tal").assign(build_scene([[0, 0, 20, 10]], [0.25, 1e-2, 0.9, 0.9]), create_generator())
    assert list_pairs(assignment.matches) == [[0, 0, 0], [0, 1, 0]]
    assert assignment.quality.tolist() == pytest.approx([0.5, 0.5 * (0.01 / 0.25) ** 0.5, 0, 0])


def test_tal_gives_a_box_that_holds_no_cell_centre_the_nearest():
    assert list_pairs(build_matcher("tal").match(build_scene([[21, 1, 24, 4]]), create_generator())) == [[0, 2, 0]]


@pytest.mark.parametrize("name", ["tal", "simota"])
def test_a_rule_that_chooses_by_scores_ignores_them_early_in_a_run(name):
    early = [build_scene([[0, 0, 30, 10]], scores) for scores in ([0.9, 0.01, 0.01, 0.9], [0.01] * 4)]
    first, second = (build_matcher(name).select_matcher(0.1).assign(each, create_generator()) for each in early)
    assert sorted(list_pairs(first.matches)) == [[0, 0, 0], [0, 1, 0], [0, 2, 0]]
    assert first.quality.tolist() == second.quality.tolist() == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0])


def test_simota_takes_as_many_of_the_cheapest_answers_as_the_ious_add_up_to():
    wide = build_scene([[0, 0, 40, 10]], [0.1, 0.8, 0.6, 0.2], answers=[[0, 0, 24, 10]] * 4)
    assert list_pairs(build_matcher("simota").match(wide, create_generator())) == [[0, 1, 0], [0, 2, 0]]


@pytest.mark.parametrize(("teach_drawn", "quality"), [(False, 0), (True, 0.16)])
def test_a_drawn_prediction_that_overlaps_little_learns_its_class_only_on_request(teach_drawn, quality):
    imm = build_matcher("imm", head="independent", candidates="center", teach_drawn=teach_drawn)
    assert imm.assign(build_scene([[13, 3, 17, 7]]), create_generator()).quality.tolist() == pytest.approx(
        [0, quality, 0, 0]
    )


def test_argmax_takes_the_best_anchor_and_all_above_the_threshold():
    ious = [[[0.6, 0.2], [0.8, 0.5]], [[0.1, 0.3], [0.2, 0.0]]]
    assert list_pairs(build_matcher("argmax").select_matches(build_similarities(ious))) == [
        [0, 0, 0],
        [0, 1, 0],
        [1, 0, 1],
    ]


def test_box_center_takes_the_best_anchor_of_the_cell():
    assert list_pairs(build_matcher("box-center").select_matches(build_similarities([[[0.1, 0.4, 0.3]]]))) == [
        [0, 0, 1]
    ]


def test_bipartite_gives_way_where_that_raises_the_sum():
    assert list_pairs(build_matcher("bipartite").select_matches(build_similarities([[[0.9, 0.8]], [[0.85, 0.1]]]))) == [
        [0, 0, 1],
        [1, 0, 0],
    ]


@seeded
@given(seeds)
def test_bipartite_finds_the_best_of_all_pairings(seed):
    ious = np.random.default_rng(seed).random((3, 5))
    best = max(ious[range(3), choice].sum() for choice in itertools.permutations(range(5), 3))
    assert build_matcher("bipartite").select_matches(
        build_similarities(ious[..., None])
    ).strengths.sum() == pytest.approx(best, abs=1e-5)


def test_of_two_claims_on_one_prediction_exactly_the_better_holds():
    output_indices = torch.tensor([0, 0, 1, 1, 2, 2])
    strengths = torch.tensor([0.3, 0.6, 0.5, 0.5, 0.9, 0.0])
    kept = torch.tensor([True, True, True, True, False, True])
    assert resolve_match_conflicts(output_indices, strengths, kept, 3).tolist() == [
        False,
        True,
        False,
        True,
        False,
        True,
    ]


def test_candidates_are_the_centre_cell_its_neighbours_or_all():
    grid = build_grid([torch.zeros(1, 1, 4, 6), torch.zeros(1, 1, 2, 3)], [16, 32])
    box = torch.tensor([[30.0, 0, 50, 20]])
    candidates = {mode: find_candidate_cells(grid, box, mode) for mode in ("center", "neighbors", "all")}
    cells = {mode: indices[valid].tolist() for mode, (indices, valid) in candidates.items()}
    assert cells == {"center": [2, 25], "neighbors": [1, 2, 3, 7, 8, 9, *range(24, 30)], "all": list(range(30))}


def test_kmeans_finds_the_shapes_in_the_data():
    shapes = np.array([[10, 30], [60, 20], [100, 100]], np.float32)
    sizes = np.repeat(shapes, 50, 0) * np.random.default_rng(0).uniform(0.95, 1.05, (150, 2)).astype(np.float32)
    np.testing.assert_allclose(anchors.compute_kmeans_anchors(sizes, 1, 3)[0], shapes, rtol=0.03)


def test_the_faster_rcnn_anchors_are_three_areas_in_three_shapes():
    width, height = anchors.build_faster_rcnn_anchors(800, (16,))[0].T
    assert (width * height).sqrt().round().tolist() == [128] * 3 + [256] * 3 + [512] * 3
    assert (width / height).tolist() == pytest.approx([0.5, 1, 2] * 3)
