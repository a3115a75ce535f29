"""Resolves a recipe's `auto` settings from the dataset, the budget and the device. Does not import torch."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detector.cpu import get_cpu_count
from detector.data.dataset import Dataset, Flag
from detector.data.inputs.tile_layout import MAX_BOX_FRACTION
from detector.data.inputs.tiles import build_tiled_dataset
from detector.device import has_cpu_bfloat16
from detector.errors import InputError
from detector.recipe import Recipe, RecipeError, ResolvedRecipe
from detector.specs import PATCH_STRIDE, NetworkSpec

type RunKind = Literal["short", "cpu", "gpu"]

# The object at this percentile of size should span `SMALL_OBJECT_PIXELS` input pixels.
SMALL_OBJECT_PERCENTILE = 5
SMALL_OBJECT_PIXELS = 21
# An object's size is the square root of its area, but at most this multiple of its shorter side.
MAX_SIZE_PER_SHORTER_SIDE = 3
IMAGE_SIZE_RANGE: dict[RunKind, tuple[int, int]] = {"short": (320, 448), "cpu": (416, 640), "gpu": (512, 1024)}
# Tiles cannot enlarge long, thin objects without cutting them. Where this fraction of the boxes is thin, the input size
# may exceed its range by up to `MAX_THIN_SCALE`, until their median shorter side spans `MIN_THICKNESS` input pixels.
MIN_THIN_FRACTION = 0.25
MAX_THIN_SCALE = 1.6
MIN_THICKNESS = 3
# Stride 8 has four times the cells of stride 16, and pays where the median object spans fewer input pixels than this.
FINE_STRIDE_MAX_OBJECT_SIZE = 75

# A run below either limit is short: on a CPU, it gains more from extra steps than from larger inputs.
SHORT_RUN_MINUTES = 4
SHORT_RUN_SAMPLES = 25_000
# A run that reaches both limits is long: tuning more backbone blocks is then worth the slower steps.
LONG_RUN_MINUTES = 15
LONG_RUN_SAMPLES = 40_000
TRAINABLE_BLOCKS = 4
LONG_RUN_TRAINABLE_BLOCKS = 8
# On a CPU, the shortest budgets do better with more and cheaper steps.
MIN_FINE_TUNING_MINUTES = 2
MIN_FULL_BATCH_MINUTES = 1
# Without a budget, a run takes this many epochs, but its number of samples stays within the range.
DEFAULT_EPOCHS = {"cpu": 40, "gpu": 100}
DEFAULT_SAMPLE_RANGE = {"cpu": (10_000, 200_000), "gpu": (30_000, 3_000_000)}
STARTUP_SECONDS = 15  # for loading and converting the networks, before the first step

# A transformer's patches along the longer side. There are few choices, so that runs share their cached features.
PATCH_COUNTS = (12, 16, 20, 24, 28, 32, 40)
PATCH_CORE_SECONDS = {"bfloat16": 2.3e-4, "float32": 6.5e-4}  # for each patch, with DINOv2-small
TRANSFORMER_TIME_FRACTION = 0.55  # of a CPU run

# Tiles make objects large enough at any input size, so a small one serves.
TILED_IMAGE_SIZE = {"cpu": 384, "gpu": 640}
MIN_TILED_MEDIAN_SIZE = 16  # of objects, in input pixels
MIN_TILE_ZOOM = 1.75  # of objects in a tile, relative to the same objects in the full image
# A requested input size below this asks for speed, which is no reason to tile.
MIN_REFERENCE_IMAGE_SIZE = 416
# The AP that an object allows is modelled as rising from 0 to 1 with its log size, between these input pixels.
DETECTABLE_SIZE_RANGE = (4, 64)
MIN_TILING_GAIN = 1.15  # tiled detection is several times slower, so a smaller gain does not pay
# AP is modelled as this power of the number of epochs, until either limit is reached.
LEARNING_CURVE_EXPONENT = 1 / 3
SATURATION_EPOCHS = 4
SATURATION_IMAGES = 10_000
# Input pixels that the default network trains on in a second, on one core or on one GPU.
TRAINING_PIXELS_PER_SECOND = {"float32": 1.2e6, "bfloat16": 2.4e6, "gpu": 6e7}
MAX_EFFECTIVE_CORES = 8
VALIDATION_COST = 0.5  # of an input pixel, relative to training on it


class _Tiling(NamedTuple):
    tile_size: int  # in source pixels
    image_size: int
    dataset: Dataset  # with its training images replaced by tiles


def select_training_boxes(dataset: Dataset) -> NDArray[np.bool_]:
    """Return an (M,) mask of the boxes that training learns from."""
    mask = np.isin(dataset.compute_box_images(), dataset.indices("train")) & (dataset.flags == Flag.NORMAL)
    if not mask.any():
        raise InputError(f"{dataset.root}: the train split has no boxes to learn from")
    return np.asarray(mask)


def compute_training_box_sizes(dataset: Dataset) -> NDArray[np.float32]:
    """Return the (n, 2) widths and heights of the training boxes, as fractions of their image's longer side."""
    mask = select_training_boxes(dataset)
    longer_sides = dataset.sizes.max(1, keepdims=True)[dataset.compute_box_images()[mask]]
    return np.asarray(dataset.compute_box_sizes()[mask] / longer_sides, np.float32)


