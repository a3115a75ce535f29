"""A labelled set of images, stored in columns so that a million boxes take little memory."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from detector.data.images import Image

SPLITS = ("train", "val", "test")
SIGNATURE_BYTES = 112
# The fields of a Dataset that have a row for each image, and for each box.
IMAGE_COLUMNS = ("files", "sizes", "splits", "image_ids", "labelled", "image_signatures", "stamps", "group_ids")
BOX_COLUMNS = ("boxes", "labels", "flags", "areas")

CocoId = int | str
Progress = Callable[[str, int, int | None], None]  # description, completed count, total count


class Flag(IntEnum):
    """The status of a ground-truth box. Training and scoring ignore all but NORMAL."""

    NORMAL = 0
    DIFFICULT = 1
    CROWD = 2


class Annotations(NamedTuple):
    """The boxes of one image: (n, 4) x1, y1, x2, y2 in pixels of the upright original, (n,) classes, (n,) flags."""

    boxes: NDArray[np.float32]
    labels: NDArray[np.int32]
    flags: NDArray[np.uint8]


class Kind(StrEnum):
    """The sections of the health report, most serious first."""

    IMAGE = "Unreadable or missing image"
    LABEL = "Unreadable label"
    SHARED = "Image shared between splits"
    RELATED = "Related images in different splits"
    SIZE = "Declared size differs"
    DROPPED = "Box dropped"
    REPAIRED = "Box repaired"
    DUPLICATE = "Duplicate"
    UNUSED = "Left out"
    UNLABELLED = "Unlabelled image"
    BACKGROUND = "No label file"
    DARK = "Nearly black image"
    CLASS = "Rare or misspelled class"
    SPLIT = "Split"


@dataclass(frozen=True, slots=True)
class Problem:
    file: str
    message: str  # starts with the line number, if the file has lines
    kind: Kind = Kind.LABEL


@dataclass
class Dataset:
    """N images and M boxes. Image i owns rows offsets[i]:offsets[i + 1] of the box columns."""

    root: Path
    classes: list[str]
    files: list[str]  # (N,) relative to root, or absolute
    sizes: NDArray[np.int32]  # (N, 2) upright width, height
    splits: NDArray[np.uint8]  # (N,) index into SPLITS
    offsets: NDArray[np.int64]  # (N + 1,)
    boxes: NDArray[np.float32]  # (M, 4)
    labels: NDArray[np.int32]  # (M,) index into classes
    flags: NDArray[np.uint8]  # (M,) Flag
    problems: list[Problem] = field(default_factory=list)
    format: str = ""
    # The ids of a COCO file. For other formats they count from 1. Image ids are unique within a split.
    image_ids: list[CocoId] = field(default_factory=list)
    class_ids: list[CocoId] = field(default_factory=list)
    supercategories: dict[str, str] = field(default_factory=dict)  # COCO's, by class name
    # (M,) COCO's `area`, which is the mask area and determines the size band, or else the box area.
    areas: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    # (N,) An unlabelled image is not a background image: it is never trained on or scored.
    labelled: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, bool))
    # (N, SIGNATURE_BYTES) see `image_signatures`. Zeros for an image that was never opened.
    image_signatures: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))
    # (N, 2) each file's size in bytes and modification time in ns when it was read. Zeros if unknown.
    stamps: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    # (N,) equal for related images, which a split must not separate. `groups.assign_groups` computes them.
    group_ids: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    # The sample values that map to 0 and 255 in images of more than 8 bits. `white_level` is None if there are none.
    black_level: float = 0.0
    white_level: float | None = None

    def __post_init__(self) -> None:
        self.image_ids = self.image_ids or list(range(1, len(self.files) + 1))
        self.class_ids = self.class_ids or list(range(1, len(self.classes) + 1))
        if len(self.areas) != len(self.boxes):
            self.areas = self.compute_box_sizes().prod(axis=1, dtype=np.float64)
        if len(self.labelled) != len(self):
            self.labelled = np.ones(len(self), bool)
        if self.image_signatures.shape != (len(self), SIGNATURE_BYTES):
            self.image_signatures = np.zeros((len(self), SIGNATURE_BYTES), np.uint8)
        if self.stamps.shape != (len(self), 2):
            self.stamps = np.zeros((len(self), 2), np.int64)
        if len(self.group_ids) != len(self):
            self.group_ids = np.arange(len(self), dtype=np.int32)

    def __len__(self) -> int:
        return len(self.files)

    def path(self, image: int) -> Path:
        return self.root / self.files[image]

    def decode(self, image: int, min_side: int | None = None) -> Image:
        """Call `decode_image` with the dataset's black and white levels."""
        from detector.data.images import decode_image  # OpenCV is slow to import, and many callers need only labels

        return decode_image(
            self.path(image), min_side=min_side, black_level=self.black_level, white_level=self.white_level
        )

    def truth(self, image: int) -> Annotations:
        rows = slice(self.offsets[image], self.offsets[image + 1])
        return Annotations(self.boxes[rows], self.labels[rows], self.flags[rows])

    def indices(self, split: str) -> NDArray[np.intp]:
        """Return the indices of the labelled images of one split."""
        return np.flatnonzero((self.splits == SPLITS.index(split)) & self.labelled)

    def subset(self, images: NDArray[np.intp]) -> Self:
        """Return a dataset of the images with these indices, in this order."""
        counts = np.diff(self.offsets)[images]
        offsets = np.concatenate([[0], counts.cumsum()])
        rows = np.repeat(self.offsets[images] - offsets[:-1], counts) + np.arange(offsets[-1])
        columns: dict[str, Any] = {name: getattr(self, name)[rows] for name in BOX_COLUMNS}
        for name in IMAGE_COLUMNS:
            column = getattr(self, name)
            columns[name] = [column[image] for image in images.tolist()] if isinstance(column, list) else column[images]
        return replace(self, offsets=offsets, **columns)

    def concatenate(self, other: Dataset) -> Self:
        """Append the images of `other`, which must have the same classes and root. No group spans both parts."""
        other = replace(other, group_ids=other.group_ids + self.group_ids.max(initial=-1) + 1)
        columns: dict[str, Any] = {}
        for name in (*IMAGE_COLUMNS, *BOX_COLUMNS):
            first, second = (getattr(part, name) for part in (self, other))
            columns[name] = first + second if isinstance(first, list) else np.concatenate([first, second])
        return replace(self, offsets=np.concatenate([self.offsets, self.offsets[-1] + other.offsets[1:]]), **columns)

    def compute_box_images(self) -> NDArray[np.intp]:
        """Return the (M,) index of the image that each box belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def compute_box_sizes(self) -> NDArray[np.float32]:
        """Return the (M, 2) width and height of each box, in pixels."""
        return self.boxes[:, 2:] - self.boxes[:, :2]

    def count_boxes_per_class(self) -> dict[str, int]:
        """Return the number of boxes of each class, difficult ones and crowds included."""
        return dict(zip(self.classes, np.bincount(self.labels, minlength=len(self.classes)).tolist(), strict=True))

    def count_images_per_split(self) -> dict[str, int]:
        """Return the number of labelled images of each split that has any."""
        return {split: count for split in SPLITS if (count := len(self.indices(split)))}

    def compute_fingerprint(self) -> str:
        """Return a hash of the labels and the splits. It does not depend on file paths."""
        digest = hashlib.sha256(repr(self.classes).encode())
        for column in (self.sizes, self.splits, self.offsets, self.boxes, self.labels, self.flags):
            digest.update(column.tobytes())
        if not self.labelled.all():  # stored runs hold fingerprints without this column
            digest.update(self.labelled.tobytes())
        return digest.hexdigest()


def normalize_coco_id(value: object) -> CocoId:
    """Return the canonical form of an id, since tools write 7, 7.0 and "7" in the same file."""
    if isinstance(value, int):
        return value
    text = str(value).strip()
    digits = text.removesuffix(".0")
    is_number = digits.isascii() and digits.isdigit() and len(digits) < 19 and digits == str(int(digits))
    return int(digits) if is_number else text


def ignore_progress(description: str, completed_count: int, total_count: int | None) -> None:
    """Discard a progress report."""
