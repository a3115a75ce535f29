"""The actions that a user can take on a run. Pages, the API and studies all call these."""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction

from detector.device import parse_device
from detector.errors import InputError
from detector.model_card import read_card
from detector.plan import inherit_network
from detector.recipe import Recipe, RecipeError, build_recipe
from detector.recipe.matcher_names import check_matcher_allowed
from detector.run_directory import READY_MODELS
from webapp.core.access import require_modify_permission, resolve_server_path
from webapp.core.errors import Conflict
from webapp.core.text import collapse_whitespace
from webapp.datasets import versions
from webapp.datasets.models import Dataset
from webapp.jobs.models import Status
from webapp.runs import backbones
from webapp.runs.models import BACKBONE_SETTINGS, MODEL_COPY_FILES, PATH_SETTINGS, Run

MAX_NAME_LENGTH = 200
MAX_TAG_LENGTH = 40
MAX_TAGS = 20
TIMM_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")


def check_recipe(
    user: User,
    recipe_name: str,
    values: Mapping[str, Any] | None,
    *,
    start_from: Path | None = None,
    teacher: Path | None = None,
) -> Recipe:
    """Return a valid recipe whose backbones exist, whose matcher is allowed, and whose paths `user` may read.

    `start_from` and `teacher` are model files of other runs, which any user may read.
    """
    run_models = {key: str(file) for key, file in {"start_from": start_from, "teacher": teacher}.items() if file}
    recipe = build_recipe(recipe_name, {**(values or {}), **run_models})
    checked_values = {}
    for key, value in recipe:
        with _attach_errors_to_field(key):
            checked_values[key] = run_models.get(key) or _check_setting(user, key, value)
    return recipe.model_copy(update=checked_values)


def _check_setting(user: User, key: str, value: Any) -> Any:
    """Return `value`, as an absolute path if it is a path."""
    if not value:
        return value
    # Anything but a bare name counts as a path, because timm also reads prefixes such as local-dir: and hf-hub:.
    if key in BACKBONE_SETTINGS and TIMM_NAME.fullmatch(value) and not value.lower().endswith(".safetensors"):
        backbones.check_name(value)
    elif key in BACKBONE_SETTINGS or (key in PATH_SETTINGS and value not in READY_MODELS):
        return str(resolve_server_path(user, value))
    elif key == "matcher":
        check_matcher_allowed(value)
    return value


@contextmanager
def _attach_errors_to_field(key: str) -> Iterator[None]:
    """Turn an InputError into a RecipeError, which a form shows beside the field `key`."""
    try:
        yield
    except InputError as error:
        raise RecipeError({key: str(error)}) from None


def apply_start_model(recipe: Recipe) -> Recipe:
    """Return `recipe` with the network of its `start_from` model. Raises RecipeError if the two are incompatible."""
    if not recipe.start_from:
        return recipe
    try:
        card = read_card(recipe.start_from)
    except InputError:
        return recipe  # training reports an unreadable model, with its cause
    return inherit_network(recipe, card.network)


def launch(
    user: User,
    dataset: Dataset,
    recipe_name: str = "default",
    values: Mapping[str, Any] | None = None,
    *,
    name: str = "",
    tags: Iterable[str] = (),
    start_from: Path | None = None,
    teacher: Path | None = None,
    teacher_run: Run | None = None,
    dataset_version: int | None = None,
) -> Run:
    """Queue a run. If the dataset is still being imported, the run waits for it.

    `start_from` and `teacher` are model files of other runs. They are copied, so that the new run outlives those.
    Without a `dataset_version`, the run trains on the current labels.
    """
    recipe = check_recipe(user, recipe_name, values, start_from=start_from, teacher=teacher)
    apply_start_model(recipe)
    if dataset.status in (Status.FAILED, Status.STOPPED):
        raise RecipeError({"dataset": f"{dataset.name} was not imported. {dataset.error}".strip()})
    with _attach_errors_to_field("dataset"):
        dataset_version = dataset_version or versions.prepare_training_version(user, dataset)
    run = Run(
        owner=user,
        name=clean_name(name.strip() or _make_default_name(dataset, recipe_name, recipe)),
        tags=_clean_tags(tags),
        dataset=dataset,
        dataset_name=dataset.name,
        dataset_version=dataset_version,
        recipe_name=recipe_name,
        gpus_needed=_count_required_gpus(recipe),
        start_run_name=_find_source_run_name(start_from) if start_from else "",
        teacher_run=teacher_run,
    )
    model_files = {key: file for key, file in {"start_from": start_from, "teacher": teacher}.items() if file}
    run.recipe = recipe.model_dump(mode="json") | _copy_models(model_files, run)
    run.enqueue()
    return run


