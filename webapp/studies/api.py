from typing import Any, Literal

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema, Status

from detector.recipe import RecipeError
from webapp.core.access import get_request_user
from webapp.datasets.models import Dataset
from webapp.jobs import models as jobs
from webapp.runs.api import get_referenced_row
from webapp.runs.models import Run
from webapp.runs.schemas import RunOut
from webapp.studies import comparison, services, teaching, verdict
from webapp.studies.grid import MAX_RUNS
from webapp.studies.models import Study
from webapp.studies.overview import Overview
from webapp.studies.results import METRICS, ScoredRun, score_runs

router = Router(tags=["studies"])


class ThesisIn(Schema, extra="forbid"):
    dataset: int
    set: dict[str, Any] = Field({}, description="Recipe values for every run.", examples=[{"epochs": 2}])


class VerdictIn(Schema, extra="forbid"):
    a: int = Field(description="The id of the baseline run.")
    b: int = Field(description="The id of the other run. Differences are B minus A.")
    dataset: int | None = Field(None, description="By default, the runs' own.")
    split: Literal["train", "val", "test", "all"] | None = Field(None, description="By default val.")
    version: int | None = Field(None, ge=1, lt=2**31, description="By default the latest that either run used.")


class StudyIn(ThesisIn):
    grid: dict[str, list[Any]] = Field(
        description=f"Recipe values to combine, `seed` among them, into at most {MAX_RUNS} runs.",
        examples=[{"inflation": [0, 2], "seed": [0, 1]}],
    )
    recipe: str = "default"
    name: str = ""
    skip_invalid: bool = Field(False, description="Leave out combinations that make no sense, rather than refuse.")


def _serialize_run(scored: ScoredRun, values: dict[str, Any]) -> dict[str, Any]:
    return {
        "id": scored.run.pk,
        "name": scored.run.name,
        "status": scored.run.status,
        "error": scored.run.error,
        "values": values,
        "metrics": scored.metrics,
        "ap_of_sample": scored.is_sample("ap"),
    }


def _serialize_brief(study: Study) -> dict[str, Any]:
    return {
        "id": study.pk,
        "name": study.name,
        "dataset": study.dataset_id,
        "recipe": study.recipe_name,
        "set": study.fixed,
        "grid": dict(study.axes),
        "created_at": study.created_at,
    }


def _serialize_study(study: Study) -> dict[str, Any]:
    overview = Overview(study)
    conclusion = None
    if result := overview.answer:
        conclusion = result._asdict() | {"differences": [difference._asdict() for difference in result.differences]}
    return _serialize_brief(study) | {
        "status": overview.status,
        "progress": overview.progress,
        "answer": conclusion,
        "runs": [
            _serialize_run(scored, {key: scored.get_axis_value(key) for key, _ in study.axes})
            for scored in overview.scored_runs
        ],
        "settings": [
            {
                "values": setting.values,
                "metrics": {
                    key: {"mean": cell.mean, "std": cell.deviation, "runs": cell.runs, "final": cell.final}
                    for key, cell in zip(METRICS, setting.cells, strict=True)
                },
            }
            for setting in overview.settings
        ],
    }


@router.get("/studies")
def list_studies(
    request: HttpRequest, offset: int = Query(0, ge=0, le=2**31), limit: int = Query(100, ge=1, le=1000)
) -> dict[str, Any]:
    """Newest first."""
    page = Study.objects.order_by("-pk")[offset : offset + limit]
    return {"studies": list(map(_serialize_brief, page)), "count": Study.objects.count()}


@router.post("/studies")
def launch_study(request: HttpRequest, body: StudyIn) -> dict[str, Any]:
    """Queues a run for each combination. If any is refused, none is queued."""
    user = get_request_user(request)
    dataset = get_referenced_row(Dataset, body.dataset, "dataset")
    plan = services.plan_study(user, body.recipe, body.set, body.grid, body.skip_invalid)
    return _serialize_study(services.launch(user, dataset, body.recipe, plan, body.name)) | {"left_out": plan.left_out}


@router.post("/studies/thesis")
def reproduce_thesis(request: HttpRequest, body: ThesisIn) -> dict[str, Any]:
    """The thesis recipe at P = 1, 3, 6, 9, 15 and I = 0 to 3, on MobileNetV3 unless `set` names a backbone."""
    return _serialize_study(
        services.launch_thesis_study(
            get_request_user(request), get_referenced_row(Dataset, body.dataset, "dataset"), body.set
        )
    )


