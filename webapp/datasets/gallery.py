"""Thumbnails, and the boxes that the viewer draws over them."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from django.http import QueryDict
from django.urls import reverse
from numpy.typing import NDArray

from detector.data.dataset import SPLITS, Flag
from detector.data.files.names import get_file_name
from detector.data.images import encode_jpeg
from detector.data.statistics import SIZE_BANDS, ImageFilter
from detector.storage import write_atomically
from webapp.datasets.models import Dataset

STATES = ("labelled", "unlabelled", "excluded")
THUMBNAIL_SIDE = 512
LARGE_SIDE = 2000
MAX_SIDE = 16384
_UNSELECTED_BOX_STYLE = {"color": "#c4c9d4", "weight": 1}


def parse_selection(query: QueryDict, dataset: Dataset) -> ImageFilter:
    """Parse the gallery's filters. An invalid value is ignored."""
    label, split, size = (query.get(key, "") for key in ("class", "split", "size"))
    is_label = label.isdecimal() and len(label) < 10 and int(label) < dataset.class_count
    return ImageFilter(
        label=int(label) if is_label else None,
        split=split if split in SPLITS else "",
        size=size if size in (*SIZE_BANDS, "none") else "",
        text=query.get("q", "").strip(),
    )


@lru_cache(maxsize=32)
def filter_images(dataset: Dataset, key: str, revision: int, selection: ImageFilter, state: str) -> NDArray[np.intp]:
    """Return the matching image indices. The dataset's `key` and `revision` are passed to key the cache."""
    content = dataset.load()
    images = selection.images(content)
    if state in ("unlabelled", "excluded"):
        is_excluded = np.isin(images, list(dataset.get_excluded_images()))
        return images[is_excluded if state == "excluded" else ~is_excluded & ~content.labelled[images]]
    # An unlabelled image has no split yet, and is not known to be background.
    return images[content.labelled[images]] if state or selection.split or selection.size else images


def build_image_url(dataset: Dataset, image: int, side: int) -> str:
    return f"{reverse('datasets:image', args=[dataset.pk, image])}?v={dataset.image_cache_tag}&size={side}"


def build_scenes(dataset: Dataset, images: list[int], selection: ImageFilter) -> list[dict[str, Any]]:
    """Return the viewer's data for each image. Boxes that do not match `selection` are grey."""
    content = dataset.load()
    excluded = dataset.get_excluded_images()
    scenes = []
    for image in images:
        annotations = content.truth(image)
        selection_mask = selection.boxes(content, slice(*content.offsets[image : image + 2])).tolist()
        corners = annotations.boxes.astype(np.float64).round(1).tolist()
        boxes = [
            _format_box(box, content.classes[label], Flag(flag)) | ({} if is_selected else _UNSELECTED_BOX_STYLE)
            for box, label, flag, is_selected in zip(
                corners, annotations.labels.tolist(), annotations.flags, selection_mask, strict=True
            )
        ]
        width, height = content.sizes[image].tolist()
        state = "excluded" if image in excluded else "unlabelled"
        scenes.append(
            {
                "index": image,
                "src": build_image_url(dataset, image, THUMBNAIL_SIDE),
                "large": build_image_url(dataset, image, LARGE_SIDE),
                "full": build_image_url(dataset, image, MAX_SIDE),
                "file": dataset.get_file_name(image),
                "name": get_file_name(content.files[image]),
                "split": SPLITS[content.splits[image]] if content.labelled[image] else state,
                "width": width,
                "height": height,
                "boxes": sorted(boxes, key=lambda box: "color" in box),
            }
        )
    return scenes


def _format_box(corners: list[float], name: str, flag: Flag) -> dict[str, Any]:
    ignored_style = {"dashed": True, "text": f"{name} ({flag.name.lower()})"} if flag else {}
    return {"box": corners, "label": name} | ignored_style


def encode_image(dataset: Dataset, image: int, side: int) -> bytes:
    """Return an upright JPEG within `side` pixels, as browsers show neither TIFF nor HEIC. Thumbnails are cached."""
    cache_path = (
        dataset.directory / "thumbnails" / f"{image}-{dataset.read_count}.jpg" if side == THUMBNAIL_SIDE else None
    )
    if cache_path and cache_path.exists():
        return cache_path.read_bytes()
    pixels = dataset.load_base().decode(image, min_side=side).pixels
    jpeg = encode_jpeg(pixels, longer_side=side, quality=80 if side <= THUMBNAIL_SIDE else 90)
    if cache_path:
        with suppress(OSError):  # the dataset has just been deleted, or the disk is full
            cache_path.parent.mkdir(exist_ok=True)
            write_atomically(cache_path, jpeg, durable=False)
    return jpeg
