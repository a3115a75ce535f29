"""Makes the splits that a dataset's files do not define. A group of related images is never separated."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detector.data import image_signatures
from detector.data.dataset import SPLITS, Dataset, Flag, Kind, Problem

VAL_SHARE = 0.1
_MAX_VAL_SHARE = 1 / 3  # the limit to which val grows so that it has boxes of every class
_SEED = b"immlab-split-1"
_TRAIN, _VAL, _TEST = range(len(SPLITS))


class _Group(NamedTuple):
    images: list[int]
    labels: NDArray[np.int32]  # the distinct classes of its counted boxes


def complete_splits(dataset: Dataset, digests: list[bytes], *, for_training: bool) -> Dataset:
    """Hold out a tenth of train if there is no val. With `for_training`, a dataset without train is given one.

    Only labelled images count. `digests` has a hash of each image's pixels.
    """
    dataset = replace(dataset, splits=dataset.splits.copy())
    splits = dataset.splits
    notes = []
    counts = dataset.count_images_per_split()
    if for_training and "train" not in counts and counts:
        source_split = "val" if "val" in counts else "test"
        splits[splits == SPLITS.index(source_split)] = _TRAIN
        notes.append(f"There is no train split, so the {source_split} images were split 90/10 into train and val.")

    counts = dataset.count_images_per_split()
    train_count = counts.get("train", 0)
    if "val" not in counts and train_count:
        val_images = _select_val_images(dataset, dataset.indices("train"), VAL_SHARE, None, digests.__getitem__)
        if val_images:
            splits[val_images] = _VAL
            if "test" in counts and not notes:
                notes.append("There is no val split, so a tenth of train was held out as val.")
        elif for_training and "test" in counts:
            splits[splits == _TEST] = _VAL
            notes.append("There is no val split and only one image to train on, so test is used as val.")
        elif train_count > 1:
            notes.append(f"All {train_count:,} train images are versions of one image, so none was held out as val.")
    problems = [Problem(dataset.root.name, note, Kind.SPLIT) for note in notes]
    return replace(dataset, problems=dataset.problems + problems)


def assign_splits(
    dataset: Dataset,
    is_new: NDArray[np.bool_],
    *,
    val_share: float = VAL_SHARE,
    counted: NDArray[np.bool_] | None = None,
) -> NDArray[np.uint8]:
    """Return the (N,) splits after the newly labelled images, marked in `is_new`, have been assigned to one.

    A new image joins the split of its group's labelled images. Otherwise its group goes to val or test if a member is
    there already. The remaining groups go to val until it has `val_share` of the `counted` images, by default all
    labelled ones in train and val, and so that every class has boxes in val.
    """
    splits = dataset.splits.copy()
    is_fixed = dataset.labelled & ~is_new
    group_splits = np.full(len(dataset) and dataset.group_ids.max() + 1, -1)
    np.maximum.at(group_splits, dataset.group_ids[is_fixed], splits[is_fixed])
    is_preset = (splits != _TRAIN) & (group_splits[dataset.group_ids] < 0)
    np.maximum.at(group_splits, dataset.group_ids[is_preset], splits[is_preset])
    inherited_splits = group_splits[dataset.group_ids]
    splits[is_new] = inherited_splits[is_new].clip(min=_TRAIN)

    # The images of a group that are still unlabelled will follow it, so a group with most of them stays in train.
    is_minority = np.bincount(dataset.group_ids)[dataset.group_ids] <= len(dataset) / 2
    candidates = np.flatnonzero(is_new & dataset.labelled & (inherited_splits < 0) & is_minority)
    val_images = _select_val_images(
        replace(dataset, splits=splits),
        candidates,
        val_share,
        None if counted is None else counted | is_new,
        lambda image: dataset.image_signatures[image, image_signatures.HASH].tobytes(),
    )
    splits[val_images] = _VAL
    return splits


def _select_val_images(
    dataset: Dataset,
    candidates: NDArray[np.intp],
    val_share: float,
    counted: NDArray[np.bool_] | None,
    get_digest: Callable[[int], bytes],
) -> list[int]:
    """Return the images to move to val, out of `candidates`: labelled train images that form complete groups."""
    is_counted = dataset.labelled & (dataset.splits != _TEST) & (True if counted is None else counted)
    total_count = int(is_counted.sum())
    target_count = max(1, round(total_count * val_share))
    groups = _shuffle_groups(dataset, candidates, get_digest)
    selection = _ValSelection(dataset, groups, candidates, int((is_counted & (dataset.splits == _VAL)).sum()))

    # Both sides need boxes, which matters in a dataset that is tiny or mostly background.
    with_boxes = [index for index, group in enumerate(groups) if len(group.labels)]
    draw_order = [*([] if selection.val_class_counts.any() else with_boxes[:1]), *range(len(groups))]
    for index in draw_order:
        fits = selection.val_count + len(groups[index].images) <= 2 * target_count
        if selection.val_count < target_count and fits and selection.can_add(index):
            selection.add(index)
    drawn_indices = list(selection.indices)

    smallest_first = sorted(range(len(groups)), key=lambda index: len(groups[index].images))
    # In a tiny dataset, covering the classes must not leave fewer images in train than in val.
    max_count = min(max(2 * target_count, math.ceil(total_count * _MAX_VAL_SHARE)), total_count // 2)
    selection.cover_classes(smallest_first, max_count)
    if len(selection.indices) > len(drawn_indices):
        for index in reversed(drawn_indices):
            is_surplus = selection.val_count - len(groups[index].images) >= target_count
            if is_surplus and (selection.val_class_counts[groups[index].labels] > 1).all():
                selection.remove(index)

    if not selection.indices and not len(dataset.indices("val")):
        # Every group is too large, or has the only boxes of a class.
        allowed = [index for index in smallest_first if selection.can_add(index)]
        allowed = allowed or [index for index in smallest_first if selection.leaves_train_usable(index)]
        return groups[allowed[0]].images if allowed else []
    return [image for index in selection.indices for image in groups[index].images]


def _shuffle_groups(dataset: Dataset, images: NDArray[np.intp], get_digest: Callable[[int], bytes]) -> list[_Group]:
    """Order the groups by a hash of their content, so that the split depends on neither file order nor label format."""
    members = defaultdict(list)
    for image, group_id in zip(images.tolist(), dataset.group_ids[images].tolist(), strict=True):
        members[group_id].append(image)

    def compute_sort_key(group_images: list[int]) -> bytes:
        return hashlib.sha256(_SEED + min(map(get_digest, group_images))).digest()

    def list_labels(group_images: list[int]) -> NDArray[np.int32]:
        annotations = map(dataset.truth, group_images)
        return np.unique(np.concatenate([labels[flags == Flag.NORMAL] for _, labels, flags in annotations]))

    return [_Group(group, list_labels(group)) for group in sorted(members.values(), key=compute_sort_key)]


class _ValSelection:
    """The candidate groups that move to val, and for each class the number of groups that have it on either side."""

    def __init__(self, dataset: Dataset, groups: list[_Group], candidates: NDArray[np.intp], val_count: int) -> None:
        self.groups = groups
        self.indices: dict[int, None] = {}  # an ordered set
        self.val_count = val_count
        self.train_count = len(dataset.indices("train"))
        is_fixed = dataset.labelled.copy()
        is_fixed[candidates] = False
        box_images = dataset.compute_box_images()
        is_fixed_box = is_fixed[box_images] & (dataset.flags == Flag.NORMAL)

        def count_fixed(split: int) -> NDArray[np.intp]:
            labels = dataset.labels[is_fixed_box & (dataset.splits[box_images] == split)]
            return np.bincount(labels, minlength=len(dataset.classes)).clip(max=1)

        self.val_class_counts = count_fixed(_VAL)
        self.train_class_counts = count_fixed(_TRAIN)
        for group in groups:
            self.train_class_counts[group.labels] += 1

    def leaves_train_usable(self, index: int) -> bool:
        """Return whether train keeps an image without this group, and a box if it has any."""
        images, labels = self.groups[index]
        keeps_boxes = not len(labels) or self.train_class_counts.sum() > len(labels)
        return self.train_count > len(images) and bool(keeps_boxes)

    def can_add(self, index: int) -> bool:
        """Return whether the group is still in train, and train keeps boxes of each of its classes without it."""
        images, labels = self.groups[index]
        if index in self.indices or self.train_count <= len(images):
            return False
        return bool((self.train_class_counts[labels] > 1).all())

    def add(self, index: int) -> None:
        self.indices[index] = None
        self._update_counts(index, 1)

    def remove(self, index: int) -> None:
        del self.indices[index]
        self._update_counts(index, -1)

    def cover_classes(self, preferred_order: list[int], max_count: int) -> None:
        """Add a group for each class that has no boxes in val, as long as val stays within `max_count` images."""
        for index in preferred_order:
            images, labels = self.groups[index]
            fits = self.val_count + len(images) <= max_count
            if fits and not self.val_class_counts[labels].all() and self.can_add(index):
                self.add(index)

    def _update_counts(self, index: int, sign: int) -> None:
        images, labels = self.groups[index]
        self.val_count += sign * len(images)
        self.train_count -= sign * len(images)
        self.val_class_counts[labels] += sign
        self.train_class_counts[labels] -= sign
