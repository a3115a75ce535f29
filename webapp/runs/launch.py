"""The launch page."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from detector.errors import DetectorError
from detector.recipe import NAMED_RECIPES, RECIPE_SUMMARIES, Recipe, RecipeError
from webapp.core.access import get_request_user
from webapp.datasets.models import Dataset
from webapp.runs import estimates, previews, services
from webapp.runs.backbones import BACKBONES
from webapp.runs.forms import COPY_SUFFIX, USABLE_DATASETS, LaunchForm, find_by_id
from webapp.runs.models import BACKBONE_SETTINGS, Run
from webapp.runs.recipe_text import PRESETS, SETTING_SCHEMAS, find_overrides

METHOD_SETTINGS = ("predictors", "inflation")
COMMON_SETTINGS = ("epochs", "image_size", "batch_size", "learning_rate", "tile", "device")
BUDGET_MINUTES = (3, 10, 30)


def launch_run(request: HttpRequest) -> HttpResponse:
    form = LaunchForm(request.POST) if request.method == "POST" else LaunchForm(initial=_build_initial(request))
    if form.is_valid():
        try:
            run = services.launch(
                get_request_user(request),
                form.cleaned_data["dataset"],
                form.get_recipe_name(),
                form.get_overrides(),
                name=form.cleaned_data["name"],
                tags=form.cleaned_data["tags"],
                start_from=form.cleaned_data["earlier_run"],
                teacher=form.cleaned_data["teacher_run"],
                teacher_run=form.get_teacher_run(),
            )
            return redirect("runs:detail", run.pk)
        except RecipeError as error:
            form.add_problems(error)
    other_keys = [key for key in SETTING_SCHEMAS if key not in ("minutes", *METHOD_SETTINGS, *COMMON_SETTINGS)]
    groups = itertools.groupby(other_keys, lambda key: SETTING_SCHEMAS[key]["group"])
    context = {
        "form": form,
        "has_datasets": USABLE_DATASETS.exists(),
        "recipes": RECIPE_SUMMARIES,
        "presets": PRESETS,
        "backbones": BACKBONES,
        "budgets": BUDGET_MINUTES,
        "method": [form[key] for key in METHOD_SETTINGS],
        "method_unfolded": _has_input(form, METHOD_SETTINGS),
        "common_fields": [form[key] for key in COMMON_SETTINGS],
        "groups": [(group, [form[key] for key in keys]) for group, keys in groups],
        "unfolded": _has_input(form, (*COMMON_SETTINGS, *other_keys, "teacher_run")),
    }
    return render(request, "runs/launch.html", context, status=422 if form.errors else 200)


def _has_input(form: LaunchForm, field_names: Iterable[str]) -> bool:
    return any(form[name].value() or form[name].errors for name in field_names)


def _build_initial(request: HttpRequest) -> dict[str, Any]:
    """Return the form's initial values from the query string: a dataset and settings, `clone`, or `start_from`."""
    initial: dict[str, Any] = {"recipe": "default"}
    earlier_run = find_by_id(Run.objects.all(), request.GET.get("start_from"))
    if source := earlier_run or find_by_id(Run.objects.all(), request.GET.get("clone")):
        recipe_name = source.recipe_name if source.recipe_name in NAMED_RECIPES else "default"
        initial |= find_overrides(recipe_name, source.get_recipe())
        initial |= {
            "recipe": recipe_name,
            "dataset": source.dataset_id,
            "dataset_name": source.dataset_name,
            "tags": ", ".join(source.tags),
        }
        if earlier_run or source.get_model_copy("start_from"):
            initial |= {"earlier_run": f"{source.pk}{'' if earlier_run else COPY_SUFFIX}", "start_from": ""}
            # The earlier model determines the backbone.
            initial |= dict.fromkeys(BACKBONE_SETTINGS, "")
        if source.get_model_copy("teacher"):
            initial |= {"teacher_run": f"{source.pk}{COPY_SUFFIX}", "teacher": ""}
    # In the query string, `start_from` is a run's id and not the setting.
    query_keys = request.GET.keys() & {"dataset", "recipe", *SETTING_SCHEMAS} - {"start_from"}
    return initial | {key: request.GET[key] for key in query_keys}


@require_POST
def show_estimate(request: HttpRequest) -> HttpResponse:
    """Render the recipe that the form resolves to, with its training time."""
    return _render_panel(
        request, "runs/estimate.html", lambda recipe, dataset: {"estimate": estimates.estimate_run(recipe, dataset)}
    )


@require_POST
def show_augmentation(request: HttpRequest) -> HttpResponse:
    """Render one training image as the form's settings would present it to the network."""
    return _render_panel(request, "runs/launch.html#augmentation", previews.build_preview)


def _render_panel(
    request: HttpRequest, template: str, build_context: Callable[[Recipe, Dataset], dict[str, Any]]
) -> HttpResponse:
    """Render a part of the page that is updated while the form is being filled in."""
    form = LaunchForm(request.POST)
    form.is_valid()
    dataset = form.cleaned_data.get("dataset")
    context = {
        "recipe_summary": RECIPE_SUMMARIES[form.get_recipe_name()],
        "ignored": form.get_ignored_settings(),
        "importing": dataset and dataset.is_active,
    }
    if dataset and not dataset.is_active:
        try:
            recipe = services.check_recipe(
                get_request_user(request),
                form.get_recipe_name(),
                form.get_overrides(),
                start_from=form.cleaned_data.get("earlier_run"),
                teacher=form.cleaned_data.get("teacher_run"),
            )
            recipe = services.apply_start_model(recipe)
            context |= {"asked": recipe} | build_context(recipe, dataset)
        except DetectorError as error:
            context["problem"] = str(error)
    return render(request, template, context)