def stop(user: User, run: Run) -> None:
    _require_control(user, run)
    run.stop()


def resume(user: User, run: Run) -> None:
    _require_control(user, run)
    if run.status == Status.FINISHED:
        raise Conflict("This run has finished. To train further, launch a run that starts from it.")
    if not run.dataset:
        raise Conflict("This run's dataset has been deleted, so it cannot be resumed.")
    # Cancel a stop that the worker has not completed yet. The worker then requeues the run.
    run.get_queryset().filter(status=Status.RUNNING).update(stop_requested=False)
    run.enqueue()


@transaction.atomic
def delete(user: User, run: Run) -> None:
    """Delete `run` and the videos that `user` annotated with it. Other users' videos are kept.

    A worker that is training the run notices, and ends the process.
    """
    require_modify_permission(user, run)
    run.videos.filter(owner=user).delete()
    run.delete()


def edit(user: User, run: Run, name: str | None = None, tags: Iterable[str] | None = None) -> None:
    require_modify_permission(user, run)
    run.update_fields(
        name=run.name if name is None else clean_name(name),
        tags=run.tags if tags is None else _clean_tags(tags),
    )


def _require_control(user: User, run: Run) -> None:
    require_modify_permission(user, run)
    if run.imported:
        raise Conflict("This run is trained outside the app. Stop or resume it where it was started.")


def _copy_models(model_files: Mapping[str, Path], run: Run) -> dict[str, str]:
    """Copy each setting's model file into the run's directory, and return the copies' paths by setting."""
    if missing := [key for key, file in model_files.items() if not file.is_file()]:
        raise RecipeError(dict.fromkeys(missing, "that run has no weights yet, or they have been deleted"))
    if model_files:
        run.directory.mkdir(parents=True)
    return {key: str(shutil.copyfile(file, run.directory / MODEL_COPY_FILES[key])) for key, file in model_files.items()}


def _find_source_run_name(model_file: Path) -> str:
    """Return the name of the run that trained `model_file`, which is a run's own model or its `start_from` copy."""
    run = Run.objects.filter(key=model_file.parent.name).first()
    if not run:
        return ""
    return run.name if model_file == run.model_path else run.start_run_name


def _count_required_gpus(recipe: Recipe) -> int:
    device = parse_device(recipe.device)
    if device.kind != "cuda":
        return 0
    return recipe.processes if device.gpu_index is None else device.gpu_index + 1


def _make_default_name(dataset: Dataset, recipe_name: str, recipe: Recipe) -> str:
    matching = f"I={recipe.inflation}" if recipe.matcher == "imm" else recipe.matcher
    # A run that starts from a model has that model's network, whichever recipe it is launched with.
    origin = "trained further" if recipe.start_from else recipe_name
    return f"{dataset.name[:120]} · {origin} P={recipe.predictors} {matching}"


def clean_name(name: str) -> str:
    name = collapse_whitespace(name)
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise RecipeError({"name": f"must have 1 to {MAX_NAME_LENGTH} characters"})
    return name


def _clean_tags(tags: Iterable[str]) -> list[str]:
    cleaned = list(dict.fromkeys(filter(None, map(collapse_whitespace, tags))))
    if len(cleaned) > MAX_TAGS or any(len(tag) > MAX_TAG_LENGTH for tag in cleaned):
        raise RecipeError({"tags": f"a run can have {MAX_TAGS} tags of up to {MAX_TAG_LENGTH} characters"})
    return cleaned
