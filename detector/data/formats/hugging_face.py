"""Reads Hugging Face's `metadata.jsonl`, which has a line for each image.

`bbox` is usually x, y, width, height, but some datasets give corners. Each box's `area` decides if it is there, and
`box_validation.resolve_box_convention` decides otherwise.
"""

import math
from typing import Any

import msgspec

from detector.data.dataset import Flag, Kind, Problem
from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.formats.parsing import (
    LabelFileError,
    PredictionsError,
    are_prediction_scores,
    parse_bool,
    parse_json_lines,
    parse_number,
)
from detector.data.labels import shapes
from detector.data.labels.raw import Entry, RawLabels, Status

FORMAT = "Hugging Face"
_CLASS_KEYS = ("category", "categories", "label", "labels", "category_id")

type _Object = dict[str, Any]


class _Image(msgspec.Struct):
    file_name: str
    objects: dict[str, list[Any]] | list[dict[str, Any]] | None = None
    width: Any = 0
    height: Any = 0


def matches_format(data: bytes, file: str) -> bool:
    return names.get_suffix(file) == ".jsonl" and all(key in data for key in (b'"file_name"', b'"objects"', b'"bbox'))


def read_file(data: bytes, source: str, finder: ImageFinder, labels: RawLabels) -> None:
    split = names.parse_label_file_split(source)
    records = [
        (line_number, image, _list_objects(image, line_number)) for line_number, image in parse_json_lines(data, _Image)
    ]
    all_objects = [item for _, _, objects in records for item in objects]
    if are_prediction_scores(item.get("score") for item in all_objects):
        raise PredictionsError
    are_corners = _infer_corners_from_areas(all_objects)
    if are_corners:
        message = 'Each "area" equals that of its bbox as x1, y1, x2, y2. Read as corners.'
        labels.problems.append(Problem(source, message, Kind.REPAIRED))
    for line_number, image, objects in records:
        file = finder.find_image(image.file_name, source, split)
        size = parse_number(image.width), parse_number(image.height)
        status = Status.UNLABELLED if image.objects is None else Status.LISTED
        entry = Entry(source, image.file_name, file, *size, split, status=status, may_be_corners=are_corners is None)
        entry_index = labels.add_entry(entry)
        for item in objects:
            class_name = next((item[key] for key in _CLASS_KEYS if key in item), None)
            flag = Flag.CROWD if parse_bool(item.get("iscrowd")) or parse_bool(item.get("ignore")) else Flag.NORMAL
            box = _parse_bbox(item) if are_corners else shapes.convert_xywh(*_parse_bbox(item))
            labels.add_named_box(entry_index, box, class_name, line_number, flag)


def _list_objects(image: _Image, line_number: int) -> list[_Object]:
    if not isinstance(image.objects, dict):
        return image.objects or []
    columns = {key: values for key, values in image.objects.items() if values}
    if len(set(map(len, columns.values()))) > 1:
        cause = 'the lists in "objects" differ in length, so boxes cannot be given a class'
        raise LabelFileError(f"line {line_number}: {cause}")
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _parse_bbox(item: _Object) -> tuple[float, ...]:
    values = item.get("bbox", item.get("bboxes"))
    return tuple(map(parse_number, values)) if isinstance(values, list) and len(values) == 4 else shapes.NAN_BOX


def _infer_corners_from_areas(objects: list[_Object]) -> bool | None:
    """Return True if all areas match the boxes only as corners, False if only as sizes, and None otherwise."""
    matches_corners = True
    matches_sizes = True
    for item in objects:
        x, y, third, fourth = _parse_bbox(item)
        area = parse_number(item.get("area"))
        if not math.isnan(x + y + third + fourth + area):
            matches_corners &= math.isclose(area, (third - x) * (fourth - y), rel_tol=0.01, abs_tol=1e-6)
            matches_sizes &= math.isclose(area, third * fourth, rel_tol=0.01, abs_tol=1e-6)
    return None if matches_corners == matches_sizes else matches_corners
