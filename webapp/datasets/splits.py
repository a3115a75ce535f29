"""The splits of images that are labelled or added after the import. Related images always get the same split."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from detector.data.dataset import SPLITS, Dataset
from detector.data.labels.splitting import assign_splits

Mask = NDArray[np.bool_]
Splits = NDArray[np.uint8]

VAL_SHARE = 0.2  # a tenth would leave only two validation images out of the first twenty
NO_SPLIT = -1


def choose_splits(
    current: Dataset, base: Dataset, assigned_splits: Mapping[int, int], image_indices: list[int]
) -> list[int]:
    """Return a split for each of `image_indices`, which `current` has as labelled for the first time.

    An image that has a split still binds its group while it is excluded or unlabelled, since it may return.
    """
    is_new = _build_mask(len(base), image_indices)
    is_assigned = _build_mask(len(base), list(assigned_splits))
    current = replace(current, labelled=base.labelled | is_assigned | is_new)
    splits = assign_splits(current, is_new, val_share=VAL_SHARE, counted=is_assigned)
    return splits[image_indices].tolist()


def apply_assigned_splits(base: Dataset, assigned_splits: Mapping[int, int]) -> Splits:
    """Return the (N,) splits of `base`, with `assigned_splits` for the images that were first labelled in the app.

    Later images can connect groups that already have different splits. The assigned images of such a group follow
    its images that were labelled in files, or else move to train.
    """
    splits = base.splits.copy()
    splits[list(assigned_splits)] = list(assigned_splits.values())
    is_assigned = _build_mask(len(base), list(assigned_splits))
    file_splits = _compute_group_maximum(base, splits, base.labelled & ~is_assigned)
    group_splits = np.where(file_splits != NO_SPLIT, file_splits, _compute_group_minimum(base, splits, is_assigned))
    splits[is_assigned] = group_splits[is_assigned]
    return splits


def inherit_splits(merged: Dataset, is_incoming: Mask, base: Dataset, assigned_splits: Mapping[int, int]) -> Splits:
    """Return the (N,) splits of `merged`, whose first images are those of `base`, after an update.

    An image that has a split keeps it, and a newly labelled image joins its group. A group is left as the files
    define it if the `is_incoming` images, which were just read, are in several splits themselves.
    """
    padding = (0, len(merged) - len(base))
    has_split = np.pad(base.labelled | _build_mask(len(base), list(assigned_splits)), padding)
    existing_splits = np.pad(apply_assigned_splits(base, assigned_splits), padding)
    group_splits = _compute_group_maximum(merged, existing_splits, has_split)
    is_labelled_in_files = is_incoming & merged.labelled
    highest = _compute_group_maximum(merged, merged.splits, is_labelled_in_files)
    lowest = _compute_group_minimum(merged, merged.splits, is_labelled_in_files)
    joins_group = is_labelled_in_files & (group_splits != NO_SPLIT) & (highest == lowest)
    return np.select([has_split, joins_group], [existing_splits, group_splits], merged.splits).astype(np.uint8)


def _build_mask(length: int, indices: list[int]) -> Mask:
    mask = np.zeros(length, bool)
    mask[indices] = True
    return mask


def _compute_group_maximum(dataset: Dataset, splits: Splits, is_included: Mask) -> NDArray[np.intp]:
    """Return, for each image, the highest split among the included images of its group, or NO_SPLIT."""
    maximum = np.full(dataset.group_ids.max() + 1, NO_SPLIT)
    np.maximum.at(maximum, dataset.group_ids[is_included], splits[is_included])
    return maximum[dataset.group_ids]


def _compute_group_minimum(dataset: Dataset, splits: Splits, is_included: Mask) -> NDArray[np.intp]:
    """Return, for each image, the lowest split among the included images of its group, or len(SPLITS)."""
    minimum = np.full(dataset.group_ids.max() + 1, len(SPLITS))
    np.minimum.at(minimum, dataset.group_ids[is_included], splits[is_included])
    return minimum[dataset.group_ids]
