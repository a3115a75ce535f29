"""Reads COCO JSON, as the COCO site, Roboflow, CVAT and Label Studio write it."""

import re
from contextlib import suppress
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask

from detector.data.dataset import CocoId, Flag, Kind, Problem, normalize_coco_id
from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.formats.parsing import (
    LabelFileError,
    PredictionsError,
    are_prediction_scores,
    parse_bool,
    parse_json,
    parse_number,
)
from detector.data.labels import shapes
from detector.data.labels.raw import ROW, Entry, RawLabels, Status

FORMAT = "COCO"
_OTHER_TASK_PREFIXES = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_", "labels_")
_NO_SUPERCATEGORY = (None, "", "none")
_UNKNOWN = -1
_AMBIGUOUS = -2
# pycocotools reads past the end of a compressed RLE string whose last number is incomplete.
_VALID_RLE = re.compile("(?:[P-o]{0,6}[0-O])+")
_RunLength = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
_MaskSide = Annotated[int, msgspec.Meta(gt=0, lt=2**16)]


# Fields are untyped so that one invalid value drops one box, not the file.
class _Image(msgspec.Struct, gc=False):
    id: Any = None
    file_name: Any = None
    filename: Any = None
    path: Any = None
    coco_url: Any = None
    width: Any = 0
    height: Any = 0
    background: Any = False  # immlab's own key, for an image that is confirmed to have no objects


class _Annotation(msgspec.Struct, gc=False):
    image_id: Any = None
    category_id: Any = None
    bbox: Any = None
    area: Any = None
    iscrowd: Any = 0
    ignore: Any = 0
    difficult: Any = 0
    score: Any = None
    attributes: Any = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # most of an official file; parsed only if bbox is missing


class _Mask(msgspec.Struct):
    size: tuple[_MaskSide, _MaskSide]
    counts: str | list[_RunLength]


class _Category(msgspec.Struct):
    id: Any = None
    name: Any = None
    supercategory: Any = None


class _Document(msgspec.Struct):
    images: list[_Image] | None = None
    annotations: list[_Annotation] | None = None
    categories: list[_Category] | None = None
    # Some converters write singular keys. They are parsed only if the plural is missing, as they may hold other data.
    image: msgspec.Raw = msgspec.Raw(b"null")
    annotation: msgspec.Raw = msgspec.Raw(b"null")
    category: msgspec.Raw = msgspec.Raw(b"null")


def matches_format(data: bytes, file: str) -> bool:
    """Return whether the file is COCO JSON. A truncated file may have lost the keys, so its name counts too."""
    if data[:64].lstrip().startswith(b"[") or names.get_suffix(file) in (".jsonl", ".ndjson"):
        return False
    if b'"images"' in data and (b'"file_name"' in data or b'"annotations"' in data or b'"categories"' in data):
        return True
    if names.get_file_name(file).startswith("instances_") or file.endswith(".coco.json"):
        return True
    return b'"image_id"' in data and (b'"annotations"' in data or b'"annotation"' in data)


def find_other_task_files(files: list[str]) -> set[str]:
    """Return the captions, keypoints and stuff files that the official download has beside the instances files."""
    directories = {names.get_directory(file) for file in files if names.get_file_name(file).startswith("instances_")}
    return {
        file
        for file in files
        if names.get_directory(file) in directories and names.get_file_name(file).startswith(_OTHER_TASK_PREFIXES)
    }


