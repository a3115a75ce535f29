"""The records that readers collect from label files, before validation against the images."""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detector.class_names import normalize_class_name
from detector.data.dataset import CocoId, Flag, Kind, Problem
from detector.data.labels.shapes import enclose_points

# One box. `position` is its line, or its index from 1 in the file's list. `area` is NaN unless the file gives one.
ROW = np.dtype(
    [("entry", "f8"), ("box", "f8", 4), ("label", "f8"), ("flag", "f8"), ("position", "f8"), ("area", "f8")],
)
Rows = NDArray[np.void]


class Status(Enum):
    """What the label files establish about an image. It decides whether an image without boxes is background."""

    ANNOTATED = auto()  # it has its own label file or a submitted annotation, so no boxes means background
    LISTED = auto()  # it is listed in a file of many images, which tools also do for images that nobody has opened
    INCOMPLETE = auto()  # at least one annotation was dropped, so no boxes means unlabelled
    UNLABELLED = auto()


@dataclass(slots=True)
class Entry:
    """One image, as a label file describes it."""

    source: str  # the label file
    name: str  # the image's name in that file
    image: str | None  # the image file that was found
    width: float = 0  # as declared, or 0
    height: float = 0
    split: str | None = None
    id: CocoId | None = None
    position_unit: str = "line"  # what a row's `position` counts
    status: Status = field(kw_only=True)
    is_normalized: bool = False  # coordinates are fractions of the image size
    is_one_based: bool = False  # pixels count from 1, as in the VOC devkit
    may_be_corners: bool = False  # boxes were read as x, y, width, height, but the format also allows x1, y1, x2, y2

    @property
    def is_labelled(self) -> bool:
        return self.status is not Status.UNLABELLED

    def mark_incomplete(self) -> None:
        if self.is_labelled:
            self.status = Status.INCOMPLETE

    def make_box_problem(self, position: float, message: str, kind: Kind) -> Problem:
        image_note = "" if self.position_unit == "line" else f" (on {self.name})"
        return Problem(self.source, f"{self.position_unit} {position:.0f}{image_note}: {message}", kind)


class ScoredBox(NamedTuple):
    """One detection in a file of predictions."""

    source: str  # the file
    line_number: int
    image: str  # the image's name in that file
    class_name: str  # or the class's number
    box: Sequence[float]  # x1, y1, x2, y2
    score: float


@dataclass
class SplitLists:
    """The splits that list files and configuration files assign to images."""

    splits: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by image
    # Maps an image directory to the file that lists its training images. Its unlisted images are not in the dataset.
    exhaustive_lists: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


@dataclass
class RawLabels:
    """Everything that was read in one format."""

    format: str
    has_class_order: bool = True
    classes: dict[str, int] = field(default_factory=dict)
    class_ids: dict[str, CocoId] = field(default_factory=dict)
    supercategories: dict[str, str] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    orphan_sources: set[str] = field(default_factory=set)  # label files with a box that belongs to no known image
    _values: array[float] = field(default_factory=lambda: array("d"))
    _group_boxes: dict[tuple[int, int, str], slice] = field(default_factory=dict)  # slices of `_values`
    _ignore_regions: list[tuple[int, Sequence[float], int]] = field(default_factory=list)

    @property
    def rows(self) -> Rows:
        return np.frombuffer(self._values, ROW)

    def add_entry(self, entry: Entry) -> int:
        """Append `entry` and return its index."""
        self.entries.append(entry)
        return len(self.entries) - 1

    def add_class(self, name: object) -> int:
        """Return the label of the class `name`, which is added if it is new."""
        name = int(name) if isinstance(name, float) and name.is_integer() else name  # pandas writes class 3 as 3.0
        return self.classes.setdefault(normalize_class_name(str(name)), len(self.classes))

    def add_box(
        self, entry_index: int, box: Sequence[float], label: int, position: int, flag: Flag = Flag.NORMAL
    ) -> None:
        self._values.extend((entry_index, *box, label, flag, position, math.nan))

    def add_named_box(
        self,
        entry_index: int,
        box: Sequence[float],
        class_name: object,
        position: int,
        flag: Flag = Flag.NORMAL,
        group: object = None,
    ) -> None:
        """Add a box by class name. Shapes with one class and `group` are parts of one object, and are merged."""
        if class_name is None or not str(class_name).strip():
            self.drop_box(entry_index, position, "the object has no class name")
            return
        label = self.add_class(class_name)
        if group is not None:
            new_slice = slice(len(self._values) + 1, len(self._values) + 5)
            group_slice = self._group_boxes.setdefault((entry_index, label, str(group)), new_slice)
            if group_slice != new_slice:
                self._values[group_slice] = array("d", enclose_points([*self._values[group_slice], *box]))
                return
        self.add_box(entry_index, box, label, position, flag)

    def add_rows(self, rows: Rows) -> None:
        self._values.frombytes(rows.tobytes())

    def add_ignore_region(self, entry_index: int, box: Sequence[float], position: int) -> None:
        """Add a region whose objects, of any class, are not labelled."""
        self._ignore_regions.append((entry_index, box, position))

    def expand_ignore_regions(self) -> None:
        """Add each ignore region as a crowd box of every class, because scoring ignores a region per class."""
        for entry_index, box, position in self._ignore_regions:
            for label in self.classes.values():
                self.add_box(entry_index, box, label, position, Flag.CROWD)
            if not self.classes:
                self.entries[entry_index].mark_incomplete()

    def drop_box(self, entry_index: int, position: int, reason: str) -> None:
        entry = self.entries[entry_index]
        entry.mark_incomplete()
        self.problems.append(entry.make_box_problem(position, f"{reason}. Dropped.", Kind.DROPPED))

    def drop_orphan_box(self, source: str, location: str, reason: str) -> None:
        """Report a box whose image is unknown. It may belong to any image that `source` lists without boxes."""
        self.orphan_sources.add(source)
        self.problems.append(Problem(source, f"{location}: {reason}. Dropped.", Kind.DROPPED))
