"""Named recipes. Each is a set of values, never a code path."""

from collections.abc import Mapping
from typing import Any

from detector.recipe.model import Recipe, RecipeError, validate_recipe

# Settings that only one head has, each with the value that disables it.
HEAD_SETTINGS: dict[str, dict[str, Any]] = {
    "gated": {"edge_passes": 0, "consensus": False},
    "independent": {"teach_drawn": False},
}

THESIS: dict[str, Any] = {
    "backbone": "mobilenetv1_100.ra4_e3600_r224_in1k",
    "predictors": 9,
    "inflation": 2,
    "candidates": "center",
    "matches": 1,
    "trainable_blocks": 0,
    "neck": "separable",
    "width": 1024,
    "strides": (32,),
    "head": "independent",
    "reach": 0,
    # Every prediction that overlaps an object by half learns its class, so duplicates are loose.
    "nms_iou": 0.4,
    "image_size": 416,
    "batch_size": 32,
    "epochs": 5,
    "augmentation": "none",
    "class_loss": "cross-entropy",
    "box_loss": "smooth-l1",
    "box_weight": 0.1,
    "negatives": "random",
    "class_balance": 0,
    "optimizer": "adam",
    "learning_rate": 0.001,
    "schedule": "constant",
    "weight_decay": 0,
    "ema": False,
}

NAMED_RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "accurate": {
        "backbone": "vit_small_patch14_dinov2.lvd142m",
        "detail_backbone": Recipe().backbone,
        "learning_rate": 0.003,
    },
    "thesis": THESIS,
    "thesis-full": THESIS
    | {
        "predictors": 15,
        "strides": (16, 32),
        "trainable_blocks": 5,
        "augmentation": "thesis",
        "image_size": 608,
        "batch_size": None,
        "epochs": None,
        "patience": 1,
    },
    "faster-rcnn": {
        "architecture": "faster-rcnn",
        "matcher": "argmax",
        "predictors": 9,
        "strides": (16,),
        "head": "independent",
        "reach": 0,
        "class_balance": 0,
        "class_loss": "cross-entropy",
        "box_loss": "smooth-l1",
        "box_weight": 1,
        "negatives": "hard",
        "negative_ratio": 3,
        "learning_rate": 0.002,
    },
}

RECIPE_SUMMARIES = {
    "default": "The fastest to detect with. It picks its input size and schedule from your data.",
    "accurate": "IMM on a vision transformer. Ahead of default on varied images, behind on small objects, and slower.",
    "thesis": "The thesis experiment (6.1.1): a frozen backbone and one grid. Best for watching specialisation.",
    "thesis-full": "The thesis's full model (6.2.1): two grids of 15 predictors, fine-tuning and augmentation.",
    "faster-rcnn": "The two-stage baseline: anchor-based region proposals, then a classifier.",
}


def build_recipe(name: str = "default", values: Mapping[str, Any] | None = None, source: str = "") -> Recipe:
    """Return the named recipe with `values` replaced. It reads no file; `source` prefixes error messages."""
    if name not in NAMED_RECIPES:
        raise RecipeError({"recipe": f"{name!r} is not one of {', '.join(NAMED_RECIPES)}"}, source)
    values = dict(values or {})
    recipe = validate_recipe(Recipe, NAMED_RECIPES[name] | values, source)
    disabled_values = {key: value for settings in HEAD_SETTINGS.values() for key, value in settings.items()}
    ineffective_keys = [
        key
        for key in sorted(list_ignored_settings(name, values))
        if getattr(recipe, key) not in (disabled_values[key], Recipe.model_fields[key].default)
    ]
    if ineffective_keys:
        raise RecipeError(
            dict.fromkeys(ineffective_keys, f"has no effect with head={recipe.head}; leave it unset"), source
        )
    # A budget that the user gives replaces the named recipe's own.
    return recipe.model_copy(update={"epochs": None}) if recipe.minutes and "epochs" not in values else recipe


def list_ignored_settings(name: str, values: Mapping[str, Any]) -> set[str]:
    """Return the keys that have no effect with the selected head. `values` need not be valid."""
    head = values.get("head") or NAMED_RECIPES.get(name, {}).get("head", Recipe().head)
    return {key for other_head, settings in HEAD_SETTINGS.items() if other_head != head for key in settings}
