from collections import Counter
from typing import Any

from django import forms
from django.contrib.auth.models import User
from django.http import QueryDict

from detector.recipe import NAMED_RECIPES, RecipeError
from webapp.runs.backbones import BACKBONES
from webapp.runs.forms import DatasetField
from webapp.runs.recipe_text import SETTING_SCHEMAS
from webapp.runs.services import MAX_NAME_LENGTH
from webapp.studies.grid import Plan, format_value
from webapp.studies.models import Study
from webapp.studies.services import THESIS_STUDY_BACKBONE, plan_study

DEFAULT_ROWS = [("predictors", "1, 3, 9"), ("inflation", "0, 2")]


class ThesisForm(forms.Form):
    dataset = DatasetField()
    backbone = forms.ChoiceField(choices=list(BACKBONES.items()), initial=THESIS_STUDY_BACKBONE)


class StudyForm(forms.Form):
    """Besides these fields, the form has any number of rows, each with a `key` and its comma-separated `values`."""

    dataset = DatasetField()
    recipe = forms.ChoiceField(choices=[(name, name) for name in NAMED_RECIPES], help_text="Every run starts from it.")
    seeds = forms.CharField(initial="0", help_text="Several, such as 0, 1, 2, repeat the grid to show its spread.")
    name = forms.CharField(required=False, max_length=MAX_NAME_LENGTH, help_text="Optional.")
    skip_invalid = forms.BooleanField(required=False, label="Leave out combinations that make no sense")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        field = self.fields["dataset"]
        values = self.data or self.initial
        if isinstance(field, DatasetField) and values and not values.get("dataset"):
            field.clear_selection(self.initial.get("dataset_name", ""))

    @property
    def rows(self) -> list[tuple[str, str]]:
        if not isinstance(self.data, QueryDict) or not self.is_bound:
            return self.initial.get("rows", DEFAULT_ROWS)
        return list(zip(self.data.getlist("key"), self.data.getlist("values"), strict=False))

    def build_plan(self, user: User) -> Plan:
        """Expand the grid of a valid form. Raises RecipeError if the grid is invalid."""
        grid: dict[str, list[str]] = {}
        for key, text in [*self.rows, ("seed", self.cleaned_data["seeds"])]:
            if key in grid:
                raise RecipeError({key: "is given twice"})
            values = [value.strip() for value in text.split(",") if value.strip()]
            if values and not key:
                raise RecipeError({"setting": f"choose one for the values {text[:60]}, or remove their row"})
            if repeated := [value for value, count in Counter(values).items() if count > 1]:
                raise RecipeError({key: f"{repeated[0][:60]} is given twice"})
            if key:
                grid[key] = values
        return plan_study(user, self.cleaned_data["recipe"], {}, grid, self.cleaned_data["skip_invalid"])


def build_initial(study: Study) -> dict[str, Any]:
    """Return the initial values of a `StudyForm` that clones `study`."""
    texts = {key: ", ".join(map(format_value, values)) for key, values in study.axes}
    texts |= {key: format_value(value) for key, value in study.fixed.items()}
    seeds = texts.pop("seed", "0")
    return {
        "dataset": study.dataset_id,
        "dataset_name": study.dataset_name,
        "recipe": study.recipe_name,
        "seeds": seeds,
        "rows": list(texts.items()),
    }


def list_setting_choices() -> list[dict[str, str]]:
    """Return each recipe key that a row can hold, with its group and help text."""
    return [
        {"key": key, "group": schema["group"], "help": schema["description"] + _describe_accepted_values(key, schema)}
        for key, schema in SETTING_SCHEMAS.items()
        if key != "seed"
    ]


def _describe_accepted_values(key: str, schema: dict[str, Any]) -> str:
    if key == "strides":
        return " Within one value, put spaces: 16 32, 32."
    options = schema.get("anyOf", [schema])
    if options[0].get("type") == "boolean":
        values = ["true", "false"]
    else:
        values = [value for option in options for value in option.get("enum", [])] or schema.get("examples", [])
    return f" Any of: {', '.join(values)}." if values else ""