def build_training_dataset(dataset: Dataset, tile: int | None, image_size: int) -> Dataset:
    """Return `dataset` itself, or with its training images replaced by tiles if `tile` is set."""
    return build_tiled_dataset(dataset, tile, image_size) if tile else dataset


def inherit_network(recipe: Recipe, source: NetworkSpec) -> Recipe:
    """Return `recipe` with the backbone of `source`, the network that it starts from, and its layout where `auto`.

    Raises RecipeError if the recipe asks for a network that the source's weights do not fit.
    """
    if recipe.detail_backbone and not source.detail_name:
        raise RecipeError(
            {
                "start_from": f"that model has only the convolutional backbone {source.backbone_name}, and this recipe "
                f"needs the vision transformer {recipe.backbone}. Keep that model's recipe, or start from no model"
            }
        )
    for key in ("neck", "width"):
        if getattr(recipe, key) not in (None, getattr(source, key)):
            raise RecipeError(
                {
                    "start_from": f"that model has {key}={getattr(source, key)}, and this recipe "
                    f"{key}={getattr(recipe, key)}; they must agree for its weights to fit"
                }
            )
    return recipe.model_copy(
        update={
            "backbone": source.backbone_name,
            "detail_backbone": source.detail_name or None,
            "width": source.width,
            "strides": recipe.strides or source.strides,
        }
    )


def resolve_recipe(recipe: Recipe, dataset: Dataset, gpu: bool) -> ResolvedRecipe:
    """Return `recipe` with each `auto` setting chosen. A shorter budget never gives more input pixels in an epoch.

    No image is opened, so `horizontal_flip=auto` becomes true here. Training first decides it from the pixels.
    """
    values = dict(recipe) | {"horizontal_flip": recipe.horizontal_flip is not False, "tile": 0}
    if tiling := _choose_tiling(recipe, dataset, gpu):
        values["tile"] = tiling.tile_size
        recipe = recipe.model_copy(update={"image_size": tiling.image_size})
        dataset = tiling.dataset
    return ResolvedRecipe.model_validate(values | _choose_settings(recipe, dataset, gpu))


def _choose_settings(recipe: Recipe, dataset: Dataset, gpu: bool) -> dict[str, Any]:
    """Return the input size, network layout and schedule for `dataset`, whose images may be tiles."""
    device_kind: RunKind = "gpu" if gpu else "cpu"
    image_count = len(dataset.indices("train"))
    epochs = recipe.epochs or _choose_epochs(recipe, image_count, device_kind)
    cpu_minutes = math.inf if gpu else recipe.minutes or math.inf
    sample_count = (epochs or math.inf) * image_count
    is_short = not gpu and (cpu_minutes < SHORT_RUN_MINUTES or sample_count < SHORT_RUN_SAMPLES)
    is_long = cpu_minutes >= LONG_RUN_MINUTES and sample_count >= LONG_RUN_SAMPLES
    image_size = recipe.image_size or _choose_image_size(dataset, "short" if is_short else device_kind)

    is_large_input = image_size > IMAGE_SIZE_RANGE["short"][1]
    if gpu and image_count > 1000:
        process_batch_size = 32
    elif cpu_minutes < (SHORT_RUN_MINUTES if is_large_input else MIN_FULL_BATCH_MINUTES):
        process_batch_size = 4
    else:
        process_batch_size = 8
    batch_size = recipe.batch_size or process_batch_size * recipe.processes

    if recipe.trainable_blocks is not None:
        trainable_blocks = recipe.trainable_blocks
    elif recipe.detail_backbone:
        trainable_blocks = TRAINABLE_BLOCKS if gpu else 0
    elif cpu_minutes < MIN_FINE_TUNING_MINUTES:
        trainable_blocks = 0
    else:
        trainable_blocks = LONG_RUN_TRAINABLE_BLOCKS if is_long else TRAINABLE_BLOCKS

    patches = None
    if recipe.detail_backbone:
        patches = recipe.patches or _choose_patch_count(dataset, image_size, cpu_minutes)
    median_object_size = np.median(_compute_object_sizes(compute_training_box_sizes(dataset))) * image_size
    strides = recipe.strides or ((8,) if median_object_size < FINE_STRIDE_MAX_OBJECT_SIZE else (16,))
    cpu_width = 64 if 8 in strides else 96
    return {
        "image_size": image_size,
        "strides": strides,
        "width": recipe.width or (128 if gpu else cpu_width),
        "batch_size": max(recipe.processes, min(batch_size, image_count)),
        "trainable_blocks": trainable_blocks,
        "epochs": epochs,
        "patches": patches,
    }


