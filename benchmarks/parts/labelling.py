"""Counts the edits that turn the editor's suggestions into the ground truth. The target is 0.25 per box.

An edit is drawing, deleting, renaming or refitting one box. With --orders random,diverse,uncertain it compares
sampling strategies on the same held-out images. The editor uses the random order.
"""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pycocotools.mask import iou
from scipy.optimize import linear_sum_assignment
from typer import Option

from benchmarks import common
from detector import Detector
from detector.data import image_signatures
from detector.data.dataset import Annotations, Dataset
from detector.data.index import save_index
from detector.data.loading import load_dataset
from detector.detections import Detections
from detector.recipe import parse_assignments

ImageIndices = NDArray[np.intp]

VAL_EVERY = 5  # the app's split rule
SAME_OBJECT_IOU = 0.5
ACCEPT_IOUS = (0.5, 0.7)  # the IoU above which a suggested box needs no resizing


def main(
    datasets: str = "chess,bccd",
    labelled: int = 20,
    orders: str = "random",
    seeds: int = 3,
    recipe: str = "accurate",
    values: Annotated[str, Option(help='"KEY=VALUE ..."')] = "minutes=1",
    max_images: Annotated[int, Option(help="The maximum number of images on which edits are counted.")] = 10_000,
) -> None:
    print_row = common.start_table(
        "Data", "Order", "Images", "Boxes", *(f"Edits per box, at IoU {threshold}" for threshold in ACCEPT_IOUS)
    )
    with common.create_scratch_directory() as directory:
        run_ids = itertools.count()

        def train_detector(data: Dataset, images: ImageIndices, seed: int) -> Detector:
            run = directory / str(next(run_ids))
            splits = (np.arange(len(images)) % VAL_EVERY == 1).astype(np.uint8)
            save_index(replace(data.subset(images), splits=splits), run.with_suffix(".npz"))
            common.train_model(run.with_suffix(".npz"), run, recipe, seed=seed, **parse_assignments(values.split()))
            return Detector.load(run).with_feature_cache()

        for name, order in itertools.product(datasets.split(","), orders.split(",")):
            data = load_dataset(common.get_dataset_path(name))
            edit_rates = []
            for seed in range(seeds):
                pool = np.random.default_rng(seed).permutation(len(data))
                pool, held_out = np.array_split(pool, 2) if "," in orders else (pool, pool[labelled:])
                selected = pool[:labelled] if order == "random" else _select_diverse(data, pool, labelled)
                if order == "uncertain":
                    first = selected[: labelled // 2]
                    uncertain = _rank_by_uncertainty(train_detector(data, first, seed), data, np.setdiff1d(pool, first))
                    selected = np.concatenate([first, uncertain[: labelled - len(first)]])
                test_set = data.subset(held_out[:max_images])
                edit_rates.append(
                    _count_dataset_edits(train_detector(data, selected, seed), test_set) / len(test_set.boxes)
                )
            cells = (
                f"{rates.mean():.3f} ({rates.min():.3f} to {rates.max():.3f})" for rates in np.transpose(edit_rates)
            )
            print_row(name, order, len(test_set), len(test_set.boxes), *cells)


def _select_diverse(data: Dataset, pool: ImageIndices, count: int) -> ImageIndices:
    """Select `count` images by farthest-point sampling on their appearance signatures."""
    signatures = data.image_signatures[pool, image_signatures.APPEARANCE].astype(np.float32)
    selected = [0]
    distances = np.full(len(pool), np.inf)
    while len(selected) < count:
        distances = np.minimum(distances, ((signatures - signatures[selected[-1]]) ** 2).sum(axis=1))
        selected.append(int(distances.argmax()))
    return pool[selected]


def _rank_by_uncertainty(detector: Detector, data: Dataset, pool: ImageIndices) -> ImageIndices:
    """Sort `pool` by the number of detections near the confidence threshold, in descending order."""
    threshold = detector.card.min_score
    results = detector.detect_many(_list_paths(data.subset(pool)), min_score=threshold / 2)
    uncertainties = [(1 - np.abs(result.arrays.scores / threshold - 1)).clip(0).sum() for result in results]
    return pool[np.argsort(uncertainties)[::-1]]


def _list_paths(data: Dataset) -> list[Path]:
    return [data.path(image) for image in range(len(data))]


def _count_dataset_edits(detector: Detector, data: Dataset) -> NDArray[np.intp]:
    results = detector.detect_many(_list_paths(data))
    return np.sum(
        [_count_image_edits(result.arrays, data.truth(image)) for image, result in enumerate(results)], axis=0
    )


def _count_image_edits(detections: Detections, truth: Annotations) -> list[int]:
    """Return the edit count at each of ACCEPT_IOUS. As in the editor, overlapping suggestions are suppressed."""
    pairwise_ious = _compute_ious(detections.boxes, detections.boxes)
    shown: list[int] = []
    for suggestion in range(len(pairwise_ious)):
        if (pairwise_ious[suggestion, shown] < SAME_OBJECT_IOU).all():
            shown.append(suggestion)
    ious = _compute_ious(detections.boxes[shown], truth.boxes)
    suggestions, boxes = linear_sum_assignment(ious * (ious >= SAME_OBJECT_IOU), maximize=True)
    paired = ious[suggestions, boxes] >= SAME_OBJECT_IOU
    suggestions = suggestions[paired]
    boxes = boxes[paired]
    drawn_or_deleted = len(shown) + len(truth.boxes) - 2 * len(suggestions)
    renamed = (detections.labels[shown][suggestions] != truth.labels[boxes]).sum()
    return [drawn_or_deleted + renamed + (ious[suggestions, boxes] < threshold).sum() for threshold in ACCEPT_IOUS]


def _compute_ious(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.float64]:
    xywh_boxes = [
        np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64) for boxes in (first, second)
    ]
    return np.reshape(iou(*xywh_boxes, [0] * len(second)), (len(first), len(second)))
