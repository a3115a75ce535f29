"""A grid of recipe values, all of which is validated before any run is queued."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from detector.recipe import Recipe, RecipeError

VARIANT = "variant"  # the axis of a control study, which is not a recipe key
MAX_RUNS = 500
MAX_REASONS = 6
SHORT_NAMES = {"predictors": "P", "inflation": "I", "power": "r"}
# In the order in which the thesis draws them, so that its main figures fill first.
THESIS_GRID = {"predictors": [9, 6, 15, 3, 1], "inflation": [0, 1, 2, 3]}

Values = dict[str, Any]
Axis = tuple[str, list[Any]]  # a recipe key and its values


@dataclass(frozen=True)
class Plan:
    fixed: Values
    axes: list[Axis]
    points: list[Values]  # for each run, its value on each axis
    left_out: list[str]  # the reasons why combinations were skipped


def format_value(value: Any) -> str:
    """Return a recipe value as it is typed in a study's grid."""
    match value:
        case None:
            return "auto"
        case bool():
            return str(value).lower()
        case float():
            return str(value).removesuffix(".0")
        case list() | tuple():
            return " ".join(map(str, value))
    return str(value)


def format_point(point: Mapping[str, Any]) -> str:
    """Return a label such as "P=9 I=2"."""
    return " ".join(
        format_value(value) if key == VARIANT else f"{SHORT_NAMES.get(key, key)}={format_value(value)}"
        for key, value in point.items()
    )


def expand_grid(
    fixed: Mapping[str, Any],
    grid: Mapping[str, Sequence[Any]],
    build_recipe: Callable[[Values], Recipe],
    *,
    skip_invalid: bool = False,
) -> Plan:
    """Return the distinct, valid combinations of `grid`. A key with a single value counts as fixed.

    `build_recipe` raises RecipeError for an invalid combination, which fails the grid unless `skip_invalid` is set.
    """
    _validate_shape(fixed, grid)
    fixed = dict(fixed) | {key: values[0] for key, values in grid.items() if len(values) == 1}
    axis_keys = sorted((key for key in grid if key not in fixed), key=lambda key: key == "seed")
    # The seed varies slowest, so that every combination is trained once before any is repeated.
    product_keys = sorted(axis_keys, key=lambda key: key != "seed")
    recipes: dict[Recipe, None] = {}
    points_by_problem: dict[tuple[str, str], list[Values]] = {}
    for values in itertools.product(*(grid[key] for key in product_keys)):
        point = dict(zip(product_keys, values, strict=True))
        try:
            recipes[build_recipe(fixed | point)] = None
        except RecipeError as error:
            for problem in error.problems.items():
                points_by_problem.setdefault(problem, []).append(point)
    reasons = [(key, _format_reason(message, points)) for (key, message), points in points_by_problem.items()]
    reasons = reasons[:MAX_REASONS]
    if reasons and not (skip_invalid and recipes):
        raise RecipeError({key: "; ".join(text for other, text in reasons if other == key) for key, _ in reasons})
    if len(recipes) == 1:
        raise RecipeError(
            {"grid": "that makes one run; give some setting, or the seed, two or more values that differ"}
        )
    dumps = [recipe.model_dump(mode="json") for recipe in recipes]
    points = [{key: dump[key] for key in axis_keys} for dump in dumps]
    axes = [(key, _deduplicate([point[key] for point in points])) for key in axis_keys]
    return Plan({key: dumps[0][key] for key in fixed}, axes, points, [f"{key}: {text}" for key, text in reasons])


def _validate_shape(fixed: Mapping[str, Any], grid: Mapping[str, Sequence[Any]]) -> None:
    for key, values in grid.items():
        if not values:
            raise RecipeError({key: "give it at least one value"})
        if key in fixed:
            raise RecipeError({key: "is given twice"})
    run_count = math.prod(map(len, grid.values()))
    if run_count > MAX_RUNS:
        count_text = f"{run_count:,}" if run_count < 10**9 else "over a billion"
        raise RecipeError({"grid": f"that makes {count_text} runs, and a study may have {MAX_RUNS}"})


def _format_reason(message: str, points: list[Values]) -> str:
    """Return `message` with the values that all the invalid `points` share."""
    shared = {key: value for key, value in points[0].items() if all(point[key] == value for point in points)}
    return f"{message} (with {format_point(shared)[:120]})" if shared else message


def _deduplicate(values: list[Any]) -> list[Any]:
    """Return the distinct values: sorted if all are numbers, and otherwise in order of first appearance."""
    distinct = list({format_value(value): value for value in values}.values())
    return sorted(distinct) if all(isinstance(value, int | float) for value in distinct) else distinct
