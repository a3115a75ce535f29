"""The settings that a user requests for a training run. Does not import torch."""

from detector.recipe.model import Recipe, RecipeError, ResolvedRecipe
from detector.recipe.presets import NAMED_RECIPES, RECIPE_SUMMARIES, build_recipe, list_ignored_settings
from detector.recipe.stored import load_recipe, parse_assignments, read_recipe, serialize_recipe, write_recipe

__all__ = [
    "NAMED_RECIPES",
    "RECIPE_SUMMARIES",
    "Recipe",
    "RecipeError",
    "ResolvedRecipe",
    "build_recipe",
    "list_ignored_settings",
    "load_recipe",
    "parse_assignments",
    "read_recipe",
    "serialize_recipe",
    "write_recipe",
]
