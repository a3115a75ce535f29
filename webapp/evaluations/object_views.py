"""The Objects view of the Errors page, and the weakest slices on the Evaluate page."""

from typing import Any
from urllib.parse import urlencode

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_GET

from detector.evaluation.slices import BAND_NAMES, MIN_SLICE_OBJECTS
from webapp.evaluations import figures, services
from webapp.evaluations.crops import CropGrid
from webapp.evaluations.models import Evaluation
from webapp.evaluations.objects import (
    BAND_TITLES,
    OBJECTS_PER_PAGE,
    ObjectQuery,
    format_band_range,
    list_objects,
    list_weak_slices,
)
from webapp.evaluations.page_context import require_images, wrap_evaluation_view
from webapp.evaluations.page_query import get_versus_evaluation, parse_query

KIND_TEXTS = {"missed": figures.ERRORS["missed"]} | figures.ERRORS | {"correct": ("Correct", "A detected object.")}
VERDICT_BY_KIND = {"correct": "tp", "missed": "fn"}  # every other kind is "fp"


@wrap_evaluation_view
def show_objects(request: HttpRequest, evaluation: Evaluation) -> dict[str, Any]:
    dataset = require_images(evaluation)
    versus = get_versus_evaluation(request, evaluation)
    page_text = request.GET.get("page", "")
    page_number = max(int(page_text), 1) if page_text.isdecimal() and len(page_text) < 7 else 1
    query = parse_query(request, ObjectQuery, offset=(page_number - 1) * OBJECTS_PER_PAGE, limit=OBJECTS_PER_PAGE)
    if not versus:
        query.change = None
    listing = list_objects(evaluation, versus, query)
    page = Paginator(range(listing["count"]), OBJECTS_PER_PAGE).get_page(page_number)
    if page.number != page_number:
        query.offset = (page.number - 1) * OBJECTS_PER_PAGE
        listing = list_objects(evaluation, versus, query)

    shared_filters = {name: text for name in ("score", "iou", "label", "versus") if (text := request.GET.get(name))}
    images_url = evaluation.build_url("errors", **shared_filters)
    similar_url = evaluation.build_url("similar")
    grid = CropGrid(dataset)
    crops = [
        grid.describe_crop(
            item["image"],
            item["box"],
            **_describe_item(item),
            link=f"{images_url}&image={item['image']}",
            similar_link=f"{similar_url}&{urlencode({'image': item['image'], 'box': ','.join(map(str, item['box']))})}",
        )
        for item in listing["items"]
    ]
    return {
        "query": query,
        "listing": listing,
        "page": page,
        "crops": crops,
        "versus": versus and versus.run,
        "classes": evaluation.load_evalset().classes,
        "kinds": [
            {"name": kind, "title": title, "help": text, "count": listing["kinds"][kind]}
            for kind, (title, text) in KIND_TEXTS.items()
        ],
        "attributes": [_describe_attribute(name, listing["edges"][name], query) for name in BAND_NAMES],
        "images_url": images_url + (f"&error={query.error}" if query.error in figures.ERRORS else ""),
        "unfiltered": evaluation.build_url("errors", view="objects"),
    }


def _describe_item(item: dict[str, Any]) -> dict[str, str]:
    """Return the texts and the verdict of one crop."""
    label = item["actual"] or item["detected"]
    caption = f"{label} → {item['detected']}" if item["kind"] == "wrong_class" else label
    if item["score"] is not None:
        caption += f" {item['score']:.2f}"
    title = f"{KIND_TEXTS[item['kind']][0]}: {caption}"
    return {"label": title, "title": title, "caption": caption, "verdict": VERDICT_BY_KIND.get(item["kind"], "fp")}


def _describe_attribute(name: str, edges: tuple[float, float], query: ObjectQuery) -> dict[str, Any]:
    """Describe an attribute's menu. Where its two edges are equal, its middle band is empty and is left out."""
    options = [
        (value, f"{BAND_TITLES[name][band]}: {format_band_range(name, band, edges)}")
        for band, value in enumerate(BAND_NAMES[name])
        if band != 1 or edges[0] != edges[1]
    ]
    help_text = {
        "size": "The area of the box, in pixels of the original image.",
        "brightness": "The image's mean grey level, from 0 to 255.",
        "crowding": "The number of objects in the image.",
    }[name]
    return {"name": name, "help": help_text, "options": options, "value": getattr(query, name)}


@require_GET
def show_weak_slices(request: HttpRequest, evaluation_id: int) -> HttpResponse:
    """Render the fragment that Evaluate loads afterwards, because it needs the detections and not only the report."""
    evaluation = services.require_finished(get_object_or_404(Evaluation, pk=evaluation_id))
    slices = [
        weak_slice | {"link": evaluation.build_url("errors", view="objects", **weak_slice["filter"])}
        for weak_slice in list_weak_slices(evaluation)
    ]
    return render(request, "evaluations/slices.html", {"slices": slices, "min_objects": MIN_SLICE_OBJECTS})