def read_file(data: bytes, source: str, finder: ImageFinder, labels: RawLabels) -> None:
    document = parse_json(data, _Document)
    images = document.images or _parse_list(document.image, list[_Image])
    categories = document.categories or _parse_list(document.category, list[_Category])
    annotations = document.annotations or _parse_list(document.annotation, list[_Annotation])
    boxes = _parse_boxes(annotations)
    if np.isnan(boxes).all() and (annotations or document.annotations is None):
        cause = 'no annotation has a "bbox"' if annotations else 'it has no "annotations"'
        labels.problems.append(Problem(source, f"A COCO file without boxes: {cause}. Left out.", Kind.UNUSED))
        return
    if are_prediction_scores(annotation.score for annotation in annotations):
        raise PredictionsError
    if annotations and not categories:
        raise LabelFileError('has no "categories", so its boxes have no class names')

    category_ids = [annotation.category_id for annotation in annotations]
    labels_by_id = _add_classes(categories, category_ids, source, labels)
    entries_by_id = _add_images(images, source, finder, labels)
    rows = np.empty(len(annotations), ROW)
    rows["box"] = boxes
    rows["position"] = np.arange(1, len(rows) + 1)
    rows["entry"] = _map_ids([annotation.image_id for annotation in annotations], entries_by_id)
    rows["label"] = _map_ids(category_ids, labels_by_id)
    rows["flag"] = [
        _parse_flag(item) if item.iscrowd or item.ignore or item.difficult or item.attributes else 0
        for item in annotations
    ]
    rows["area"] = _parse_numbers([annotation.area for annotation in annotations])

    for index in np.flatnonzero(rows["entry"] == _UNKNOWN).tolist():
        labels.drop_orphan_box(
            source, f"annotation {index + 1}", f"no image has the id {annotations[index].image_id!r}"
        )
    for index in np.flatnonzero((rows["entry"] >= 0) & (rows["label"] < 0)).tolist():
        labels.drop_box(int(rows["entry"][index]), index + 1, f"no named category has the id {category_ids[index]!r}")
    labels.add_rows(rows[(rows["entry"] >= 0) & (rows["label"] >= 0)])


def _parse_list[T](value: msgspec.Raw, schema: type[list[T]]) -> list[T]:
    data = bytes(value)
    return parse_json(data, schema) if data.startswith(b"[") else []


def _add_images(images: list[_Image], source: str, finder: ImageFinder, labels: RawLabels) -> dict[CocoId, int]:
    """Add an entry for each image, and return the entry index for each image id."""
    split = names.parse_label_file_split(source)
    entry_indices: dict[CocoId, int] = {}
    first_entries: dict[CocoId, Entry] = {}
    for image in images:
        image_id = normalize_coco_id(image.id)
        name = str(image.file_name or image.filename or image.path or image.coco_url or image_id)
        first_entry = first_entries.get(image_id)
        if first_entry and first_entry.name == name:
            continue
        size = parse_number(image.width), parse_number(image.height)
        status = Status.ANNOTATED if image.background and parse_bool(image.background) else Status.LISTED
        file = finder.find_image(name, source, split)
        entry = Entry(source, name, file, *size, split, image_id, "annotation", status=status)
        entry_indices[image_id] = labels.add_entry(entry)
        if first_entry is None:
            first_entries[image_id] = entry
            continue
        message = f"{first_entry.name} and {name} share the id {image_id!r}, so their boxes cannot be told apart."
        labels.problems.append(Problem(source, f"{message} Both are kept as unlabelled.", Kind.LABEL))
        first_entry.status = entry.status = Status.UNLABELLED
        entry.id = None
        entry_indices[image_id] = _AMBIGUOUS
    return entry_indices


