"""The live page of one run, and the endpoints that it polls."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
from django.http import Http404, HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, render
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import content_disposition_header
from numpy.typing import NDArray

from detector.errors import InputError
from detector.events import PhaseCode, PhaseEvent, StepEvent, ValidationEvent
from webapp.charts.responses import make_figure_response
from webapp.datasets.gallery import build_image_url
from webapp.jobs.models import Status
from webapp.runs import charts
from webapp.runs.curves import Curves, load_curves, make_step_row, make_validation_row, read_events
from webapp.runs.downsampling import Track
from webapp.runs.hardware_charts import HARDWARE_CHARTS
from webapp.runs.models import Run
from webapp.runs.notices import list_notices
from webapp.runs.panels import get_panel_versions
from webapp.runs.recipe_text import list_setting_rows

PREDICTOR_CHARTS = ("scale", "aspect_ratio", "match_ratio")
MATCHED_CHARTS = ("matched_scale", "matched_aspect_ratio", "sampled_share")
LEARNING_CHARTS = ("ap", "losses")
DETAIL_CHARTS = ("max_iou", "loc_loss", "learning_rate", "images_per_second")
PREVIEW_SIZE = 640  # pixels along the longer side


def show_run(request: HttpRequest, run_id: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=run_id)
    curves = load_curves(run)
    has_curves = run.is_active or len(curves.training) > 0
    context = _build_state_context(run, curves) | {
        "settings": list_setting_rows(run),
        "predictor_charts": [(key, charts.CHARTS[key]) for key in PREDICTOR_CHARTS],
        "matched_charts": [(key, charts.CHARTS[key]) for key in MATCHED_CHARTS],
        "learning_charts": [(key, charts.CHARTS[key]) for key in LEARNING_CHARTS],
        "detail_charts": [(key, charts.CHARTS[key]) for key in DETAIL_CHARTS],
        "loss_terms_chart": charts.CHARTS["loss_terms"],
        "hardware_charts": HARDWARE_CHARTS,
        "matched": request.GET.get("show") == "matched",
        "has_curves": has_curves,
        "awaits_curves": not has_curves,
    }
    return render(request, "runs/live.html", context)


def poll_run(request: HttpRequest, run_id: int) -> HttpResponse:
    """Return what has changed for a page that has seen the event `seq`, and holds `points` points of `edition`."""
    run = get_object_or_404(Run, pk=run_id)
    curves = load_curves(run)
    context = _build_state_context(run, curves)
    body: dict[str, Any] = {
        "status": run.shown_status,
        "active": run.is_active,
        "seq": curves.seq,
        "state": render_to_string("runs/live.html#state", context),
        "log": run.read_log_tail() if "log" in request.GET else None,
    }
    if body["status"] != request.GET.get("status"):
        body["head"] = render_to_string("runs/run_base.html#head", context | {"has_curves": True}, request)
    if str(curves.seq) != request.GET.get("seq") and len(curves.training):
        points = request.GET.get("points", "")
        is_cache_valid = request.GET.get("edition") == curves.edition and points.isdecimal() and len(points) < 9
        since = max(min(int(points), len(curves.training)) - 1, 0) if is_cache_valid else 0
        body["curves"] = _serialize_curves(curves, since, matched=request.GET.get("show") == "matched")
        body["panels"] = get_panel_versions(run, curves)
    return make_figure_response(body)


def _serialize_curves(curves: Curves, since: int, matched: bool) -> dict[str, Any]:
    """Omit the first `since` training points. With `matched`, describe the matched proposals rather than all."""
    keys = (*(MATCHED_CHARTS if matched else PREDICTOR_CHARTS), *LEARNING_CHARTS, "loss_terms", *DETAIL_CHARTS)
    shapes = _compute_predictor_shapes(curves.training, matched)
    return {
        "edition": curves.edition,
        "since": since,
        "start": None if since else curves.start,
        "figures": {key: charts.build_figure(key, curves, since) for key in keys},
        "loss_terms": list(charts.describe_loss_terms(curves).values()),
        "steps": curves.training.steps[since:],
        "shapes": {name: [line[since:] for line in lines] for name, lines in shapes.items()},
        "validations": {"steps": curves.validation.steps, "seqs": curves.validation.seqs},
    }


def _compute_predictor_shapes(track: Track, matched: bool) -> dict[str, NDArray[np.float32]]:
    """Return each predictor's mean `width` and `height`, and its size `spread` if recorded, each as (K, points).

    For matched proposals, the box is the one with their mean scale and mean aspect ratio.
    """
    shapes = {"spread": track.compute_means("size_spread")} if "size_spread" in track.series else {}
    if not matched:
        return shapes | {side: track.compute_means(side) for side in ("width", "height")}
    aspect_ratio = track.compute_means("matched_aspect_ratio")
    height = 2 * track.compute_means("matched_scale") / (1 + aspect_ratio)
    return shapes | {"width": height * aspect_ratio, "height": height}


def _build_state_context(run: Run, curves: Curves) -> dict[str, Any]:
    scores = run.summary or {name: _get_latest(curves.validation, name) for name in ("ap", "ap50", "max_iou")}
    return {
        "run": run,
        "device": curves.start and curves.start.device,
        "epoch": curves.epoch,
        "scores": scores,
        "speed": _get_latest(curves.training, "images_per_second", 0.05),
        "place": run.get_queue_position(),
        "waiting_reason": run.waiting_reason(),
        "download": _find_active_download(run),
        "notices": list_notices(run, curves),
        "log": run.read_log_tail() if run.status == Status.FAILED else "",
    }


def _get_latest(track: Track, name: str, fraction: float = 0) -> float | None:
    """Return the mean of a series over the last `fraction` of its points, by default its last point."""
    value = track.compute_recent_mean(name, fraction)[0] if name in track.series else np.nan
    return None if np.isnan(value) else float(value)


def _find_active_download(run: Run) -> PhaseEvent | None:
    """Return the run's last event, if that reports a download of the backbone."""
    if run.status != Status.RUNNING or not run.message:
        return None
    event = next(read_events(run.events.filter(seq=run.last_seq)), None)
    return event if isinstance(event, PhaseEvent) and event.code == PhaseCode.DOWNLOAD_BACKBONE else None


