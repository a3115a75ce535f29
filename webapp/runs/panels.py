"""The live page's panels that load separately from its curves: per-class AP, hard images and hardware."""

from pathlib import PurePath
from typing import Any

import numpy as np
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from detector.data import dataset as data
from detector.errors import InputError
from detector.events import Event, HardImage, HardImagesEvent, ValidationEvent
from webapp.charts.responses import make_figure_response
from webapp.core.access import can_change, get_request_user
from webapp.datasets.gallery import THUMBNAIL_SIDE, build_image_url
from webapp.datasets.models import Dataset
from webapp.runs.curves import Curves, load_curves, read_events
from webapp.runs.hardware_charts import build_hardware_figures
from webapp.runs.models import Run


def get_panel_versions(run: Run, curves: Curves) -> dict[str, int]:
    """Return, by panel id, the `seq` of the last event that it shows, or 0. A page reloads a panel that changes."""
    return {
        "class-scores": curves.validation.last_seq,
        "hard-images": _find_last_seq(run, "hard_images"),
        "hardware": curves.hardware.last_seq,
    }


def _find_last_seq(run: Run, kind: str) -> int:
    return run.events.filter(kind=kind).order_by("-seq").values_list("seq", flat=True).first() or 0


def _read_last_event(run: Run, kind: str) -> Event | None:
    return next(read_events(run.events.filter(seq=_find_last_seq(run, kind))), None)


def get_class_scores(request: HttpRequest, run_id: int) -> HttpResponse:
    """Return the last validation's [name, AP] pairs, worst first, and the number of classes without objects."""
    event = _read_last_event(get_object_or_404(Run, pk=run_id), "validation")
    if not isinstance(event, ValidationEvent):
        return make_figure_response({"scores": []})
    scores = sorted(((name, ap) for name, ap in event.per_class.items() if ap is not None), key=lambda row: row[1])
    absent_count = len(event.per_class) - len(scores)
    return make_figure_response(
        {"scores": scores, "absent_count": absent_count, "step": event.step, "sample": event.sample}
    )


def get_hardware_figures(request: HttpRequest, run_id: int) -> HttpResponse:
    curves = load_curves(get_object_or_404(Run, pk=run_id))
    return make_figure_response({"figures": build_hardware_figures(curves.hardware)})


def get_hard_images(request: HttpRequest, run_id: int) -> HttpResponse:
    """Return the hardest training images as scenes for the box viewer, with the labels that the run trains on."""
    run = get_object_or_404(Run, pk=run_id)
    event = _read_last_event(run, "hard_images")
    if not isinstance(event, HardImagesEvent) or not run.dataset:
        return make_figure_response({"images": []})
    try:
        trained = run.dataset.load(run.dataset_version)
        current = run.dataset.load()
    except InputError:
        return make_figure_response({"images": []})
    can_edit = can_change(get_request_user(request), run.dataset)
    images = []
    for entry in event.images:
        index = entry["image"]
        # An imported run may have been trained on other files than those of the dataset that it was attached to.
        if index >= min(len(trained), len(current)) or _get_name(trained.files[index]) != _get_name(entry["file"]):
            continue
        images.append(
            {
                "href": _build_image_link(run, entry, can_edit),
                "name": _get_name(entry["file"]),
                "loss": entry["loss"],
                "part": entry["part"],
                "is_edited": _is_edited(trained, current, index),
                "scene": _build_scene(run.dataset, trained, entry),
            }
        )
    return make_figure_response({"images": images, "classes": trained.classes})


def _get_name(file: str) -> str:
    return PurePath(file).name


def _build_image_link(run: Run, entry: HardImage, can_edit: bool) -> str:
    """Return the URL of the editor, zoomed to the tile. A user who may not edit the dataset gets Inspect."""
    query: dict[str, Any] = {"image": entry["image"]}
    if not can_edit:
        return reverse("detection:inspect", args=[run.pk], query=query)
    if entry["tile"]:
        query["box"] = ",".join(map(str, entry["tile"]))
    return reverse("labelling:editor", args=[run.dataset_id], query=query)


def _is_edited(trained: data.Dataset, current: data.Dataset, index: int) -> bool:
    """Return whether the image has been excluded or relabelled since the version that the run trains on."""
    old = trained.truth(index)
    new = current.truth(index)
    return not (
        current.labelled[index]
        and np.array_equal(old.boxes, new.boxes)
        and np.array_equal(old.flags, new.flags)
        and [trained.classes[label] for label in old.labels] == [current.classes[label] for label in new.labels]
    )


def _build_scene(dataset: Dataset, trained: data.Dataset, entry: HardImage) -> dict[str, Any]:
    index = entry["image"]
    corners, labels, flags = trained.truth(index)
    boxes = [
        {"box": box, "label": trained.classes[label], "dashed": bool(flag)}
        for box, label, flag in zip(corners, labels, flags, strict=True)
    ]
    if entry["tile"]:
        boxes.insert(0, {"box": entry["tile"], "color": "#ffffff", "dashed": True, "text": "hardest tile"})
    width, height = trained.sizes[index].tolist()
    return {"src": build_image_url(dataset, index, THUMBNAIL_SIDE), "width": width, "height": height, "boxes": boxes}
