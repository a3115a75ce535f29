"""Changes to labels and classes. They are stored as database rows, and the source files are never written."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import msgspec
import numpy as np
from django.contrib.auth.models import User
from django.db import transaction
from django.http import Http404

from detector.data.dataset import Flag
from detector.errors import InputError
from webapp.core.access import require_modify_permission
from webapp.core.errors import Conflict
from webapp.datasets import content, splits
from webapp.datasets.content import BoxRow
from webapp.datasets.models import Dataset, Edit, build_current_content

MAX_BOX_COUNT = 10_000
MAX_CLASS_COUNT = 10_000
MAX_CLASS_NAME_LENGTH = 200


class Box(msgspec.Struct, frozen=True, omit_defaults=True):
    label: str
    box: tuple[float, float, float, float]  # x1, y1, x2, y2 in pixels of the upright original
    difficult: bool = False
    crowd: bool = False

    @property
    def flag(self) -> Flag:
        if self.crowd:
            return Flag.CROWD
        return Flag.DIFFICULT if self.difficult else Flag.NORMAL


class Labels(msgspec.Struct, frozen=True):
    boxes: list[Box]
    labelled: bool = True  # if false, the boxes are unconfirmed, and the image is neither trained on nor scored
    excluded: bool = False

    @property
    def etag(self) -> str:
        """A hash of the content, so it also changes when a version is restored or a class is renamed."""
        return f'"{hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:20]}"'


@contextmanager
def change_dataset(dataset: Dataset) -> Iterator[None]:
    """Lock and refresh `dataset` for the block, and save it afterwards with a new revision."""
    dataset.require_ready()
    with transaction.atomic():
        lock_dataset(dataset)
        dataset.revision += 1
        yield
        dataset.save()


def lock_dataset(dataset: Dataset) -> None:
    """Refresh `dataset`, and lock its row until the current transaction ends."""
    try:
        dataset.refresh_from_db(from_queryset=Dataset.objects.select_for_update())
    except Dataset.DoesNotExist:
        raise Conflict(f"{dataset.name} has been deleted.") from None


def read_labels(dataset: Dataset, image_index: int) -> Labels:
    base = dataset.load_base()
    if not 0 <= image_index < len(base):
        raise Http404
    edit = dataset.edits.filter(image=image_index, is_deleted=False).first() or Edit(
        rows=content.get_box_rows(base, image_index), labelled=bool(base.labelled[image_index])
    )
    class_names = dataset.get_class_names()
    boxes = [
        Box(class_names.get(key, key), _round_corners(corners), flag == Flag.DIFFICULT, flag == Flag.CROWD)
        for key, *corners, flag in edit.rows
    ]
    return Labels(boxes, edit.labelled, edit.excluded or image_index in dataset.missing_image_indices)


def write_labels(
    user: User,
    dataset: Dataset,
    image_index: int,
    labels: Labels,
    if_match: str | None = None,
    follow_renames: bool = False,
) -> Labels:
    """Store an image's labels, and return them as stored. Raises Conflict unless `if_match` has the current ETag.

    follow_renames: whether a class's former name denotes that class. Otherwise it adds a new class.
    """
    require_modify_permission(user, dataset)
    with change_dataset(dataset):
        old_labels = read_labels(dataset, image_index)
        new_labels = _validate_labels(labels, *dataset.load_base().sizes[image_index].tolist())
        if follow_renames:
            new_labels = _replace_former_names(dataset, new_labels)
        if if_match is not None and not _matches_etag(if_match, old_labels.etag):
            raise Conflict("These labels have been changed since you read them. Nothing was saved.")
        if new_labels == old_labels:
            dataset.revision -= 1
        elif image_index in dataset.missing_image_indices:
            raise Conflict(f"{dataset.get_file_name(image_index)} is no longer in the dataset's directory.")
        else:
            _store_edit(dataset, image_index, new_labels)
            _update_counts(dataset, old_labels, sign=-1)
            _update_counts(dataset, new_labels, sign=1)
    return new_labels


def store_uploaded_boxes(dataset: Dataset, uploaded_boxes: Mapping[int, list[BoxRow]]) -> int:
    """Store uploaded labels of existing images as edits, and return how many images changed. The caller locks.

    Labels that equal the imported ones are skipped, so that uploading a whole dataset again does not undo its edits.
    """
    base = dataset.load_base()
    edits = {edit.image: edit for edit in dataset.edits.filter(is_deleted=False)}
    changed_edits = []
    for image_index, rows in uploaded_boxes.items():
        edit = edits.get(image_index, Edit())
        equals_import = base.labelled[image_index] and _are_rows_equal(content.get_box_rows(base, image_index), rows)
        equals_edit = edit.labelled and _are_rows_equal(edit.rows, rows)
        if not (equals_import or equals_edit):
            changed_edits.append(
                Edit(dataset=dataset, image=image_index, labelled=True, excluded=edit.excluded, rows=rows)
            )
    upsert_edits(changed_edits)
    return len(changed_edits)


def assign_missing_splits(dataset: Dataset, image_indices: list[int]) -> None:
    """Assign a split to each of these labelled images that has none, neither from its files nor from an edit."""
    base = dataset.load_base()
    assigned_splits = dataset.get_assigned_splits()
    new_indices = [index for index in image_indices if not base.labelled[index] and index not in assigned_splits]
    if not new_indices:
        return
    chosen_splits = splits.choose_splits(build_current_content(dataset), base, assigned_splits, new_indices)
    for image_index, split in zip(new_indices, chosen_splits, strict=True):
        dataset.edits.filter(image=image_index).update(split=split)


def upsert_edits(edits: Sequence[Edit]) -> None:
    """Insert the edits, or overwrite the existing rows of their images. A row keeps its split."""
    updated_fields = ["labelled", "excluded", "rows", "is_deleted"]
    Edit.objects.bulk_create(
        edits, update_conflicts=True, unique_fields=["dataset", "image"], update_fields=updated_fields
    )


def list_classes(dataset: Dataset) -> list[str]:
    return list(dict.fromkeys(dataset.get_class_names().values()))


def add_class(user: User, dataset: Dataset, name: str) -> None:
    require_modify_permission(user, dataset)
    with change_dataset(dataset):
        _ensure_classes(dataset, [_validate_class_name(name)])


def rename_class(user: User, dataset: Dataset, old_name: str, new_name: str) -> None:
    """Rename a class. If `new_name` is the name of another class, the two are merged."""
    require_modify_permission(user, dataset)
    new_name = _validate_class_name(new_name)
    with change_dataset(dataset):
        class_names = dataset.get_class_names() | dict.fromkeys(_get_keys(dataset, old_name), new_name)
        class_names.setdefault(old_name, new_name)  # every former name is a key, for `follow_renames`
        _store_class_names(dataset, class_names)


def delete_class(user: User, dataset: Dataset, name: str) -> None:
    """Delete a class that no box has. Unconfirmed boxes and those of excluded images count."""
    require_modify_permission(user, dataset)
    with change_dataset(dataset):
        keys = _get_keys(dataset, name)
        base = dataset.load_base()
        edited_rows = dict(dataset.edits.filter(is_deleted=False).values_list("image", "rows"))
        base_labels = base.labels[~np.isin(base.compute_box_images(), list(edited_rows))]
        box_count = int(np.isin(base.classes, list(keys))[base_labels].sum())
        box_count += sum(row[0] in keys for rows in edited_rows.values() for row in rows)
        if box_count:
            raise Conflict(
                f'The class "{name}" has {box_count:,} box{"" if box_count == 1 else "es"}. '
                "Only an empty class can be deleted. To merge it, rename it to another class."
            )
        _store_class_names(dataset, {key: kept for key, kept in dataset.get_class_names().items() if key not in keys})


def _replace_former_names(dataset: Dataset, labels: Labels) -> Labels:
    class_names = dataset.get_class_names()
    current_names = class_names | {name: name for name in class_names.values()}
    boxes = [msgspec.structs.replace(box, label=current_names.get(box.label, box.label)) for box in labels.boxes]
    return msgspec.structs.replace(labels, boxes=boxes)


def _matches_etag(header: str, etag: str) -> bool:
    """Compare weakly, because a proxy that compresses responses marks their ETags as weak."""
    return bool({"*", etag.strip('"')} & {part.strip().removeprefix("W/").strip('"') for part in header.split(",")})


def _round_corners(corners: Sequence[float]) -> tuple[float, float, float, float]:
    x1, y1, x2, y2 = (round(float(value), 3) for value in corners)
    return x1, y1, x2, y2


def _are_rows_equal(first: Sequence[BoxRow], second: Sequence[BoxRow]) -> bool:
    if [row[0] for row in first] != [row[0] for row in second]:
        return False
    values = [[row[1:] for row in rows] for rows in (first, second)]
    return np.allclose(values[0], values[1], rtol=0, atol=content.COORDINATE_TOLERANCE)


def _validate_class_name(name: str) -> str:
    name = name.strip()
    if not 0 < len(name) <= MAX_CLASS_NAME_LENGTH or any(character < " " for character in name):
        raise InputError(f"A class name must be one line of 1 to {MAX_CLASS_NAME_LENGTH} characters.")
    return name


def _validate_labels(labels: Labels, width: int, height: int) -> Labels:
    """Return `labels` with each box rounded and clipped to the image. Raises InputError for an empty box."""
    if len(labels.boxes) > MAX_BOX_COUNT:
        raise InputError(f"An image can have at most {MAX_BOX_COUNT:,} boxes, not {len(labels.boxes):,}.")
    boxes = []
    for number, box in enumerate(labels.boxes, 1):
        x1, y1, x2, y2 = corners = _round_corners(np.clip(box.box, 0, [width, height] * 2).tolist())
        if not (x1 < x2 and y1 < y2):
            raise InputError(
                f"Box {number}, {list(box.box)}, has no area inside the {width} x {height} image. "
                "A box is x1, y1, x2, y2 in pixels."
            )
        boxes.append(Box(_validate_class_name(box.label), corners, box.flag == Flag.DIFFICULT, box.crowd))
    return Labels(boxes, labels.labelled, labels.excluded)


def _store_edit(dataset: Dataset, image_index: int, labels: Labels) -> None:
    keys_by_name = _ensure_classes(dataset, [box.label for box in labels.boxes])
    edit = dataset.edits.filter(image=image_index).first() or Edit(dataset=dataset, image=image_index)
    edit.rows = [(keys_by_name[box.label], *box.box, box.flag.value) for box in labels.boxes]
    edit.labelled = labels.labelled
    edit.excluded = labels.excluded
    edit.is_deleted = False
    edit.save()
    if labels.labelled and edit.split is None:
        assign_missing_splits(dataset, [image_index])


def _get_keys(dataset: Dataset, name: str) -> set[str]:
    """Return the keys of the class called `name`. A merged class has several."""
    if keys := {key for key, class_name in dataset.get_class_names().items() if class_name == name}:
        return keys
    raise Conflict(f'{dataset.name} has no class "{name}". It may have been renamed.')


def _ensure_classes(dataset: Dataset, required_names: Sequence[str]) -> dict[str, str]:
    """Add the `required_names` that are new, and return a key for every class by its name."""
    class_names = dataset.get_class_names()
    keys_by_name = {name: key for key, name in class_names.items()}
    for name in required_names:
        if name not in keys_by_name:
            key = name
            while key in class_names:  # it is the key of a renamed class
                key += "\n"  # no class name has a line break
            keys_by_name[name] = key
            class_names[key] = name
    if len(keys_by_name) > max(MAX_CLASS_COUNT, dataset.class_count):
        raise InputError(f"A dataset can have at most {MAX_CLASS_COUNT:,} classes.")
    _store_class_names(dataset, class_names)
    return keys_by_name


def _store_class_names(dataset: Dataset, class_names: dict[str, str]) -> None:
    base_keys = dict.fromkeys(dataset.load_base().classes, "")
    entries = (base_keys | class_names).items()
    dataset.class_renames = [[key, name] for key, name in entries if key != name or key not in base_keys]
    dataset.class_count = len(set(class_names.values()))


def _update_counts(dataset: Dataset, labels: Labels, sign: int) -> None:
    if labels.excluded:
        dataset.excluded_count += sign
    elif labels.labelled:
        dataset.box_count += sign * len(labels.boxes)
    else:
        dataset.unlabelled_count += sign
