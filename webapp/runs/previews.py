"""The launch page's previews of the network's inputs, as scenes for the box viewer."""

import base64
import functools
import secrets
from dataclasses import replace
from typing import Any

import numpy as np

from detector.data import dataset as data
from detector.data.images import encode_jpeg
from detector.data.inputs import augment
from detector.data.inputs.mirrored_classes import find_mirrored_classes
from detector.data.inputs.tiles import build_tiled_dataset
from detector.recipe import Recipe, ResolvedRecipe
from webapp.charts.responses import encode_figure
from webapp.datasets.gallery import build_image_url
from webapp.datasets.models import Dataset
from webapp.runs.estimates import resolve_for_worker

AUGMENTED_COUNT = 6
TILE_COUNT = 4
# In pixels, along the longer side.
PREVIEW_SIZE = 400
LAYOUT_SIZE = 640
JPEG_URL_PREFIX = "data:image/jpeg;base64,"


def build_preview(requested: Recipe, dataset: Dataset) -> dict[str, Any]:
    """Return the template context that shows one random training image."""
    recipe = resolve_for_worker(requested, dataset)
    if requested.horizontal_flip is None and _has_mirrored_classes(dataset, dataset.load().compute_fingerprint()):
        recipe = recipe.model_copy(update={"horizontal_flip": False})
    if recipe.tile:
        return _build_tile_preview(recipe, dataset)
    count = 1 if recipe.augmentation == "none" else AUGMENTED_COUNT
    return {"scenes": _build_augmented_scenes(dataset.load(), recipe, count)}


@functools.lru_cache(16)
def _has_mirrored_classes(dataset: Dataset, fingerprint: str) -> bool:
    """The test reads hundreds of images, so it is cached. `fingerprint` makes an edit of the labels miss the cache."""
    return bool(find_mirrored_classes(dataset.load()))


def _build_tile_preview(recipe: ResolvedRecipe, dataset: Dataset) -> dict[str, Any]:
    """Return one image with the outlines of its tiles, and up to `TILE_COUNT` of those tiles."""
    content = dataset.load()
    tiled = build_tiled_dataset(content, recipe.tile, recipe.image_size)
    image_index = int(secrets.choice(tiled.source_indices[tiled.indices("train")].tolist()))
    tile_indices = np.flatnonzero(tiled.source_indices == image_index)
    outlines = [{"box": region, "dashed": True, "color": "#ffffff"} for region in tiled.regions[tile_indices].tolist()]
    url = build_image_url(dataset, image_index, LAYOUT_SIZE)
    layout = _encode_scene(url, content.sizes[image_index].tolist(), outlines, "The tiles")
    scenes = []
    for tile_index in np.random.default_rng().permutation(tile_indices)[:TILE_COUNT]:
        # `augment.sample_previews` draws from the labelled images only.
        single_tile = replace(tiled, labelled=np.arange(len(tiled)) == tile_index)
        scenes += _build_augmented_scenes(single_tile, recipe, 1)
    return {"layout": layout, "scenes": scenes}


def _build_augmented_scenes(content: data.Dataset, recipe: ResolvedRecipe, count: int) -> list[str]:
    augmenter = augment.Augmenter(content, recipe.augmentation, recipe.image_size, recipe.horizontal_flip)
    return [
        _encode_scene(
            JPEG_URL_PREFIX + base64.b64encode(encode_jpeg(pixels, longer_side=PREVIEW_SIZE)).decode(),
            [pixels.shape[1], pixels.shape[0]],
            [{"box": box, "label": content.classes[label]} for box, label in zip(boxes.tolist(), labels, strict=True)],
            "An augmented training image",
            classes=content.classes,
        )
        for pixels, boxes, labels in augment.sample_previews(content, augmenter, count, secrets.randbits(32))
    ]


def _encode_scene(url: str, size: list[int], boxes: list[dict[str, Any]], alt: str, **extra: Any) -> str:
    return encode_figure({"src": url, "width": size[0], "height": size[1], "alt": alt, "boxes": boxes} | extra).decode()
