"""Converts boxes to pixels of the upright image, and repairs or drops those that do not fit it."""

import numpy as np
from numpy.typing import NDArray

from detector.data.dataset import Kind, Problem
from detector.data.files.image_validation import ImageCheck
from detector.data.images import ORIENTATION_TRANSFORMS
from detector.data.labels.builder import DatasetBuilder

_ROUNDING_TOLERANCE = 0.02  # px. Files keep two decimals, so a box that touches the edge may pass it by this much.
_EDGE_TOLERANCE = 2  # px that a box may pass the edge before it counts as evidence of another size or convention

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]


def validate_boxes(builder: DatasetBuilder, checks: list[ImageCheck]) -> None:
    """Repair or drop the invalid rows of `builder`. `checks` has one item for each entry."""
    sizes = np.array([(check.width, check.height) for check in checks], np.float64).reshape(-1, 2)
    drop_non_finite_boxes(builder)
    _convert_to_pixels(builder, sizes)
    declared_sizes = get_declared_sizes(builder)
    resolve_box_convention(builder, np.where(declared_sizes > 0, declared_sizes, sizes))
    _sort_corners(builder)
    _reconcile_sizes(builder, checks, sizes)
    _clip_boxes(builder, sizes)
    _report_duplicate_boxes(builder)


def get_declared_sizes(builder: DatasetBuilder) -> Floats:
    """Return the (N, 2) width and height that the label files give, with 0 or NaN where they give none."""
    return np.array([(entry.width, entry.height) for entry in builder.entries], np.float64).reshape(-1, 2)


def drop_non_finite_boxes(builder: DatasetBuilder) -> None:
    is_finite = (np.abs(builder.rows["box"]) < 1e30).all(axis=1)
    _drop_boxes(builder, ~is_finite, "a coordinate is missing or is not a number")


def resolve_box_convention(builder: DatasetBuilder, sizes: Floats) -> None:
    """Decide between x, y, width, height and x1, y1, x2, y2 for the entries whose format allows both.

    Corners are chosen if every box is valid as corners and some box is not valid as a size. `sizes` is the (N, 2)
    width and height of each entry, with 0 or NaN where it is unknown.
    """
    entry_indices = builder.get_entry_indices()
    mask = np.array([entry.may_be_corners for entry in builder.entries], bool)[entry_indices]
    if not mask.any():
        return
    boxes = builder.rows["box"][mask]
    limits = np.where(sizes > 0, sizes + _EDGE_TOLERANCE, np.inf)[entry_indices[mask]]
    last_values = boxes[:, 2:] - boxes[:, :2]  # the third and fourth value in the file
    if (last_values < boxes[:, :2]).any() or (last_values > limits).any():
        return
    if (boxes[:, 2:] > limits).any():
        builder.rows["box"][mask, 2:] = last_values
        message = (
            "Every bbox fits its image as x1, y1, x2, y2, and some do not as x, y, width, height. Read as corners."
        )
    else:
        message = (
            "Every bbox fits its image both as x, y, width, height and as x1, y1, x2, y2. Read as the former. "
            'If they are corners, give each box its "area".'
        )
    builder.problems.append(Problem(builder.entries[entry_indices[mask][0]].source, message, Kind.REPAIRED))


def _report_boxes(builder: DatasetBuilder, mask: Mask, message: str, kind: Kind) -> None:
    for entry_index, position, label in builder.rows[mask][["entry", "position", "label"]].tolist():
        entry = builder.entries[int(entry_index)]
        builder.problems.append(entry.make_box_problem(position, f"{builder.classes[int(label)]}: {message}", kind))


def _drop_boxes(builder: DatasetBuilder, mask: Mask, reason: str) -> None:
    if not mask.any():
        return
    _report_boxes(builder, mask, f"{reason}. Dropped.", Kind.DROPPED)
    for entry_index in builder.get_entry_indices()[mask].tolist():
        builder.entries[entry_index].mark_incomplete()
    builder.rows = builder.rows[~mask]


def _convert_to_pixels(builder: DatasetBuilder, sizes: Floats) -> None:
    boxes = builder.rows["box"]
    entry_indices = builder.get_entry_indices()
    is_normalized = np.array([entry.is_normalized for entry in builder.entries], bool)[entry_indices]
    # Normalized corners that were read as a position and a size can add up to 2.
    limit = 2 if any(entry.may_be_corners for entry in builder.entries) else 1.05
    if not is_normalized.any() and len(boxes) and np.abs(boxes).max() <= limit and (boxes % 1).any():
        is_normalized[:] = True
        message = "No coordinate in the dataset is above 1, so they were read as fractions of the image's size."
        builder.problems.append(Problem(builder.entries[entry_indices[0]].source, message, Kind.REPAIRED))
    boxes[is_normalized] *= np.tile(sizes, 2)[entry_indices[is_normalized]]


