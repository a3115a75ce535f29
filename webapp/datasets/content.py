"""A dataset's current content: its base index, with the edits made in the app applied.

An image keeps its index for the lifetime of its dataset, so edits, versions and evaluations refer to it by index.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from detector.data import health
from detector.data.concat import fill_missing_ids
from detector.data.dataset import CocoId, Dataset, Kind, Problem
from detector.data.groups import list_split_problems
from webapp.datasets.splits import apply_assigned_splits

BoxRow = tuple[str, float, float, float, float, int]  # class key, x1, y1, x2, y2, Flag

COORDINATE_TOLERANCE = 0.002  # pixels; edits are rounded to three decimals


def apply_edits(
    base: Dataset,
    class_names: Mapping[str, str],
    overrides: Mapping[int, Sequence[BoxRow] | None],
    assigned_splits: Mapping[int, int],
) -> Dataset:
    """Return `base` with the edits applied.

    class_names: each class's current name by its key. A deleted class is absent, and returns if a box has it.
    overrides: the boxes of each edited image by its index, or None if the image is unlabelled or excluded.
    assigned_splits: the split of each image that was first labelled in the app.
    """
    rows = [(image, *row) for image, image_rows in overrides.items() for row in image_rows or ()]
    box_images = base.compute_box_images()
    is_kept = ~np.isin(box_images, list(overrides))
    base_names = [class_names.get(key, key) for key in base.classes]
    kept_names = [base_names[label] for label in np.flatnonzero(np.bincount(base.labels[is_kept]))]
    edited_names = [class_names.get(row[1], row[1]) for row in rows]
    classes = list(dict.fromkeys([*class_names.values(), *kept_names, *edited_names]))
    labels_by_name = {name: label for label, name in enumerate(classes)}
    label_map = np.array([labels_by_name.get(name, -1) for name in base_names], np.int32)
    edited_labels = np.array([labels_by_name[name] for name in edited_names], np.int32)
    edited_boxes = np.array([row[2:6] for row in rows], np.float32).reshape(-1, 4)
    edited_areas = (edited_boxes[:, 2:] - edited_boxes[:, :2]).prod(axis=1, dtype=np.float64)

    labelled = base.labelled.copy()
    labelled[list(overrides)] = [image_rows is not None for image_rows in overrides.values()]
    current = replace(
        base,
        classes=classes,
        class_ids=_map_class_ids(base, base_names, classes),
        supercategories={class_names.get(key, key): parent for key, parent in base.supercategories.items()},
        labelled=labelled,
        splits=apply_assigned_splits(base, assigned_splits),
    )
    current = replace_boxes(
        current,
        np.concatenate([box_images[is_kept], np.array([row[0] for row in rows], np.intp)]),
        boxes=np.concatenate([base.boxes[is_kept], edited_boxes]),
        labels=np.concatenate([label_map[base.labels[is_kept]], edited_labels]),
        flags=np.concatenate([base.flags[is_kept], np.array([row[6] for row in rows], np.uint8)]),
        areas=np.concatenate([base.areas[is_kept], edited_areas]),
    )
    return update_problems(current)


def get_box_rows(dataset: Dataset, image_index: int) -> list[BoxRow]:
    boxes, labels, flags = (column.tolist() for column in dataset.truth(image_index))
    return [(dataset.classes[label], *box, flag) for box, label, flag in zip(boxes, labels, flags, strict=True)]


def replace_boxes(dataset: Dataset, box_images: NDArray[np.intp], **columns: NDArray[np.generic]) -> Dataset:
    """Return `dataset` with new box columns. `box_images` (M,) is the image index of each row, in any order."""
    order = np.argsort(box_images, kind="stable")
    offsets = np.concatenate([[0], np.bincount(box_images, minlength=len(dataset)).cumsum()])
    return replace(dataset, offsets=offsets, **{name: column[order] for name, column in columns.items()})  # type: ignore[arg-type]


def update_problems(dataset: Dataset) -> Dataset:
    """Return `dataset` with those findings recomputed that depend on its labels and splits."""
    problems = list_file_problems(dataset) + health.list_class_problems(dataset)
    problems += shorten_paths(dataset, list_split_problems(dataset))
    return replace(dataset, problems=health.sort_problems(problems))


def list_file_problems(dataset: Dataset) -> list[Problem]:
    """Return the findings about source files that still apply, without those that `update_problems` computes."""
    labelled_files = {dataset.files[image] for image in np.flatnonzero(dataset.labelled).tolist()}
    return [
        problem
        for problem in dataset.problems
        if problem.kind != Kind.RELATED
        and not (problem.kind == Kind.CLASS and problem.file == dataset.root.name)
        and not (problem.kind == Kind.UNLABELLED and problem.file in labelled_files)
    ]


def shorten_paths(dataset: Dataset, problems: list[Problem]) -> list[Problem]:
    """Name added images by file name, as the pages do. The index has their absolute storage paths."""
    directories = {file.rpartition("/")[0] for file in dataset.files if file.startswith("/")}
    if not directories:
        return problems
    prefixes = re.compile("|".join(re.escape(f"{path}/") for path in sorted(directories, key=len, reverse=True)))
    return [Problem(prefixes.sub("", each.file), prefixes.sub("", each.message), each.kind) for each in problems]


def find_changed_images(old: Dataset, new: Dataset) -> NDArray[np.bool_]:
    """Return, for each image of `new`, whether its boxes differ from those in `old`, which may have fewer images."""
    is_changed = np.pad(np.diff(old.offsets), (0, len(new) - len(old))) != np.diff(new.offsets)
    new_box_images = new.compute_box_images()
    old_rows = ~is_changed[old.compute_box_images()]
    new_rows = ~is_changed[new_box_images]
    labels_by_name = {name: label for label, name in enumerate(new.classes)}
    label_map = np.array([labels_by_name.get(name, -1) for name in old.classes], np.int32)
    is_box_changed = (np.abs(old.boxes[old_rows] - new.boxes[new_rows]) > COORDINATE_TOLERANCE).any(axis=1)
    is_box_changed |= label_map[old.labels[old_rows]] != new.labels[new_rows]
    is_box_changed |= old.flags[old_rows] != new.flags[new_rows]
    is_changed[new_box_images[new_rows][is_box_changed]] = True
    return is_changed


def compute_split_digest(dataset: Dataset, split: str) -> str:
    """Return a hash of the split's image indices, boxes and class names."""
    image_indices = dataset.indices(split)
    rows = np.isin(dataset.compute_box_images(), image_indices)
    digest = hashlib.sha256(repr([dataset.classes[label] for label in dataset.labels[rows].tolist()]).encode())
    for column in (image_indices, np.diff(dataset.offsets)[image_indices], dataset.boxes[rows], dataset.flags[rows]):
        digest.update(column.tobytes())
    return digest.hexdigest()


def _map_class_ids(base: Dataset, base_names: list[str], classes: list[str]) -> list[CocoId]:
    """Keep each class's COCO id through a rename. Merged classes take the first one's id."""
    ids_by_name = dict(zip(reversed(base_names), reversed(base.class_ids), strict=True))
    return fill_missing_ids([ids_by_name.get(name) for name in classes])
