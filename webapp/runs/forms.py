"""The launch form. It is generated from the recipe model, which also validates every value."""

from pathlib import Path
from typing import Any, NamedTuple

from django import forms
from django.db.models import Model, QuerySet
from django.utils.text import capfirst

from detector.recipe import NAMED_RECIPES, RecipeError, list_ignored_settings
from detector.recipe.matcher_names import list_allowed_matchers
from webapp.datasets.models import Dataset
from webapp.jobs.models import Status
from webapp.runs.models import Run
from webapp.runs.recipe_text import PRESETS, SETTING_SCHEMAS
from webapp.runs.services import MAX_NAME_LENGTH

MAX_RUN_CHOICES = 100
COPY_SUFFIX = "-copy"  # after a run's id, selects its copy of another run's model rather than its own model
USABLE_DATASETS = Dataset.objects.exclude(status__in=(Status.FAILED, Status.STOPPED))


class RunField(NamedTuple):
    """A form field that selects a run, for a setting that takes the path of a model."""

    setting: str
    empty_label: str
    copy_label: str  # formatted with the title of the run that holds the copy


RUN_FIELDS = {
    "earlier_run": RunField("start_from", "The pretrained backbone", "The weights that {} started from"),
    "teacher_run": RunField("teacher", "No teacher", "The teacher of {}"),
}


class DatasetField(forms.ModelChoiceField):
    def __init__(self) -> None:
        error_messages = {
            "required": "Choose a dataset.",
            "invalid_choice": "This dataset has been deleted, or could not be imported.",
        }
        super().__init__(USABLE_DATASETS.order_by("-pk"), empty_label=None, error_messages=error_messages)

    def clear_selection(self, deleted_name: str = "") -> None:
        """Add an empty option. Without one, a browser would replace a deleted dataset with the first in the list."""
        self.empty_label = "Choose a dataset"
        self.help_text = f"{deleted_name} has been deleted." if deleted_name else ""


class NameForm(forms.Form):
    name = forms.CharField(max_length=MAX_NAME_LENGTH)
    tags = forms.CharField(required=False, help_text="Separate them with commas.")

    def clean_tags(self) -> list[str]:
        return str(self.cleaned_data["tags"]).split(",")

    def add_problems(self, error: RecipeError) -> None:
        for key, message in error.problems.items():
            self.add_error(key if key in self.fields else None, capfirst(message))


