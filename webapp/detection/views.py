from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_safe
from django_htmx.http import HttpResponseClientRefresh

from detector.errors import DetectorError, InputError
from detector.model_card import read_card
from detector.video.suffixes import VIDEO_SUFFIXES
from webapp.core.access import get_request_user
from webapp.core.text import make_model_file_stem
from webapp.detection import counts, inspector, services
from webapp.jobs.models import Status
from webapp.runs.models import Run

MODELS_PER_PAGE = 25
VIDEOS_PER_PAGE = 12
MAX_ORPHANED_VIDEOS = 100


@require_http_methods(["GET", "HEAD", "POST"])
def list_models(request: HttpRequest) -> HttpResponse:
    """List the models, and handle the form that imports one."""
    error = ""
    if request.method == "POST":
        upload = request.FILES.get("model")
        try:
            if upload:
                run = services.import_model(get_request_user(request), upload)
                messages.success(request, f"Imported {upload.name}.")
                return redirect("detection:detect", run.pk)
            error = "Choose a .safetensors file."
        except DetectorError as user_error:
            error = str(user_error)
    runs = Run.objects.filter(Q(step__gt=0) | Q(status=Status.FINISHED), predictions__isnull=True)
    runs = runs.defer("recipe", "summary").order_by("-pk")
    page = Paginator(runs, MODELS_PER_PAGE).get_page(request.GET.get("page"))
    builtin_models = services.list_builtin_models()
    # If there are no runs yet, open the built-in model directly.
    context: dict[str, Any] = (
        _build_detect_context(request, builtin_models[0])
        if builtin_models and not page
        else {"page": page, "ready": builtin_models}
    )
    orphaned_videos = services.list_visible_videos(get_request_user(request)).filter(run=None, ready_model="")
    context["orphaned_videos"] = orphaned_videos[:MAX_ORPHANED_VIDEOS]
    return render(request, "detection/home.html", context | {"error": error})


@require_safe
def poll_for_model(request: HttpRequest, run_id: int) -> HttpResponse:
    """Reload the polling page once the run has a checkpoint, or has ended without one."""
    run = get_object_or_404(Run, pk=run_id)
    return HttpResponseClientRefresh() if run.has_model or not run.is_active else HttpResponse(status=204)


@require_safe
def detect(request: HttpRequest, run_id: str) -> HttpResponse:
    model = services.find_model(run_id)
    if not model.run:
        return render(request, "detection/home.html", _build_detect_context(request, model))
    context = _build_detect_context(request, model) if model.run.has_model else {}
    return render(request, "detection/detect.html", context | {"run": model.run})


def _build_detect_context(request: HttpRequest, model: services.Model) -> dict[str, Any]:
    card = read_card(model.file)
    videos = services.list_visible_videos(get_request_user(request)).filter(
        run=model.run, ready_model="" if model.run else model.key
    )
    routes = "describe_detector", "detect", "upload_layers", "full_picture", "add_video"
    urls = {name: reverse(f"api:{name}", args=[model.ref]) for name in routes} | {"home": reverse("detection:home")}
    data = {"urls": urls, "layers": services.get_layer_titles(card), "ready": not model.run}
    data["video_suffixes"] = sorted(VIDEO_SUFFIXES)
    return {
        "model": model,
        "card": card,
        "page": Paginator(videos, VIDEOS_PER_PAGE).get_page(request.GET.get("page")),
        "data": data | card.model_dump(include={"classes", "min_score", "class_min_scores", "tile"}),
        "file_stem": make_model_file_stem(model.name),
    }


@require_http_methods(["GET", "DELETE"])
def handle_video_card(request: HttpRequest, video_id: int) -> HttpResponse:
    """Render or delete a video's card. The empty response for a deleted video removes the card from the page."""
    video = services.list_visible_videos(get_request_user(request)).filter(pk=video_id).first()
    if video and request.method == "GET":
        return render(request, "detection/video.html", {"video": video})
    if video:
        video.delete()
    return HttpResponse()


@require_safe
def show_counts(request: HttpRequest, video_id: int) -> HttpResponse:
    """Render a tracked video with its counts, and with the crossings of the `line` in the query string."""
    videos = services.list_visible_videos(get_request_user(request))
    video = get_object_or_404(videos, pk=video_id, track=True, status=Status.FINISHED)
    tracks = counts.load_tracks(video)
    line_text = request.GET.get("line", "")
    context: dict[str, Any] = {"video": video, "tracks": tracks, "line_text": line_text}
    try:
        line = counts.parse_line(line_text)
    except InputError as error:
        line = None
        context["error"] = str(error)
    context["rows"] = counts.build_count_rows(tracks, line)
    context["figures"] = counts.build_figures(tracks, line)
    return render(request, "detection/counts.html", context | {"line": line})


@require_safe
def inspect(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    if not run.has_model or not inspector.has_images(run):
        return render(request, "detection/inspect.html", {"run": run})
    try:
        index = int(request.GET.get("image") or inspector.find_first_image(inspector.load_run_dataset(run)))
    except ValueError:
        raise Http404("The dataset has no such image.") from None
    dataset = inspector.load_dataset_with_image(run, index)
    card = read_card(run.directory)
    image = inspector.describe_image(dataset, index)
    urls = {name: reverse(f"api:{name}", args=[run.pk, index]) for name in ("dataset_layers", "matching")}
    urls["picture"] = reverse("datasets:image", args=[run.dataset_id, index])
    data = {"image": image, "urls": urls, "layers": services.get_layer_titles(card), "tiled": bool(card.tile)}
    return render(request, "detection/inspect.html", {"run": run, "recipe": card.recipe, "image": image, "data": data})