def get_previews(request: HttpRequest, run_id: int, seq: int) -> HttpResponse:
    """Return the preview images of the validation event `seq` with their detections, as scenes for the box viewer."""
    run = get_object_or_404(Run, pk=run_id)
    event = next(read_events(run.events.filter(seq=seq)), None)
    if not isinstance(event, ValidationEvent) or not run.dataset:
        return make_figure_response({"scenes": []})
    try:
        dataset = run.dataset.load(run.dataset_version)
    except InputError:
        return make_figure_response({"scenes": []})
    scenes = []
    for preview in event.previews:
        image_index = preview["image"]
        boxes, labels, _ = dataset.truth(image_index)
        scenes.append(
            {
                "src": build_image_url(run.dataset, image_index, PREVIEW_SIZE),
                "href": reverse("detection:inspect", args=[run.pk], query={"image": image_index}),
                "alt": run.dataset.get_file_name(image_index),
                "width": int(dataset.sizes[image_index, 0]),
                "height": int(dataset.sizes[image_index, 1]),
                "boxes": preview["detections"],
                "truth": [
                    {"box": box, "label": dataset.classes[label]} for box, label in zip(boxes, labels, strict=True)
                ],
            }
        )
    return make_figure_response({"scenes": scenes})


def download_curves_csv(request: HttpRequest, run_id: int) -> StreamingHttpResponse:
    """Return every step, without downsampling: of the chart that `chart` names, or else of all charts."""
    run = get_object_or_404(Run, pk=run_id)
    key = request.GET.get("chart")
    if key is not None and key not in charts.CHARTS:
        raise Http404
    curves = load_curves(run)
    sources = charts.list_sources(key, curves) if key else charts.list_all_sources(curves)
    if "sample" in curves.validation.series and any(source.track == "validation" for source in sources):
        sources.append(charts.Source("validation", "sample", "sample"))
    disposition = content_disposition_header(True, f"run-{run.pk}-{key or 'curves'}.csv")
    return StreamingHttpResponse(
        _iter_csv_lines(run, curves, sources),
        content_type="text/csv",
        headers={"Content-Disposition": str(disposition)},
    )


def _iter_csv_lines(run: Run, curves: Curves, sources: list[charts.Source]) -> Iterator[bytes]:
    column_counts = {source: getattr(curves, source.track).series[source.series].shape[2] for source in sources}
    header = ["step"]
    for source, column_count in column_counts.items():
        name = f"val_{source.series}" if source.track == "validation" else source.series
        header += [name] if source.label else [f"{name}_P{index}" for index in range(column_count)]
    yield ",".join(header).encode() + b"\n"
    kinds = {"validation" if source.track == "validation" else "step" for source in sources}
    for step, events in itertools.groupby(read_events(run.events.filter(kind__in=kinds)), lambda event: event.step):
        values: dict[str, Mapping[str, Any]] = {"training": {}, "validation": {}}
        for event in events:
            if isinstance(event, StepEvent):
                values["training"] = make_step_row(event).values
            elif isinstance(event, ValidationEvent):
                values["validation"] = make_validation_row(event).values
        cells: list[Any] = [step]
        for source, column_count in column_counts.items():
            value = values[source.track].get(source.series)
            cells += value if isinstance(value, list) else [value] * column_count
        # A JSON list of numbers is a CSV row, apart from its brackets and nulls.
        yield msgspec.json.encode(cells)[1:-1].replace(b"null", b"") + b"\n"