class LaunchForm(NameForm):
    """A setting left empty keeps the value of the selected recipe, which its field shows as a placeholder.

    The `get_` methods work on a form that has errors too, after `is_valid` has been called.
    """

    name = forms.CharField(
        max_length=MAX_NAME_LENGTH, required=False, help_text="Left empty, it describes the settings."
    )
    dataset = DatasetField()
    recipe = forms.ChoiceField(choices=[(name, name) for name in NAMED_RECIPES])
    earlier_run = forms.CharField(
        required=False,
        widget=forms.Select,
        label="Start from",
        help_text="An earlier run whose weights this one starts with. Its classes may differ.",
    )
    teacher_run = forms.CharField(
        required=False,
        widget=forms.Select,
        label="Teacher",
        help_text="An earlier run to distil into this one. It also labels the dataset's unlabelled images.",
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        preset = PRESETS.get(self["recipe"].value(), PRESETS["default"])
        self.fields |= {key: _make_setting_field(key, preset[key]) for key in SETTING_SCHEMAS}
        self.fields["backbone"].widget.attrs["list"] = "backbones"
        trained_runs = Run.objects.exclude(step=0, summary__isnull=True, dataset__isnull=False)
        trained_runs = trained_runs.filter(predictions__isnull=True).order_by("-pk")
        titles = {str(pk): f"{name} (#{pk})" for pk, name in trained_runs.values_list("pk", "name")[:MAX_RUN_CHOICES]}
        for field_name, field in RUN_FIELDS.items():
            choices = {"": field.empty_label} | titles | self._get_selected_choice(field_name)
            self.fields[field_name].widget.choices = list(choices.items())
        dataset_id = self.data.get("dataset") if self.is_bound else self.initial.get("dataset")
        if (self.is_bound or "dataset" in self.initial) and not find_by_id(USABLE_DATASETS, dataset_id):
            self.fields["dataset"].clear_selection(self.initial.get("dataset_name"))  # type: ignore[attr-defined]

    def add_prefix(self, field_name: str) -> str:
        # In the DOM a field shadows the form element's member of the same name, and scripts call `matches`.
        return f"set-{field_name}" if field_name in SETTING_SCHEMAS else field_name

    def clean_earlier_run(self) -> Path | None:
        return self._get_model_file("earlier_run")

    def clean_teacher_run(self) -> Path | None:
        return self._get_model_file("teacher_run")

    def add_problems(self, error: RecipeError) -> None:
        field_names = {field.setting: name for name, field in RUN_FIELDS.items() if self.cleaned_data.get(name)}
        super().add_problems(RecipeError({field_names.get(key, key): text for key, text in error.problems.items()}))

    def get_recipe_name(self) -> str:
        return str(self.cleaned_data.get("recipe", "default"))

    def get_teacher_run(self) -> Run | None:
        run, is_copy = self._get_selected_run("teacher_run")
        return run.teacher_run if run and is_copy else run

    def get_ignored_settings(self) -> set[str]:
        return list_ignored_settings(self.get_recipe_name(), self._get_entered_values())

    def get_overrides(self) -> dict[str, str]:
        """Return the entered values, without those that have no effect on this recipe."""
        ignored = self.get_ignored_settings()
        return {key: text for key, text in self._get_entered_values().items() if key not in ignored}

    def _get_entered_values(self) -> dict[str, str]:
        return {key: text for key in SETTING_SCHEMAS if (text := self.cleaned_data.get(key))}

    def _get_selected_run(self, field_name: str) -> tuple[Run | None, bool]:
        """Return the run that a field selects, and whether it means that run's copy of another run's model."""
        value = str(self[field_name].value())
        return find_by_id(Run.objects.all(), value.removesuffix(COPY_SUFFIX)), value.endswith(COPY_SUFFIX)

    def _get_selected_choice(self, field_name: str) -> dict[str, str]:
        """Return the selected option, which must be listed even if it is not among the `MAX_RUN_CHOICES` newest."""
        if not (value := self[field_name].value()):
            return {}
        run, is_copy = self._get_selected_run(field_name)
        title = f"{run.name} (#{run.pk})" if run else "A deleted run"
        return {value: RUN_FIELDS[field_name].copy_label.format(title) if run and is_copy else title}

    def _get_model_file(self, field_name: str) -> Path | None:
        if not self.cleaned_data[field_name]:
            return None
        run, is_copy = self._get_selected_run(field_name)
        if file := run and (run.get_model_copy(RUN_FIELDS[field_name].setting) if is_copy else run.model_path):
            return file
        raise forms.ValidationError("This run has been deleted.")


def find_by_id[M: Model](rows: QuerySet[M], value: Any) -> M | None:
    """Return the row whose primary key is `value`, which may be any user input."""
    text = str(value)
    return rows.filter(pk=text).first() if text.isdecimal() and len(text) < 19 else None


def _make_setting_field(key: str, preset_value: str) -> forms.CharField:
    schema = SETTING_SCHEMAS[key]
    attributes = {"data-setting": key, "autocomplete": "off"}
    choices = list_allowed_matchers() if key == "matcher" else _list_choices(schema)
    widget: forms.Widget
    if choices:
        widget = forms.Select(attributes, [("", f"{preset_value} (recipe)"), *((choice, choice) for choice in choices)])
    else:
        widget = forms.TextInput(attributes | {"placeholder": preset_value, "spellcheck": "false"})
    return forms.CharField(required=False, label=key, help_text=schema["description"], widget=widget)


def _list_choices(schema: dict[str, Any]) -> list[str]:
    """Return the values of a boolean or enumerated setting, with "auto" if it is optional. Other settings have none."""
    value_schema, *null_schema = schema.get("anyOf", [schema])
    choices = ["true", "false"] if value_schema.get("type") == "boolean" else value_schema.get("enum", [])
    return [*choices, "auto"] if choices and null_schema else list(choices)
