"""Reads CreateML JSON, as Roboflow writes it for a directory and LabelImg for an image. x and y are a box's centre."""

from typing import Any

import msgspec

from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.formats.parsing import parse_json, parse_number
from detector.data.labels import shapes
from detector.data.labels.raw import Entry, RawLabels, Status

FORMAT = "CreateML"


class _Annotation(msgspec.Struct):
    label: Any = None
    coordinates: dict[str, Any] | None = None


class _Image(msgspec.Struct):
    image: str = ""
    imagefilename: str = ""
    annotations: list[_Annotation] | None = None
    annotation: list[_Annotation] | None = None


def matches_format(data: bytes, file: str) -> bool:
    if b'"annotation' not in data or not (b'"image"' in data or b'"imagefilename"' in data):
        return False
    # LabelImg's file for a background image has no coordinates.
    return b'"coordinates"' in data or (b'"verified"' in data and b"[" in data[:64].partition(b"{")[0])


def read_file(data: bytes, source: str, finder: ImageFinder, labels: RawLabels) -> None:
    is_sidecar = finder.is_sidecar(source)
    split = None if is_sidecar else names.parse_label_file_split(source)
    for image in parse_json(data, list[_Image]):
        name = image.image or image.imagefilename
        annotations = image.annotation if image.annotations is None else image.annotations
        status = Status.UNLABELLED if annotations is None else Status.ANNOTATED if is_sidecar else Status.LISTED
        file = finder.find_image(name, source, split)
        entry_index = labels.add_entry(
            Entry(source, name, file, split=split, position_unit="annotation", status=status)
        )
        for position, annotation in enumerate(annotations or [], 1):
            values = (parse_number((annotation.coordinates or {}).get(key)) for key in ("x", "y", "width", "height"))
            labels.add_named_box(entry_index, shapes.convert_cxcywh(*values), annotation.label, position)
