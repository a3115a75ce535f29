"""Selects the images that an evaluation covers."""

import numpy as np

from detector.data.dataset import SPLITS, Dataset
from detector.errors import InputError
from detector.evaluation.evalset import Ints

SPLIT_CHOICES = (*SPLITS, "all")


def list_scorable_splits(dataset: Dataset) -> list[str]:
    """Return the splits that can be scored, the default first. If the dataset has only one, it is called "all"."""
    splits = [split for split in ("val", "test", "train") if split in dataset.count_images_per_split()]
    return [*splits, "all"] if len(splits) > 1 else ["all"]


def list_split_images(dataset: Dataset, split: str, dataset_name: str) -> Ints:
    """Return a split's labelled images sorted by id, the order in which COCO's tools break ties between scores.

    `dataset_name` appears in error messages.
    """
    if split not in SPLIT_CHOICES:
        raise InputError(f"{dataset_name}: {split!r} is not a split; choose one of {', '.join(SPLIT_CHOICES)}")
    images = (np.flatnonzero(dataset.labelled) if split == "all" else dataset.indices(split)).tolist()
    if not images:
        choices = " or ".join(list_scorable_splits(dataset))
        raise InputError(f"{dataset_name}: the {split} split has no images; choose {choices}")
    ids = dataset.image_ids
    return np.array(sorted(images, key=lambda image: (isinstance(ids[image], str), ids[image])), np.int64)
