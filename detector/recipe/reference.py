"""Generates the recipe reference, docs/recipes.md, from the recipe model."""

import itertools
from typing import Any

from detector.recipe import NAMED_RECIPES, RECIPE_SUMMARIES, Recipe, build_recipe

INTRODUCTION = """\
# Recipes

A recipe is the whole description of a training run. `immlab recipes` prints this page from the recipe model.

```
immlab train DATA --out RUN --recipe thesis --set inflation=3 --set seed=1
```

`--recipe` also takes a JSON or YAML file of keys and values, such as a run's `recipe.json`. In a file, the key `recipe`
names the recipe to start from. `auto` leaves a value to be chosen from the dataset and the device, or leaves it unset.
Setting `minutes` replaces a named recipe's `epochs`. A run writes the values that it chose to `resolved_recipe.json`.
"""
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def render_recipe_reference() -> str:
    lines = [INTRODUCTION, "| Recipe | What it is | Differs from `default` in |", "|---|---|---|"]
    for name in NAMED_RECIPES:
        changes = [
            f"`{key}={_format_value(value)}`" for key, value in build_recipe(name) if value != getattr(Recipe(), key)
        ]
        lines.append(f"| `{name}` | {RECIPE_SUMMARIES[name]} | {' '.join(changes)} |")
    fields = Recipe.model_json_schema()["properties"].items()
    for group, members in itertools.groupby(fields, lambda field: field[1]["group"]):
        lines += ["", f"## {group}", "", "| Key | Default | Values | Meaning |", "|---|---|---|---|"]
        lines += [
            f"| `{key}` | `{_format_value(schema['default'])}` | {_describe_values(schema)} | {schema['description']} |"
            for key, schema in members
        ]
    return "\n".join(lines) + "\n"


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return "auto" if value is None else str(value).lower()


def _describe_values(schema: dict[str, Any]) -> str:
    schema = schema.get("anyOf", [schema])[0]
    if choices := schema.get("items", schema).get("enum") or schema.get("examples"):
        return ", ".join(f"`{choice}`" for choice in choices)
    bounds = [f"{sign} {schema[key]:.10g}" for key, sign in BOUNDS.items() if key in schema]
    return ", ".join(bounds) or {"boolean": "`true`, `false`"}.get(schema["type"], "text")
