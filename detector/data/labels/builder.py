"""The mutable form of a dataset, between reading its label files and building the Dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detector.data.dataset import SPLITS, CocoId, Dataset, Problem
from detector.data.labels.raw import ROW, Entry, Rows


@dataclass
class DatasetBuilder:
    """Holds merged labels. The `entry` and `label` of a row index `entries` and `classes`."""

    format: str = ""
    classes: list[str] = field(default_factory=list)
    class_ids: list[CocoId] = field(default_factory=list)  # empty unless the files give each class a unique id
    supercategories: dict[str, str] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    rows: Rows = field(default_factory=lambda: np.empty(0, ROW))
    problems: list[Problem] = field(default_factory=list)

    def get_entry_indices(self) -> NDArray[np.intp]:
        """Return the (M,) index of the entry that each row belongs to."""
        return self.rows["entry"].astype(np.intp)

    def filter_entries(self, is_kept: Sequence[bool]) -> None:
        """Remove the entries for which `is_kept` is False, with their rows."""
        mask = np.array(is_kept, bool)
        entry_indices = self.get_entry_indices()
        self.rows["entry"] = (mask.cumsum() - 1)[entry_indices]
        self.rows = self.rows[mask[entry_indices]]
        self.entries = [entry for entry, keep in zip(self.entries, is_kept, strict=True) if keep]

    def build_dataset(self, root: Path, sizes: Sequence[tuple[float, float]]) -> Dataset:
        """Return the Dataset. `sizes` is the upright width and height of each entry, in pixels."""
        entry_indices = self.get_entry_indices()
        order = np.argsort(entry_indices, kind="stable")
        boxes = self.rows["box"][order]
        areas = self.rows["area"][order]
        splits = [SPLITS.index(entry.split) if entry.split in SPLITS else 0 for entry in self.entries]
        return Dataset(
            root=root,
            classes=self.classes,
            files=[entry.image or entry.name for entry in self.entries],
            sizes=np.nan_to_num(np.array(sizes, np.float64).reshape(-1, 2)).clip(0, 2**30).astype(np.int32),
            splits=np.array(splits, np.uint8),
            offsets=np.concatenate([[0], np.bincount(entry_indices, minlength=len(splits)).cumsum()]),
            boxes=boxes.astype(np.float32),
            labels=self.rows["label"].astype(np.int32)[order],
            flags=self.rows["flag"].astype(np.uint8)[order],
            areas=np.where(np.isfinite(areas), areas, (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])),
            labelled=np.array([entry.is_labelled for entry in self.entries], bool),
            problems=self.problems,
            format=self.format,
            image_ids=self._assign_image_ids(splits),
            class_ids=self.class_ids,
            supercategories=self.supercategories,
        )

    def _assign_image_ids(self, splits: list[int]) -> list[CocoId]:
        """Return the ids from the files if each labelled image has one that is unique in its split, else [].

        Unlabelled images without an id get unused numbers. With [], Dataset numbers the images from 1.
        """
        if any(entry.id is None and entry.is_labelled for entry in self.entries):
            return []
        next_id = max((entry.id for entry in self.entries if isinstance(entry.id, int)), default=0) + 1
        unused_ids = iter(range(next_id, next_id + len(splits)))
        ids = [next(unused_ids) if entry.id is None else entry.id for entry in self.entries]
        return ids if len(set(zip(ids, splits, strict=True))) == len(ids) else []
