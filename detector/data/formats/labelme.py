"""Reads LabelMe JSON: one file for each image, which it may also embed."""

import base64
import binascii
import hashlib
import math
from pathlib import Path
from typing import Any

import msgspec

from detector.data.dataset import Flag
from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.formats.parsing import parse_bool, parse_json, parse_number
from detector.data.formats.voc import find_sidecar_image
from detector.data.labels import shapes
from detector.data.labels.raw import Entry, RawLabels, Status

FORMAT = "LabelMe"


class _Shape(msgspec.Struct):
    label: Any = None
    points: list[list[Any]] | None = None
    shape_type: Any = None
    group_id: Any = None
    flags: dict[str, Any] | None = None
    difficult: Any = False


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape] | None = None
    image_path: str | None = None
    image_data: str | None = None
    image_width: Any = 0
    image_height: Any = 0


def matches_format(data: bytes) -> bool:
    return b'"shapes"' in data and (b'"imagePath"' in data or b'"points"' in data)


def read_file(data: bytes, source: str, finder: ImageFinder, labels: RawLabels, embedded_directory: Path) -> None:
    """Read one file. An image that exists only inside it is written to `embedded_directory`."""
    document = parse_json(data, _Document)
    name, file = find_sidecar_image(source, document.image_path or "", finder)
    if file is None and document.image_data:
        file = _extract_image(document.image_data, source, embedded_directory)
    size = parse_number(document.image_width), parse_number(document.image_height)
    status = Status.UNLABELLED if document.shapes is None else Status.ANNOTATED
    entry_index = labels.add_entry(Entry(source, name, file, *size, position_unit="shape", status=status))
    for position, shape in enumerate(document.shapes or [], 1):
        if shape.shape_type in ("point", "points", "line", "linestrip"):
            labels.drop_box(entry_index, position, f"a {shape.shape_type} encloses no object")
        elif shape.label == "__ignore__":
            labels.add_ignore_region(entry_index, _parse_box(shape), position)
        else:
            is_difficult = parse_bool(shape.difficult) or parse_bool((shape.flags or {}).get("difficult"))
            flag = Flag.DIFFICULT if is_difficult else Flag.NORMAL
            labels.add_named_box(entry_index, _parse_box(shape), shape.label, position, flag, shape.group_id)


def _parse_box(shape: _Shape) -> shapes.Box:
    coordinates = [parse_number(value) for point in shape.points or [] for value in point[:2]]
    if shape.shape_type == "circle" and len(coordinates) == 4:
        radius = math.dist(coordinates[:2], coordinates[2:])
        return shapes.enclose_ellipse(coordinates[0], coordinates[1], radius, radius)
    return shapes.enclose_points(coordinates)


def _extract_image(base64_data: str, source: str, directory: Path) -> str | None:
    """Write an embedded image under `directory` and return its absolute path, or None if it is not valid base64."""
    try:
        content = base64.b64decode(base64_data)
    except binascii.Error, ValueError:
        return None
    suffix = ".png" if content.startswith(b"\x89PNG") else ".jpg"
    file = directory / hashlib.sha256(source.encode() + content).hexdigest()[:16] / f"{names.get_stem(source)}{suffix}"
    if not file.exists() or file.stat().st_size != len(content):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return str(file)
