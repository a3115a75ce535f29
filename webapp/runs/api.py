from typing import Any

from django.db.models import TextField
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Query, Router

from detector.recipe import NAMED_RECIPES, RECIPE_SUMMARIES, Recipe, RecipeError, build_recipe
from webapp.core.access import get_request_user
from webapp.datasets.models import Dataset
from webapp.jobs.models import Job, Status
from webapp.runs import services
from webapp.runs.models import Run
from webapp.runs.schemas import EditIn, EventsOut, LaunchIn, RunOut, RunsOut

router = Router(tags=["runs"])

MAX_EVENTS = 10_000


def get_referenced_row[J: Job](model: type[J], pk: int, key: str) -> J:
    """Return the row that the field `key` of a request body refers to. A missing row is a 422, not a 404."""
    if row := model._default_manager.filter(pk=pk).first():
        return row
    raise RecipeError({key: f"there is no {model._meta.verbose_name} {pk}"})


@router.get("/recipes")
def list_recipes(request: HttpRequest) -> dict[str, Any]:
    """The named recipes with their values, and the JSON schema of what `set` accepts."""
    recipes = {
        name: {"summary": RECIPE_SUMMARIES[name], "values": build_recipe(name).model_dump(mode="json")}
        for name in NAMED_RECIPES
    }
    return {"recipes": recipes, "schema": Recipe.model_json_schema()}


@router.get("/runs", response=RunsOut)
def list_runs(
    request: HttpRequest,
    status: Status | None = None,
    offset: int = Query(0, ge=0, le=2**31),
    limit: int = Query(100, ge=1, le=1000),
) -> dict[str, Any]:
    """Newest first."""
    runs = Run.objects.filter(status=status) if status else Run.objects.all()
    page = runs.select_related("owner").defer("recipe", "summary").order_by("-pk")[offset : offset + limit]
    return {"runs": list(page), "count": runs.count()}


@router.post("/runs", response=RunOut)
def launch_run(request: HttpRequest, body: LaunchIn) -> Run:
    """Queues a run. Its dataset may still be importing."""
    dataset = get_referenced_row(Dataset, body.dataset, "dataset")
    start_model = None if body.start_from is None else get_referenced_row(Run, body.start_from, "start_from").model_path
    teacher = None if body.teacher is None else get_referenced_row(Run, body.teacher, "teacher")
    return services.launch(
        get_request_user(request),
        dataset,
        body.recipe,
        body.set,
        name=body.name,
        tags=body.tags,
        start_from=start_model,
        teacher=teacher.model_path if teacher else None,
        teacher_run=teacher,
    )


@router.get("/runs/{int:run_id}", response=RunOut)
def get_run(request: HttpRequest, run_id: int) -> Run:
    return get_object_or_404(Run.objects.select_related("owner"), pk=run_id)


@router.patch("/runs/{int:run_id}", response=RunOut)
def edit_run(request: HttpRequest, run_id: int, body: EditIn) -> Run:
    run = get_object_or_404(Run, pk=run_id)
    services.edit(get_request_user(request), run, body.name, body.tags)
    return run


@router.delete("/runs/{int:run_id}", response={204: None})
def delete_run(request: HttpRequest, run_id: int) -> HttpResponse:
    """Ends its training, and removes its files and your videos of it. Other users' videos are kept."""
    services.delete(get_request_user(request), get_object_or_404(Run, pk=run_id))
    return HttpResponse(status=204)


@router.post("/runs/{int:run_id}/stop", response=RunOut)
def stop_run(request: HttpRequest, run_id: int) -> Run:
    """A running run writes a checkpoint, and then shows as stopped."""
    run = get_object_or_404(Run, pk=run_id)
    services.stop(get_request_user(request), run)
    return run


@router.post("/runs/{int:run_id}/resume", response=RunOut)
def resume_run(request: HttpRequest, run_id: int) -> Run:
    """Queues a stopped or failed run, to continue from its last checkpoint."""
    run = get_object_or_404(Run, pk=run_id)
    services.resume(get_request_user(request), run)
    return run


@router.get("/runs/{int:run_id}/events", response=EventsOut)
def list_events(
    request: HttpRequest,
    run_id: int,
    after: int = Query(0, ge=-1, le=2**62),
    limit: int = Query(MAX_EVENTS, ge=1, le=MAX_EVENTS),
) -> HttpResponse:
    """Events in order. One of kind `resume` withdraws the earlier ones whose seq is above its `kept`."""
    events = get_object_or_404(Run.objects.only("pk"), pk=run_id).events.filter(seq__gt=after).order_by("seq")
    # Pass the stored JSON through as text, because decoding and encoding it would take most of the time.
    texts = list(events.values_list(Cast("data", TextField()), flat=True)[: limit + 1])
    has_more = "true" if len(texts) > limit else "false"
    return HttpResponse(f'{{"events":[{",".join(texts[:limit])}],"more":{has_more}}}', content_type="application/json")


@router.get("/runs/{int:run_id}/log")
def get_log(request: HttpRequest, run_id: int) -> dict[str, str]:
    """The end of the training process's output."""
    return {"log": get_object_or_404(Run, pk=run_id).read_log_tail()}
