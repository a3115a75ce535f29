"""The actions that a user can take on a study, each of which applies to all of its runs at once."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from detector.recipe import NAMED_RECIPES
from webapp.core.access import require_modify_permission
from webapp.core.errors import Conflict
from webapp.datasets import versions
from webapp.datasets.models import Dataset
from webapp.detection.models import Video
from webapp.jobs.models import ACTIVE_STATUSES, Status
from webapp.runs import services as run_services
from webapp.runs.models import MODEL_COPY_FILES, Run
from webapp.runs.recipe_text import find_overrides
from webapp.studies import control
from webapp.studies.grid import THESIS_GRID, VARIANT, Plan, expand_grid, format_point
from webapp.studies.models import Member, Study

# The thesis used MobileNetV1, which not every mirror of the model hub carries.
THESIS_STUDY_BACKBONE = "mobilenetv3_large_100.ra_in1k"


def plan_study(
    user: User,
    recipe_name: str,
    fixed: Mapping[str, Any],
    grid: Mapping[str, Sequence[Any]],
    skip_invalid: bool = False,
) -> Plan:
    return expand_grid(fixed, grid, partial(run_services.check_recipe, user, recipe_name), skip_invalid=skip_invalid)


@transaction.atomic
def launch(user: User, dataset: Dataset, recipe_name: str, plan: Plan, name: str = "") -> Study:
    """Queue every run of `plan`, or none."""
    prefix = (name.strip() or dataset.name)[:60]
    axis_keys = ", ".join(key for key, _ in plan.axes)
    name = run_services.clean_name(name.strip() or f"{prefix} by {axis_keys[:120]}")
    study = _create_study(user, dataset, recipe_name, plan, name)
    version = versions.prepare_training_version(user, dataset)
    for point in plan.points:
        run_name = f"{prefix} · {format_point(point)}"
        _launch_member(user, study, run_name, dataset=dataset, dataset_version=version, values=plan.fixed | point)
    return study


@transaction.atomic
def launch_control_study(user: User, run: Run) -> Study:
    """Return the control study of `run`, which is queued unless it exists. Any user may request it."""
    run = run.get_queryset().select_for_update().get()
    if existing_study := Study.objects.filter(control_of=run).first():
        return existing_study
    recipe = run.get_recipe()
    if run.status != Status.FINISHED or not run.dataset:
        raise Conflict("A control study needs a finished run whose dataset has not been deleted.")
    if recipe.architecture != "single-stage":
        raise Conflict("Faster R-CNN cannot be trained with IMM, so there is nothing to compare.")
    run.dataset.get_verified_index_path(run.dataset_version)
    recipe_name = run.recipe_name if run.recipe_name in NAMED_RECIPES else "default"
    model_copies = {key: file for key in MODEL_COPY_FILES if (file := run.get_model_copy(key))}
    per_run_keys = {"seed", "matcher", "anchors", *model_copies}
    fixed = {key: value for key, value in find_overrides(recipe_name, recipe).items() if key not in per_run_keys}
    variants = control.build_variants(recipe)
    seeds = [(recipe.seed + offset) % 2**32 for offset in range(control.SEED_COUNT)]
    plan = Plan(fixed, [(VARIANT, list(variants)), ("seed", seeds)], [], [])
    study = _create_study(user, run.dataset, recipe_name, plan, f"Is IMM helping {run.name[:150]}?", control_of=run)
    for seed, (variant, overrides) in itertools.product(seeds, variants.items()):
        _launch_member(
            user,
            study,
            f"Control of #{run.pk} · {variant} seed={seed}",
            variant,
            dataset=run.dataset,
            dataset_version=run.dataset_version,
            values=fixed | overrides | {"seed": seed},
            **model_copies,
        )
    return study


def launch_thesis_study(user: User, dataset: Dataset, fixed: Mapping[str, Any]) -> Study:
    plan = plan_study(user, "thesis", {"backbone": THESIS_STUDY_BACKBONE, **fixed}, THESIS_GRID)
    return launch(user, dataset, "thesis", plan, f"The thesis on {dataset.name[:120]}")


def _create_study(
    user: User, dataset: Dataset, recipe_name: str, plan: Plan, name: str, control_of: Run | None = None
) -> Study:
    return Study.objects.create(
        name=name,
        owner=user,
        dataset=dataset,
        dataset_name=dataset.name,
        recipe_name=recipe_name,
        fixed=plan.fixed,
        axes=plan.axes,
        control_of=control_of,
    )


def _launch_member(user: User, study: Study, name: str, variant: str = "", **launch_options: Any) -> None:
    name = name[: run_services.MAX_NAME_LENGTH]
    run = run_services.launch(
        user, recipe_name=study.recipe_name, name=name, tags=[f"study {study.pk}"], **launch_options
    )
    Member.objects.create(study=study, run=run, variant=variant)


def get_runs(study: Study) -> QuerySet[Run]:
    return Run.objects.filter(member__study=study).select_related("member").order_by("pk")


@transaction.atomic
def stop(user: User, study: Study) -> None:
    """Stop all runs in one transaction, so that a worker that leaves one run cannot claim the next."""
    require_modify_permission(user, study)
    for run in get_runs(study).filter(status__in=ACTIVE_STATUSES).reverse():
        run.stop()


@transaction.atomic
def resume(user: User, study: Study) -> None:
    require_modify_permission(user, study)
    for run in get_runs(study).exclude(status=Status.FINISHED):
        run_services.resume(user, run)


@transaction.atomic
def delete(user: User, study: Study) -> None:
    """Delete `study`, its runs, and the videos that `user` annotated with them. Other users' videos are kept."""
    require_modify_permission(user, study)
    Video.objects.filter(run__member__study=study, owner=user).delete()
    get_runs(study).delete()
    study.delete()
