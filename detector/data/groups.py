"""The leakage check: groups related images, removes true copies, and reports a split that separates a group."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from detector.data import duplicates, image_signatures
from detector.data.dataset import SPLITS, Dataset, Kind, Problem, Progress, ignore_progress
from detector.data.labels.splitting import complete_splits
from detector.data.related_images import compute_group_ids

_TRAIN = SPLITS.index("train")


def assign_groups(dataset: Dataset, progress: Progress = ignore_progress) -> Dataset:
    """Return `dataset` with `group_ids` computed over all its images. Call it after joining two datasets."""
    return _store_groups(dataset, duplicates.compute_copy_ids(dataset, progress))


def prepare_splits(dataset: Dataset, digests: list[bytes], *, for_training: bool, progress: Progress) -> Dataset:
    """Return a newly read dataset with its groups, with every split made, and with no held-out image copied in train.

    `digests` has a hash of each image's pixels, which orders the draw for val.
    """
    copy_ids = duplicates.compute_copy_ids(dataset, progress)
    dataset, kept_indices = duplicates.remove_copies(dataset, copy_ids, progress)
    copy_ids = copy_ids[kept_indices]
    dataset = _store_groups(dataset, copy_ids)
    had_train_split = len(dataset.indices("train")) > 0
    dataset = complete_splits(dataset, [digests[image] for image in kept_indices], for_training=for_training)
    if not had_train_split:  # a train split that was just made from val may repeat test
        dataset, kept_indices = duplicates.remove_copies(dataset, copy_ids, progress)
        copy_ids = copy_ids[kept_indices]
    problems = duplicates.list_kept_copies(dataset, copy_ids, progress) + list_split_problems(dataset)
    return replace(dataset, problems=dataset.problems + problems)


def list_split_problems(dataset: Dataset) -> list[Problem]:
    """Report each labelled val or test image whose group has a labelled image in train."""
    train_images = dataset.indices("train")
    train_images = train_images[np.argsort(dataset.group_ids[train_images], kind="stable")]
    train_group_ids = dataset.group_ids[train_images]
    is_related = dataset.labelled & (dataset.splits != _TRAIN) & np.isin(dataset.group_ids, train_group_ids)
    problems = []
    for image in np.flatnonzero(is_related).tolist():
        relative = train_images[np.searchsorted(train_group_ids, dataset.group_ids[image])]
        message = (
            f"Shows the same source image or scene as {dataset.files[relative]} in train, "
            f"so scores on {SPLITS[dataset.splits[image]]} may be too high. Both were kept."
        )
        problems.append(Problem(dataset.files[image], message, Kind.RELATED))
    return problems


def _store_groups(dataset: Dataset, copy_ids: NDArray[np.int32]) -> Dataset:
    group_ids = compute_group_ids(dataset, copy_ids)
    return replace(
        dataset,
        group_ids=group_ids,
        image_signatures=image_signatures.flag_similar_signatures(dataset.image_signatures),
    )
