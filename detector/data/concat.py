"""Concatenation of two datasets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detector.class_names import match_class_names
from detector.data import health
from detector.data.dataset import CocoId, Dataset


def concatenate_datasets(first: Dataset, second: Dataset) -> Dataset:
    """Concatenate two datasets, matching classes by name. The root, format and problems are those of `first`."""
    label_map = np.array(match_class_names(second.classes, first.classes), np.int32)
    new_labels = np.flatnonzero(label_map < 0)
    label_map[new_labels] = len(first.classes) + np.arange(len(new_labels))
    classes = first.classes + [second.classes[label] for label in new_labels]
    levels = [(part.black_level, part.white_level) for part in (first, second) if part.white_level is not None]
    return replace(
        first.concatenate(replace(second, labels=label_map[second.labels])),
        classes=classes,
        class_ids=fill_missing_ids([*first.class_ids, *[None] * (len(classes) - len(first.classes))]),
        supercategories=second.supercategories | first.supercategories,
        black_level=min((black for black, _ in levels), default=0.0),
        white_level=max((white for _, white in levels), default=None),
    )


def append_dataset(first: Dataset, second: Dataset) -> Dataset:
    """Like `joined`, but give the images of `second` new ids, and keep its problems."""
    image_ids = fill_missing_ids([*first.image_ids, *[None] * len(second)])
    problems = health.sort_problems(first.problems + second.problems)
    return replace(concatenate_datasets(first, second), image_ids=image_ids, problems=problems)


def fill_missing_ids(ids: Sequence[CocoId | None]) -> list[CocoId]:
    """Replace each None with an integer that is not in use."""
    first_unused = max((id_ for id_ in ids if isinstance(id_, int)), default=0) + 1
    unused_ids = iter(range(first_unused, first_unused + len(ids)))
    return [next(unused_ids) if id_ is None else id_ for id_ in ids]
