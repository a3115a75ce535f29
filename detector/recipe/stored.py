"""Reads and writes recipe files, and parses settings from a command line."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from detector.errors import InputError
from detector.recipe.matcher_names import check_matcher_allowed
from detector.recipe.model import Recipe, validate_recipe
from detector.recipe.presets import NAMED_RECIPES, build_recipe
from detector.storage import write_atomically

RECIPE_VERSION = 4
MAX_RECIPE_BYTES = 1 << 20


def migrate_recipe(values: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Add to a stored recipe the settings that are newer than its `version`, where their defaults would change it."""
    implied_values: dict[str, Any] = {}
    if version < 2:
        implied_values |= {"edge_passes": 0, "consensus": False, "nms_iou": 0.55}
    if version < 4:
        implied_values["horizontal_flip"] = True
    return implied_values | dict(values)


def load_recipe(name_or_file: str, values: Mapping[str, Any] | None = None) -> Recipe:
    """Load a named recipe, or a JSON or YAML file of values whose optional `recipe` key names its base recipe."""
    path = Path(name_or_file)
    values = dict(values or {})
    if name_or_file in NAMED_RECIPES or not (path.suffix or path.is_file()):
        return build_recipe(name_or_file, values)
    recipe = read_recipe(path, values)
    if "matcher" not in values:
        check_matcher_allowed(recipe.matcher, f"{path}: ")
    return recipe


def read_recipe(path: Path, values: Mapping[str, Any] | None = None) -> Recipe:
    """Read a recipe file for display. Train only with `load_recipe`, which checks that the matcher is allowed."""
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise InputError(f"{path}: a recipe file may hold at most 1 MB")
        stored = yaml.load(path.read_bytes(), yaml.CSafeLoader)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path}: cannot read this recipe: {error}") from None
    if not isinstance(stored, dict):
        raise InputError(f"{path}: a recipe file holds keys and values, such as 'predictors: 9', with plain spaces")
    version = stored.pop("version", None)
    if version not in (None, *range(1, RECIPE_VERSION + 1)):
        raise InputError(f"{path}: this recipe comes from a newer immlab; upgrade to read it")
    if version and "recipe" not in stored and not values:
        # A run's own file holds every setting, including those that its head ignores.
        return validate_recipe(Recipe, migrate_recipe(stored, version), str(path))
    stored = migrate_recipe(stored, version or RECIPE_VERSION)
    return build_recipe(str(stored.pop("recipe", "default")), stored | dict(values or {}), str(path))


def serialize_recipe(recipe: Recipe) -> dict[str, Any]:
    """Return the content of a recipe file."""
    return {"version": RECIPE_VERSION} | recipe.model_dump(mode="json")


def write_recipe(path: Path, recipe: Recipe) -> None:
    write_atomically(path, json.dumps(serialize_recipe(recipe), indent=2).encode())


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Parse KEY=VALUE arguments from a command line."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"{assignment!r} is not KEY=VALUE, such as predictors=9")
        values[key.strip()] = value.strip()
    return values