def _compute_object_sizes(box_sizes: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return (n,) sizes for (n, 2) widths and heights. A thin box is as hard to see as its shorter side makes it."""
    return np.asarray(np.minimum(np.sqrt(box_sizes.prod(1)), MAX_SIZE_PER_SHORTER_SIDE * box_sizes.min(1)))


def _choose_image_size(dataset: Dataset, run_kind: RunKind) -> int:
    box_sizes = compute_training_box_sizes(dataset)
    min_size, max_size = IMAGE_SIZE_RANGE[run_kind]
    small_object_size = np.percentile(_compute_object_sizes(box_sizes), SMALL_OBJECT_PERCENTILE)
    image_size = float(np.clip(SMALL_OBJECT_PIXELS / small_object_size, min_size, max_size))
    is_thin = box_sizes.max(1) > MAX_SIZE_PER_SHORTER_SIDE**2 * box_sizes.min(1)
    if is_thin.mean() >= MIN_THIN_FRACTION:
        thickness = float(np.median(box_sizes[is_thin].min(1)))
        image_size = max(image_size, min(MIN_THICKNESS / thickness, MAX_THIN_SCALE * max_size))
    native_size = float(np.median(dataset.sizes[dataset.labelled].max(1)))
    return max(128, 32 * round(min(image_size, 1.5 * native_size) / 32))


def _choose_epochs(recipe: Recipe, image_count: int, device_kind: RunKind) -> int | None:
    if recipe.minutes or (recipe.patience and recipe.schedule == "constant"):
        return None
    sample_count = np.clip(DEFAULT_EPOCHS[device_kind] * image_count, *DEFAULT_SAMPLE_RANGE[device_kind])
    return math.ceil(sample_count / image_count)


def _choose_patch_count(dataset: Dataset, image_size: int, minutes: float) -> int:
    """Return one patch for each grid cell, or as many as leave time to train. Training images are also seen flipped."""
    view_count = 2 * len(dataset.indices("train")) + len(dataset.indices("val"))
    core_seconds = TRANSFORMER_TIME_FRACTION * max(0, 60 * minutes - STARTUP_SECONDS) * get_cpu_count()
    patch_seconds = PATCH_CORE_SECONDS[_get_cpu_precision()]
    max_count = math.sqrt(core_seconds / (patch_seconds * view_count * _compute_fill_fraction(dataset)))
    cell_count = image_size // PATCH_STRIDE
    choices = [*(count for count in PATCH_COUNTS if count < cell_count), cell_count]
    return max((count for count in choices if count <= max_count), default=choices[0])


def _choose_tiling(recipe: Recipe, dataset: Dataset, gpu: bool) -> _Tiling | None:
    """Return the tiling that the recipe requests, or the one that pays within its budget, or None for full images.

    Tiles are compared with full images at the size of a long run, whatever the budget. Only the cost of tiles then
    depends on the budget, and it falls as the budget grows, so a longer run never stops tiling.
    """
    if recipe.tile == 0:
        return None
    device_kind: RunKind = "gpu" if gpu else "cpu"
    image_size = recipe.image_size or TILED_IMAGE_SIZE[device_kind]
    if recipe.tile:
        return _Tiling(recipe.tile, image_size, build_tiled_dataset(dataset, recipe.tile, image_size))

    tile_size = _choose_tile_size(dataset, image_size)
    full_image_size = recipe.image_size or _choose_image_size(dataset, device_kind)
    longer_side = np.median(dataset.sizes[dataset.indices("train")].max(1))
    if image_size / tile_size < MIN_TILE_ZOOM * full_image_size / longer_side:
        return None
    full_image_size = max(full_image_size, MIN_REFERENCE_IMAGE_SIZE)
    gain = _estimate_tiling_gain(dataset, tile_size, image_size, full_image_size)
    if gain < MIN_TILING_GAIN:
        return None
    tiling = _Tiling(tile_size, image_size, build_tiled_dataset(dataset, tile_size, image_size))
    return tiling if gain * _estimate_budget_penalty(recipe, dataset, tiling, full_image_size, gpu) > 1 else None


def _choose_tile_size(dataset: Dataset, image_size: int) -> int:
    """Return the tile size, in source pixels, that suits the small objects. A tile is never enlarged."""
    box_sizes = dataset.compute_box_sizes()[select_training_boxes(dataset)]
    small_size, median_size = np.percentile(_compute_object_sizes(box_sizes), [SMALL_OBJECT_PERCENTILE, 50])
    size_for_small_objects = small_size * image_size / SMALL_OBJECT_PIXELS
    # Nine objects in ten should fit in a tile, unless that makes the median object too small.
    size_for_large_objects = min(
        1.25 * np.percentile(box_sizes.max(1), 90), median_size * image_size / MIN_TILED_MEDIAN_SIZE
    )
    return 32 * round(float(max(size_for_small_objects, size_for_large_objects, image_size)) / 32)


def _estimate_tiling_gain(dataset: Dataset, tile_size: int, tiled_image_size: int, full_image_size: int) -> float:
    """Return the expected ratio of AP with tiles to AP with full images, when training time is no limit."""
    mask = select_training_boxes(dataset)
    box_sizes = dataset.compute_box_sizes()[mask]
    object_sizes = _compute_object_sizes(box_sizes)
    longer_sides = dataset.sizes.max(1)[dataset.compute_box_images()[mask]]
    # An object that exceeds a tile is detected in a coarser one, up to the full image.
    region_sizes = np.maximum(tile_size, np.minimum(box_sizes.max(1) / MAX_BOX_FRACTION, longer_sides))
    labels = dataset.labels[mask]
    weights = 1 / np.bincount(labels)[labels]  # AP weighs all classes equally.

    def estimate_ap(scales: NDArray[np.floating]) -> float:
        # Enlarging an image adds no detail.
        log_sizes = np.log(object_sizes * np.minimum(scales, 1))
        return float(np.average(np.interp(log_sizes, np.log(DETECTABLE_SIZE_RANGE), (0.01, 1)), weights=weights))

    return estimate_ap(tiled_image_size / region_sizes) / estimate_ap(full_image_size / longer_sides)


def _estimate_budget_penalty(
    recipe: Recipe, dataset: Dataset, tiling: _Tiling, full_image_size: int, gpu: bool
) -> float:
    """Return the factor, from 0 to 1, by which tiles lower AP because fewer epochs fit into `recipe.minutes`."""
    if not recipe.minutes:
        return 1
    if gpu:
        pixels_per_second = TRAINING_PIXELS_PER_SECOND["gpu"] * recipe.processes
    else:
        pixels_per_second = TRAINING_PIXELS_PER_SECOND[_get_cpu_precision()] * min(get_cpu_count(), MAX_EFFECTIVE_CORES)
    if recipe.detail_backbone:
        pixels_per_second *= 1 - TRANSFORMER_TIME_FRACTION
    pixel_budget = max(1, 60 * recipe.minutes - STARTUP_SECONDS) * pixels_per_second

    image_count = len(dataset.indices("train"))
    full_epoch_pixels = image_count * full_image_size**2 * _compute_fill_fraction(dataset)
    tiled_epoch_pixels = len(tiling.dataset.indices("train")) * tiling.image_size**2
    if tiled_epoch_pixels <= full_epoch_pixels:
        return 1
    # Validation covers all of each image, and so cannot skip empty tiles as training does.
    val_source_pixels = float(dataset.sizes[dataset.indices("val")].prod(1, dtype=np.float64).sum())
    validation_pixels = VALIDATION_COST * val_source_pixels * (tiling.image_size / tiling.tile_size) ** 2
    saturation_epochs = min(SATURATION_EPOCHS, SATURATION_IMAGES / image_count)
    full_epochs = min(pixel_budget / full_epoch_pixels, saturation_epochs)
    tiled_epochs = max(0, pixel_budget - validation_pixels) / tiled_epoch_pixels
    return float(min(1, tiled_epochs / full_epochs) ** LEARNING_CURVE_EXPONENT)


def _compute_fill_fraction(dataset: Dataset) -> float:
    """Return the mean fraction of a square input that a labelled image covers."""
    sizes = dataset.sizes[dataset.labelled]
    return float(np.mean(sizes.min(1) / sizes.max(1)))


def _get_cpu_precision() -> str:
    return "bfloat16" if has_cpu_bfloat16() else "float32"
