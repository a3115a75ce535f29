"""Reads Ultralytics' NDJSON: a line that names the classes, then a line with the YOLO rows of each image."""

from typing import Any

import msgspec

from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.formats.parsing import parse_json_lines, parse_number
from detector.data.formats.yolo_classes import parse_class_names
from detector.data.labels import shapes
from detector.data.labels.raw import Entry, RawLabels, Status

FORMAT = "YOLO NDJSON"
_BOX_KEYS = ("boxes", "bboxes", "pose")  # a row of these starts with class, centre x, centre y, width, height
_POLYGON_KEYS = ("segments", "obb")


class _Record(msgspec.Struct):
    type: str = ""
    class_names: dict[str, Any] = {}
    file: str = ""
    width: Any = 0
    height: Any = 0
    split: str | None = None
    annotations: dict[str, list[Any]] | None = None


def matches_format(data: bytes, file: str) -> bool:
    return names.get_suffix(file) in (".ndjson", ".jsonl") and b'"class_names"' in data and b'"file"' in data


def read_file(data: bytes, source: str, finder: ImageFinder, labels: RawLabels) -> None:
    records = parse_json_lines(data, _Record)
    class_names = parse_class_names([pair for _, record in records for pair in record.class_names.items()])
    labels_by_index = {float(index): labels.add_class(name) for index, name in class_names.items()}
    for line_number, record in records:
        if record.type != "image":
            continue
        split = names.parse_split_name(record.split or "") or names.parse_label_file_split(source)
        file = finder.find_image(record.file, source, split)
        size = parse_number(record.width), parse_number(record.height)
        status = Status.UNLABELLED if record.annotations is None else Status.LISTED
        entry_index = labels.add_entry(
            Entry(source, record.file, file, *size, split, status=status, is_normalized=True)
        )
        # A file that has both boxes and outlines describes the same objects twice.
        rows_by_key = {key: rows for key, rows in (record.annotations or {}).items() if rows}
        key = next((key for key in (*_BOX_KEYS, *_POLYGON_KEYS, *rows_by_key) if key in rows_by_key), "")
        for row in rows_by_key.get(key, []):
            values = list(map(parse_number, row)) if type(row) is list else []
            if key not in (*_BOX_KEYS, *_POLYGON_KEYS) or len(values) < 5:
                labels.drop_box(entry_index, line_number, f'a row of "{key}" is neither a box nor a polygon')
            elif values[0] not in labels_by_index:
                labels.drop_box(entry_index, line_number, f'class {values[0]:g} is not in "class_names"')
            else:
                box = shapes.convert_cxcywh(*values[1:5]) if key in _BOX_KEYS else shapes.enclose_points(values[1:])
                labels.add_box(entry_index, box, labels_by_index[values[0]], line_number)