@router.post("/runs/{int:run_id}/control")
def launch_control_study(request: HttpRequest, run_id: int) -> dict[str, Any]:
    """Is IMM helping? Trains the run's recipe and four controls with three seeds each, once. See `answer`."""
    return _serialize_study(services.launch_control_study(get_request_user(request), get_object_or_404(Run, pk=run_id)))


@router.post("/runs/{int:run_id}/fast", response=RunOut)
def make_fast(request: HttpRequest, run_id: int) -> Run:
    """Queues a `default` run that this accurate one teaches, on the dataset's unlabelled images too, once."""
    return teaching.make_fast(get_request_user(request), get_object_or_404(Run, pk=run_id))


@router.get("/runs/{int:run_id}/teacher")
def compare_with_teacher(request: HttpRequest, run_id: int) -> dict[str, Any]:
    """The AP, milliseconds and megabytes of a taught run and of its teacher."""
    pair = teaching.compare_with_teacher(get_object_or_404(Run, pk=run_id))
    sides = {side.role: {key: value for key, value in side._asdict().items() if key != "role"} for side in pair.sides}
    return sides | {"hardware": pair.hardware, "same_labels": pair.same_labels}


@router.post("/runs/{int:run_id}/teacher")
def measure_teacher_latency(request: HttpRequest, run_id: int) -> dict[str, Any]:
    """Times the two models on the interactive worker first."""
    teaching.measure_latencies(get_object_or_404(Run, pk=run_id))
    return compare_with_teacher(request, run_id)


@router.get("/studies/{int:study_id}")
def get_study(request: HttpRequest, study_id: int) -> dict[str, Any]:
    """`runs` has each run's metrics, and `settings` their mean and standard deviation over seeds."""
    return _serialize_study(get_object_or_404(Study, pk=study_id))


@router.post("/studies/{int:study_id}/stop")
def stop_study(request: HttpRequest, study_id: int) -> dict[str, Any]:
    study = get_object_or_404(Study, pk=study_id)
    services.stop(get_request_user(request), study)
    return _serialize_study(study)


@router.post("/studies/{int:study_id}/resume")
def resume_study(request: HttpRequest, study_id: int) -> dict[str, Any]:
    """Queues its stopped and failed runs again."""
    study = get_object_or_404(Study, pk=study_id)
    services.resume(get_request_user(request), study)
    return _serialize_study(study)


@router.delete("/studies/{int:study_id}", response={204: None})
def delete_study(request: HttpRequest, study_id: int) -> Status[None]:
    """Deletes its runs and their files too."""
    services.delete(get_request_user(request), get_object_or_404(Study, pk=study_id))
    return Status(204, None)


@router.get("/comparison")
def compare_runs(request: HttpRequest, runs: str = Query(..., examples=["1,2"])) -> dict[str, Any]:
    """Each run's metrics, and its resolved recipe values where the runs differ."""
    compared_runs, missing_ids = comparison.find_runs([runs])
    if missing_ids:
        raise RecipeError({"runs": f"there is no run {missing_ids[0]}"})
    keys = comparison.list_differing_settings(compared_runs)
    return {
        "runs": [
            _serialize_run(scored, {key: scored.get_resolved_value(key) for key in keys})
            for scored in score_runs(compared_runs)
        ],
        "datasets_differ": comparison.has_different_datasets(compared_runs),
        "val_labels_differ": comparison.has_different_val_labels(compared_runs),
    }


@router.post("/comparison/verdict")
def request_verdict(request: HttpRequest, body: VerdictIn) -> dict[str, Any]:
    """Queues the two runs' evaluations unless they exist. Send it again until `status` is finished.

    The response then also has what `immlab compare --json` prints. It is 409 if an evaluation failed or was stopped.
    """
    runs = [get_referenced_row(Run, body.a, "a"), get_referenced_row(Run, body.b, "b")]
    dataset = None if body.dataset is None else get_referenced_row(Dataset, body.dataset, "dataset")
    scope = verdict.resolve_scope(runs, dataset, body.version, body.split)
    verdict.require_no_failure(runs, scope)
    first, second = verdict.start_evaluations(get_request_user(request), runs, scope)
    response = {"evaluations": [first.pk, second.pk], "dataset": scope.dataset.pk, "version": scope.version}
    if first.is_active or second.is_active:
        return response | {"status": jobs.Status.RUNNING}
    return response | {"status": jobs.Status.FINISHED} | verdict.build_verdict(first, second)
