from functools import partial

import pytest

from detector.recipe import RecipeError, build_recipe
from webapp.studies.grid import MAX_RUNS, expand_grid


def expand(grid, fixed=None, **options):
    return expand_grid(fixed or {}, grid, partial(build_recipe, "default"), **options)


def test_every_combination_comes_once_before_the_next_seed():
    points = expand({"seed": [0, 1], "predictors": [1, 3], "inflation": [0, 2]}).points
    assert [tuple(point.values()) for point in points[:5]] == [(1, 0, 0), (1, 2, 0), (3, 0, 0), (3, 2, 0), (1, 0, 1)]
    assert len(points) == 8


def test_typed_text_becomes_values_and_repeats_are_trained_once():
    result = expand({"predictors": ["9", "3", 3, "3.0"], "strides": ["32 16", "16 32", "auto"], "ema": ["false"]})
    assert result.axes == [("predictors", [3, 9]), ("strides", [[16, 32], None])]
    assert (result.fixed, len(result.points)) == ({"ema": False}, 4)


@pytest.mark.parametrize(
    ("grid", "key", "reason"),
    [
        ({"predictors": [3, 0], "inflation": [0, 1]}, "predictors", "not '0' (with P=0)"),
        ({"predictor": [1, 3]}, "predictor", "did you mean predictors?"),
        ({"matcher": ["imm", "argmax"], "anchors": ["kmeans"]}, "anchors", "IMM uses no anchors"),
        ({"predictors": [1, [2], {"a": 3}]}, "predictors", "integer"),
        ({"predictors": []}, "predictors", "at least one value"),
        ({"predictors": [3]}, "grid", "two or more values"),
        ({"predictors": ["1", "1.0"]}, "grid", "two or more values that differ"),
        ({}, "grid", "two or more values"),
        ({"epochs": [1, 2]}, "epochs", "given twice"),
        ({"seed": list(range(MAX_RUNS + 1))}, "grid", "501 runs, and a study may have 500"),
        ({f"key{n}": list(range(100)) for n in range(50)}, "grid", "over a billion runs"),
    ],
)
def test_an_invalid_grid_is_rejected_with_the_reason(grid, key, reason):
    with pytest.raises(RecipeError) as error:
        expand(grid, {"epochs": 1})
    assert reason in error.value.problems[key]


def test_invalid_combinations_can_be_skipped():
    result = expand({"matcher": ["imm", "argmax"], "anchors": [None, "kmeans"]}, skip_invalid=True)
    assert [tuple(point.values()) for point in result.points] == [("imm", None), ("argmax", None), ("argmax", "kmeans")]
    assert "(with matcher=imm anchors=kmeans)" in result.left_out[0]
