"""Recipe values as the text that forms accept and pages show."""

from pathlib import PurePath
from typing import Any, NamedTuple

from detector.recipe import NAMED_RECIPES, Recipe, build_recipe
from webapp.runs.models import MODEL_COPY_FILES, PATH_SETTINGS, Run

SETTING_SCHEMAS: dict[str, dict[str, Any]] = Recipe.model_json_schema()["properties"]

# If one of these is still None once a run's recipe is resolved, the run does without it.
OPTIONAL_SETTINGS = ("minutes", "epochs", "patience", "detail_backbone", "patches", *PATH_SETTINGS)


class SettingRow(NamedTuple):
    key: str
    text: str
    is_changed: bool  # whether it differs from the named recipe
    help: str


def format_recipe(recipe: Recipe) -> dict[str, str]:
    """Return each value as a user would type it."""
    keywords = {"None": "auto", "True": "true", "False": "false"}
    texts = {key: ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value) for key, value in recipe}
    return {key: keywords.get(text, text) for key, text in texts.items()}


PRESETS = {name: format_recipe(build_recipe(name)) for name in NAMED_RECIPES}


def find_overrides(recipe_name: str, recipe: Recipe) -> dict[str, str]:
    """Return the fewest values that turn the named recipe into `recipe`."""
    overrides = {key: text for key, text in format_recipe(recipe).items() if text != PRESETS[recipe_name][key]}
    if recipe.minutes and recipe.epochs:
        # Giving `minutes` alone would drop the named recipe's `epochs`.
        overrides["epochs"] = str(recipe.epochs)
    return overrides


def list_changed_settings(run: Run) -> list[SettingRow]:
    """Return the requested settings that differ from the run's named recipe. A path is reduced to its last part."""
    if not run.recipe:
        return []
    preset = PRESETS.get(run.recipe_name, PRESETS["default"])
    changes = {key: text for key, text in format_recipe(run.get_recipe()).items() if text != preset[key]}
    if "minutes" in changes and changes.get("epochs") == "auto":  # `minutes` replaces the named recipe's `epochs`
        del changes["epochs"]
    return [
        SettingRow(key, PurePath(_describe_value(run, key, text)).name, True, SETTING_SCHEMAS[key]["description"])
        for key, text in changes.items()
    ]


def _describe_value(run: Run, key: str, text: str) -> str:
    """Return `text`, unless it is the internal path of the run's copy of another run's model."""
    if key in MODEL_COPY_FILES and run.get_model_copy(key):
        return "an earlier run"
    return text.removesuffix(".0") if text.replace(".", "").isdecimal() else text


def is_unset(run: Run, key: str) -> bool:
    """Return whether the setting `key` is unused by `run`, rather than yet to be chosen."""
    return key in OPTIONAL_SETTINGS and run.resolved_recipe.get(key) is None and run.has_model


def _get_source_run_name(run: Run, key: str) -> str:
    """Return the name of the run whose model the setting `key` holds a copy of."""
    name = run.start_run_name if key == "start_from" else run.teacher_run and run.teacher_run.name
    return name or "an earlier run"


def list_setting_rows(run: Run) -> list[SettingRow]:
    """Return the run's settings. One that training resolved to another value shows both, as in "auto → 448"."""
    if not run.recipe:
        return []
    preset = PRESETS.get(run.recipe_name, PRESETS["default"])
    requested = format_recipe(run.get_recipe())
    resolved = format_recipe(run.get_recipe().model_copy(update=run.resolved_recipe))
    rows = []
    for key, text in requested.items():
        display_text = _describe_value(run, key, text) if resolved[key] == text else f"{text} → {resolved[key]}"
        if is_unset(run, key) and text == "auto":
            display_text = "none"
        elif key in MODEL_COPY_FILES and run.get_model_copy(key):
            display_text = _get_source_run_name(run, key)
        is_changed = text != preset[key] or preset[key] not in ("auto", resolved[key])
        rows.append(SettingRow(key, display_text, is_changed, SETTING_SCHEMAS[key]["description"]))
    return rows