def _sort_corners(builder: DatasetBuilder) -> None:
    boxes = builder.rows["box"]
    is_swapped = np.asarray((boxes[:, 2:] < boxes[:, :2]).any(axis=1))
    _report_boxes(builder, is_swapped, "its corners are swapped, or its size is negative. Put in order.", Kind.REPAIRED)
    boxes[is_swapped] = np.sort(boxes[is_swapped].reshape(-1, 2, 2), axis=1).reshape(-1, 4)


def _reconcile_sizes(builder: DatasetBuilder, checks: list[ImageCheck], sizes: Floats) -> None:
    """Handle declared sizes that differ from the (N, 2) actual `sizes`.

    The declaration may be wrong, or the image may have been rotated or resized after labelling. Boxes are transformed
    only if some fit only the declared size and none fit only the actual size.
    """
    declared_sizes = get_declared_sizes(builder)
    differs = np.asarray((declared_sizes > 0).all(axis=1) & (np.abs(declared_sizes - sizes) >= 1).any(axis=1))
    if not differs.any():
        return
    orientations = np.array([check.orientation for check in checks])
    is_rotated = np.asarray(differs & (orientations >= 5) & (declared_sizes == sizes[:, ::-1]).all(axis=1))
    scales = sizes / np.where(differs[:, None], declared_sizes, sizes)
    is_resized = differs & ~is_rotated & np.isclose(scales[:, 0], scales[:, 1], rtol=0.02) & (scales[:, 0] < 0.98)

    boxes = builder.rows["box"]
    entry_indices = builder.get_entry_indices()
    fits_actual = (boxes[:, 2:] <= sizes[entry_indices] + _EDGE_TOLERANCE).all(axis=1)
    fits_declared = (boxes[:, 2:] <= declared_sizes[entry_indices] + _EDGE_TOLERANCE).all(axis=1)
    for hypothesis in (is_rotated, is_resized):
        mask = hypothesis[entry_indices]
        hypothesis &= (mask & fits_declared & ~fits_actual).any() & ~(mask & fits_actual & ~fits_declared).any()

    mask = is_resized[entry_indices]
    boxes[mask] *= np.tile(scales, 2)[entry_indices[mask]]
    builder.rows["area"][mask] = np.nan
    for orientation in (5, 6, 7, 8):
        mask = (is_rotated & (orientations == orientation))[entry_indices]
        boxes[mask] = apply_orientation(boxes[mask], sizes[entry_indices[mask]], orientation)
    for index in np.flatnonzero(differs):
        entry = builder.entries[index]
        check = checks[index]
        cause = " once its EXIF rotation is applied" if check.orientation >= 5 else ""
        action = "turned with it" if is_rotated[index] else "scaled to it" if is_resized[index] else "kept as they are"
        message = (
            f"Declares the size {entry.width:g} x {entry.height:g}, but {entry.image} is "
            f"{check.width} x {check.height}{cause}. The boxes were {action}."
        )
        builder.problems.append(Problem(entry.source, message, Kind.SIZE))


def apply_orientation(boxes: Floats, upright_sizes: Floats, orientation: int) -> Floats:
    """Apply an EXIF `orientation` to (n, 4) boxes in stored pixels. `upright_sizes` is (n, 2) width and height."""
    swap, mirror, flip = ORIENTATION_TRANSFORMS[orientation]
    corners = boxes.reshape(-1, 2, 2)[:, :, :: -1 if swap else 1]
    corners = np.where([mirror, flip], upright_sizes[:, None] - corners, corners)
    return np.sort(corners, axis=1).reshape(-1, 4)


def _clip_boxes(builder: DatasetBuilder, sizes: Floats) -> None:
    _drop_boxes(builder, _has_zero_area(builder.rows["box"]), "the box has zero area")
    boxes = builder.rows["box"]
    clipped_boxes = boxes.clip(0, np.tile(sizes, 2)[builder.get_entry_indices()])
    is_outside = _has_zero_area(clipped_boxes)
    is_clipped = (np.abs(clipped_boxes - boxes) > _ROUNDING_TOLERANCE).any(axis=1) & ~is_outside
    _report_boxes(builder, is_clipped, "the box reaches past the edge of the image. Clipped.", Kind.REPAIRED)
    boxes[:] = clipped_boxes
    _drop_boxes(builder, is_outside, "the box lies outside the image")


def _has_zero_area(boxes: Floats) -> Mask:
    stored_boxes = boxes.astype(np.float32)
    return np.asarray((stored_boxes[:, 2:] - stored_boxes[:, :2] < _ROUNDING_TOLERANCE).any(axis=1))


def _report_duplicate_boxes(builder: DatasetBuilder) -> None:
    """Report exact duplicates. They are kept, because a benchmark's own scoring keeps them."""
    columns = np.column_stack([builder.rows["entry"], builder.rows["label"], builder.rows["box"]])
    order = np.lexsort((columns[:, 1:] @ np.sqrt([2, 3, 5, 7, 11]), columns[:, 0]))
    is_duplicate = np.zeros(len(order), bool)
    is_duplicate[order[1:]] = (columns[order[1:]] == columns[order[:-1]]).all(axis=1)
    _report_boxes(builder, is_duplicate, "repeats an earlier box exactly. Kept.", Kind.DUPLICATE)
