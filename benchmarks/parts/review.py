"""Finds 12 injected label errors, against cleanlab on the same detections. The target is 10 in the top 16 issues.

Three of each kind go into train, and as many into val, before the model trains. cleanlab ranks images, not boxes,
so each error has an image of its own, and the last two columns count images.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple, get_args

import numpy as np
from typer import Option

from benchmarks import common
from detector.data.dataset import Dataset, Flag, ignore_progress
from detector.data.index import save_index
from detector.data.loading import load_dataset
from detector.evaluation.evalset import EvalSet
from detector.evaluation.evaluator import run_model
from detector.evaluation.label_errors import IssueKind, LabelIssue, find_label_issues

SPLITS = ("train", "val")
ERRORS_PER_KIND = 3
TOP_COUNT = 16
LOOSE_BOX_GROWTH = 0.45  # a loose box is this much wider and taller, which leaves an IoU of 0.48


class InjectedError(NamedTuple):
    image: int
    kind: str
    box: np.ndarray

    def matches(self, issue: LabelIssue) -> bool:
        iou = _compute_iou(self.box, np.array(issue.box))
        return issue.image == self.image and issue.kind == self.kind and bool(iou > 0.5)


def _compute_iou(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    intersection = (np.minimum(box[2:], others[..., 2:]) - np.maximum(box[:2], others[..., :2])).clip(0).prod(-1)
    return intersection / ((box[2:] - box[:2]).prod() + (others[..., 2:] - others[..., :2]).prod(-1) - intersection)


def _find_empty_region(dataset: Dataset, image: int, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    corners = rng.random((50, 2)) * (dataset.sizes[image] - size)
    return min(
        np.hstack([corners, corners + size]), key=lambda box: _compute_iou(box, dataset.truth(image).boxes).max()
    )


def inject_errors(dataset: Dataset, rng: np.random.Generator) -> tuple[Dataset, list[InjectedError]]:
    boxes = dataset.boxes.copy()
    labels = dataset.labels.copy()
    box_images = dataset.compute_box_images()
    rows = list(range(len(boxes)))
    injected = []
    usable = dataset.flags == Flag.NORMAL
    for split in SPLITS:
        kinds = get_args(IssueKind) * ERRORS_PER_KIND
        images = rng.choice(np.intersect1d(dataset.indices(split), box_images[usable]), len(kinds), replace=False)
        for image, kind in zip(images.tolist(), kinds, strict=True):
            row = rng.choice(np.flatnonzero(usable & (box_images == image)))
            size = boxes[row, 2:] - boxes[row, :2]
            if kind == "missing_box":
                rows.remove(row)
            elif kind == "wrong_class":
                labels[row] = rng.choice(np.setdiff1d(dataset.labels, labels[row]))
            elif kind == "loose_box":
                fraction = rng.random(2)
                grown = boxes[row] + LOOSE_BOX_GROWTH * np.concatenate([-fraction * size, (1 - fraction) * size])
                boxes[row] = grown.clip(0, np.tile(dataset.sizes[image], 2))
            else:
                boxes = np.vstack([boxes, _find_empty_region(dataset, image, size, rng)], dtype=np.float32)
                labels = np.append(labels, labels[row])
                box_images = np.append(box_images, image)
                usable = np.append(usable, False)
                row = len(boxes) - 1
                rows.append(row)
            injected.append(InjectedError(image, kind, boxes[row].copy()))
    rows.sort(key=box_images.__getitem__)
    flags = np.pad(dataset.flags, (0, len(boxes) - len(dataset.flags)))
    offsets = np.searchsorted(box_images[rows], np.arange(len(dataset) + 1))
    columns = {"boxes": boxes[rows], "labels": labels[rows], "flags": flags[rows], "areas": np.empty(0)}
    return replace(dataset, offsets=offsets, **columns), injected


def rank_with_cleanlab(evalset: EvalSet, directory: Path) -> list[int]:
    image_sets = [evalset.only(position) for position in range(len(evalset.images))]
    truth = [np.column_stack([image_set.truth.boxes, image_set.truth.labels]).tolist() for image_set in image_sets]
    detections = [
        np.column_stack([image_set.detections.boxes, image_set.detections.labels, image_set.detections.scores]).tolist()
        for image_set in image_sets
    ]
    order = common.run_peer(
        "label_errors", directory, truth=truth, detections=detections, class_count=len(evalset.classes)
    )
    return evalset.images[order].tolist()


def main(
    dataset: str = "chess",
    minutes: float = 2,
    seeds: int = 3,
    model: Annotated[Path | None, Option(help="Use this run, which has not seen the errors, and train none.")] = None,
) -> None:
    clean = load_dataset(common.get_dataset_path(dataset))
    print_row = common.start_table(
        "Split", "Images", "Seed", f"In the first {TOP_COUNT} suspects", f"In the first {TOP_COUNT} images", "cleanlab"
    )
    for seed in range(seeds):
        corrupted, injected = inject_errors(clean, np.random.default_rng(seed))
        with common.create_scratch_directory() as directory:
            if not model:
                save_index(corrupted, directory / "corrupted.npz")
                common.train_model(directory / "corrupted.npz", directory / "run", minutes=minutes, seed=seed)
            for split in SPLITS:
                evalset = run_model(model or directory / "run", corrupted, corrupted.indices(split), ignore_progress)
                issues = find_label_issues(corrupted, evalset)
                hit_count = sum(any(map(error.matches, issues[:TOP_COUNT])) for error in injected)
                orders = list(dict.fromkeys(issue.image for issue in issues)), rank_with_cleanlab(evalset, directory)
                images = (sum(error.image in order[:TOP_COUNT] for error in injected) for order in orders)
                print_row(split, len(evalset.images), seed, hit_count, *images)