def _add_classes(categories: list[_Category], used_ids: list[Any], source: str, labels: RawLabels) -> dict[CocoId, int]:
    """Add a class for each category, and return the label for each category id."""
    # Roboflow lists the project's name as a category, and makes it the supercategory of the real ones.
    parent_names = {
        str(category.supercategory)
        for category in categories
        if category.supercategory != category.name or _has_first_name(category, categories)
    }
    root_ids = {
        normalize_coco_id(category.id)
        for category in categories
        if category.supercategory in _NO_SUPERCATEGORY and str(category.name) in parent_names
    }
    unused_root_ids = root_ids - set(map(normalize_coco_id, used_ids if root_ids else ()))
    labels_by_id: dict[CocoId, int] = {}
    supercategories: dict[int, str] = {}
    for category in categories:
        category_id = normalize_coco_id(category.id)
        if category.name in (None, "") or category_id in unused_root_ids:
            continue
        label = labels.add_class(category.name)
        if labels_by_id.setdefault(category_id, label) != label:
            raise LabelFileError(f"two categories have the id {category_id!r}, so boxes cannot be given a class")
        if isinstance(category.supercategory, str) and category.supercategory not in _NO_SUPERCATEGORY:
            supercategories[label] = category.supercategory
    class_names = list(labels.classes)
    labels.supercategories |= {class_names[label]: parent for label, parent in supercategories.items()}
    for category_id, label in labels_by_id.items():
        labels.class_ids.setdefault(class_names[label], category_id)
    if len(set(labels_by_id.values())) < len(labels_by_id):
        labels.problems.append(Problem(source, "Categories with the same name were made one class.", Kind.CLASS))
    return labels_by_id


def _has_first_name(category: _Category, categories: list[_Category]) -> bool:
    """A Roboflow project with one class often has the name of that class, and is listed first."""
    return category is not categories[0] and category.name == categories[0].name


def _map_ids(ids: list[Any], indices: dict[CocoId, int]) -> list[int]:
    try:
        return [indices[key] for key in ids]
    except KeyError, TypeError:
        return [indices.get(normalize_coco_id(key), _UNKNOWN) for key in ids]


def _parse_flag(annotation: _Annotation) -> Flag:
    if parse_bool(annotation.difficult):  # checked first, because the COCO writer also sets iscrowd on these
        return Flag.DIFFICULT
    if parse_bool(annotation.iscrowd) or parse_bool(annotation.ignore):
        return Flag.CROWD
    is_difficult = isinstance(annotation.attributes, dict) and parse_bool(annotation.attributes.get("difficult"))
    return Flag.DIFFICULT if is_difficult else Flag.NORMAL


def _parse_numbers(values: list[Any]) -> NDArray[np.float64]:
    try:
        return np.fromiter(values, np.float64, len(values))
    except TypeError, ValueError, OverflowError:
        return np.fromiter(map(parse_number, values), np.float64, len(values))


def _parse_boxes(annotations: list[_Annotation]) -> NDArray[np.float64]:
    """Return (M, 4) x1, y1, x2, y2, with NaN where an annotation has neither a bbox nor a segmentation."""
    values = [item.bbox if type(item.bbox) is list and len(item.bbox) == 4 else shapes.NAN_BOX for item in annotations]
    boxes = _parse_numbers(list(chain.from_iterable(values))).reshape(-1, 4)
    is_missing = np.isnan(boxes).any(axis=1) | (boxes == 0).all(axis=1)
    with np.errstate(all="ignore"):
        boxes[:, 2:] += boxes[:, :2]
    for index, annotation in enumerate(annotations):
        if type(annotation.attributes) is dict and (degrees := annotation.attributes.get("rotation")):  # from CVAT
            boxes[index] = shapes.enclose_rotated_box(boxes[index].tolist(), parse_number(degrees))
    for index in np.flatnonzero(is_missing).tolist():
        with suppress(msgspec.ValidationError):
            segmentation = msgspec.json.decode(annotations[index].segmentation, type=list[list[float]] | _Mask)
            if isinstance(segmentation, _Mask):
                boxes[index] = _enclose_mask(segmentation)
            elif segmentation:
                boxes[index] = shapes.enclose_points(list(chain(*segmentation)))
    return boxes


def _enclose_mask(segmentation: _Mask) -> shapes.Box:
    rle: Any = {"size": list(segmentation.size), "counts": segmentation.counts}
    if isinstance(segmentation.counts, list):
        rle = mask.frPyObjects(rle, *segmentation.size)
    elif not _VALID_RLE.fullmatch(segmentation.counts):
        return shapes.NAN_BOX
    return shapes.convert_xywh(*mask.toBbox(rle).tolist())
