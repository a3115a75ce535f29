"""Uses a teacher model to label unlabelled images, and to mark objects that the labels of the other images miss."""

import contextlib
import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray

from detector.boxes import compute_iou
from detector.data.dataset import SPLITS, Annotations, Dataset, Flag, Progress
from detector.data.duplicates import compute_copy_ids
from detector.data.image_signatures import get_pixel_hashes
from detector.data.index import load_index, save_index
from detector.data.loading import load_unlabelled_images
from detector.data.related_images import compute_group_ids
from detector.detections import Detections
from detector.errors import InputError
from detector.evaluation.evaluator import match_classes
from detector.inference.detector import Detector
from detector.model_card import read_card
from detector.plan import select_training_boxes
from detector.recipe import Recipe
from detector.run_directory import PSEUDO_LABELS_FILE
from detector.training.seeding import Stream, create_rng

# A teacher's box counts as a missed object only if its IoU with every ground-truth box is at most this.
MAX_MISSED_OBJECT_IOU = 0.2
MAX_TIME_FRACTION = 0.35  # of `minutes`, for labelling
_TRAIN = SPLITS.index("train")


def add_pseudo_labels(dataset: Dataset, recipe: Recipe, run_directory: Path, progress: Progress) -> Dataset:
    """Return `dataset` with the labels of `recipe.teacher` added, or unchanged if there is no teacher.

    The labels are stored in `run_directory` on first use, so that all processes and a resumed run see the same ones.
    """
    if not recipe.teacher:
        return dataset
    class_map = match_classes(read_card(recipe.teacher).classes, dataset.classes, f"teacher {recipe.teacher}")
    unlabelled = _collect_unlabelled_images(dataset, recipe.unlabelled, progress)
    if recipe.unlabelled and not len(unlabelled):
        raise InputError(f"unlabelled {recipe.unlabelled}: all of its images are labelled or held out already")
    if len(unlabelled) and len(
        unknown_labels := np.setdiff1d(dataset.labels[select_training_boxes(dataset)], class_map)
    ):
        names = ", ".join(dataset.classes[label] for label in unknown_labels[:5])
        raise InputError(f"teacher {recipe.teacher}: it does not know {names}, so it would label them as background")

    # Unlabelled images gain most from the teacher, so they come first in case its time runs out.
    train_indices = dataset.indices("train")
    shuffle = create_rng(recipe.seed, Stream.TEACHER).permutation
    candidates = unlabelled.subset(shuffle(len(unlabelled))).concatenate(dataset.subset(shuffle(train_indices)))
    path = run_directory / PSEUDO_LABELS_FILE
    with FileLock(run_directory / f".{PSEUDO_LABELS_FILE}.lock"):
        if not path.exists():
            teacher = Detector.load(recipe.teacher, device=recipe.device).with_feature_cache()
            max_seconds = MAX_TIME_FRACTION * 60 * (recipe.minutes or math.inf)
            save_index(_label_images(candidates, teacher, class_map, max_seconds, progress), path)
    pseudo_labelled = _relocate_files(load_index(path), candidates)
    is_replaced = (dataset.splits == _TRAIN) & np.isin(
        get_pixel_hashes(dataset.image_signatures), get_pixel_hashes(pseudo_labelled.image_signatures)
    )
    return replace(dataset, labelled=dataset.labelled & ~is_replaced).concatenate(pseudo_labelled)


def _collect_unlabelled_images(dataset: Dataset, directory: str | None, progress: Progress) -> Dataset:
    """Return one copy of each unlabelled image in the train split or in `directory`.

    Copies of labelled images are excluded, and so is every image that is related to a held-out one.
    """
    is_held_out = dataset.splits != _TRAIN
    is_candidate = ~dataset.labelled & ~is_held_out
    if directory:
        extra = load_unlabelled_images(directory, progress)
        dataset = dataset.concatenate(replace(extra, files=[str(extra.path(index)) for index in range(len(extra))]))
        is_held_out = np.append(is_held_out, np.zeros(len(extra), bool))
        is_candidate = np.append(is_candidate, np.ones(len(extra), bool))
    if not is_candidate.any():
        return dataset.subset(np.flatnonzero(is_candidate))
    copy_ids = compute_copy_ids(dataset, progress)
    group_ids = compute_group_ids(dataset, copy_ids)
    indices = np.flatnonzero(~np.isin(copy_ids, copy_ids[~is_candidate]) & ~np.isin(group_ids, group_ids[is_held_out]))
    return dataset.subset(indices[np.unique(copy_ids[indices], return_index=True)[1]])


def _label_images(
    images: Dataset, teacher: Detector, class_map: NDArray[np.int64], max_seconds: float, progress: Progress
) -> Dataset:
    """Label `images` in order until `max_seconds` have passed, and return those that were reached.

    `class_map` has the dataset's class index for each of the teacher's classes, or -1.
    """
    deadline = time.monotonic() + max_seconds
    annotations = []
    with contextlib.closing(teacher.detect_many(map(images.path, range(len(images))))) as results:
        for index, result in enumerate(results):
            detections = result.arrays._replace(labels=class_map[result.arrays.labels])
            annotations.append(_merge_detections(images.truth(index) if images.labelled[index] else None, detections))
            progress("labelling with the teacher", len(annotations), len(images))
            if time.monotonic() > deadline:
                break
    box_counts = np.array([len(entry.boxes) for entry in annotations])
    boxes, labels, flags = _concatenate_annotations(annotations)
    return replace(
        images.subset(np.arange(len(annotations))),
        splits=np.full(len(annotations), _TRAIN, np.uint8),
        # An image in which the teacher detects nothing is more often a miss than background, so it stays unlabelled.
        labelled=images.labelled[: len(annotations)] | (box_counts > 0),
        offsets=np.cumsum([0, *box_counts]),
        boxes=boxes,
        labels=labels,
        flags=flags,
        areas=np.empty(0),
        problems=[],
    )


def _merge_detections(ground_truth: Annotations | None, detections: Detections) -> Annotations:
    """Return one image's annotations. Beside `ground_truth`, a detection only becomes an ignore region."""
    keep = detections.labels >= 0
    if ground_truth is not None:
        ious = compute_iou(torch.from_numpy(detections.boxes)[:, None], torch.from_numpy(ground_truth.boxes)).numpy()
        keep &= (ious <= MAX_MISSED_OBJECT_IOU).all(1)
    flags = np.full(keep.sum(), Flag.NORMAL if ground_truth is None else Flag.DIFFICULT, np.uint8)
    added = Annotations(detections.boxes[keep], detections.labels[keep].astype(np.int32), flags)
    return added if ground_truth is None else _concatenate_annotations([ground_truth, added])


def _concatenate_annotations(annotations: list[Annotations]) -> Annotations:
    return Annotations(*map(np.concatenate, zip(*annotations, strict=True)))


def _relocate_files(stored: Dataset, current: Dataset) -> Dataset:
    """Return `stored` with the file names of `current`, matched by pixel hash, because files may have moved."""
    files_by_hash = dict(zip(get_pixel_hashes(current.image_signatures).tolist(), current.files, strict=True))
    stored_hashes = get_pixel_hashes(stored.image_signatures).tolist()
    for file, pixel_hash in zip(stored.files, stored_hashes, strict=True):
        if pixel_hash not in files_by_hash:
            raise InputError(
                f"Cannot resume: training image {file} is missing, or its pixel hash differs from the one in "
                f"{PSEUDO_LABELS_FILE}. Restore the file."
            )
    return replace(stored, files=[files_by_hash[pixel_hash] for pixel_hash in stored_hashes])
