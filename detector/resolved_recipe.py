"""Stores the settings that a run really uses, with each `auto` replaced by its value. Does not import torch."""

from pathlib import Path

from detector.errors import InputError
from detector.model_card import ModelCard, read_card
from detector.recipe import Recipe, ResolvedRecipe, read_recipe, write_recipe
from detector.recipe.model import INPUT_PATH_SETTINGS, validate_recipe
from detector.run_directory import RECIPE_FILE, RESOLVED_RECIPE_FILE


def write_resolved_recipe(run_directory: Path, requested: Recipe, card: ModelCard) -> None:
    """Write the card's recipe as a recipe file, with the paths of `requested`, which a card does not hold."""
    write_recipe(run_directory / RESOLVED_RECIPE_FILE, _restore_paths(card.recipe, requested))


def read_resolved_recipe(run_directory: Path) -> ResolvedRecipe | None:
    """Return the settings that a run uses, or None if it has not chosen them yet or its files are unreadable."""
    try:
        if (run_directory / RESOLVED_RECIPE_FILE).exists():
            return validate_recipe(ResolvedRecipe, dict(read_recipe(run_directory / RESOLVED_RECIPE_FILE)))
        # Imported models, and runs from before 0.4.0, have the values in their model card only.
        recipe = read_card(run_directory).recipe
        if (run_directory / RECIPE_FILE).exists():
            return _restore_paths(recipe, read_recipe(run_directory / RECIPE_FILE))
        return recipe
    except InputError:
        return None


def _restore_paths(resolved: ResolvedRecipe, requested: Recipe) -> ResolvedRecipe:
    # With `start_from`, the backbones are the earlier model's and not the requested ones.
    backbone_settings = () if requested.start_from else ("backbone", "detail_backbone")
    return resolved.model_copy(
        update={key: getattr(requested, key) for key in (*INPUT_PATH_SETTINGS, *backbone_settings)}
    )
