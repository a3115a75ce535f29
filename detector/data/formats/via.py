"""Reads the VGG Image Annotator's JSON, versions 1 and 2: a saved project or its exported annotations."""

import math
from itertools import chain
from typing import Any

import msgspec

from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.formats.parsing import LabelFileError, parse_json, parse_number
from detector.data.labels import shapes
from detector.data.labels.raw import Entry, RawLabels, Status

FORMAT = "VIA"
_CLASS_ATTRIBUTES = ("class", "label", "category", "type", "name")


class _Region(msgspec.Struct):
    shape_attributes: dict[str, Any] = {}
    region_attributes: dict[str, Any] = {}


class _Image(msgspec.Struct):
    filename: str
    regions: list[_Region | None] | dict[str, _Region | None] = []

    def list_regions(self) -> list[_Region]:
        return list(filter(None, self.regions.values() if isinstance(self.regions, dict) else self.regions))


class _Project(msgspec.Struct):
    images: dict[str, _Image] = msgspec.field(name="_via_img_metadata")


def matches_format(data: bytes, file: str) -> bool:
    return b'"shape_attributes"' in data and b'"regions"' in data


def read_file(data: bytes, source: str, finder: ImageFinder, labels: RawLabels) -> None:
    is_project = b'"_via_img_metadata"' in data
    images = (parse_json(data, _Project).images if is_project else parse_json(data, dict[str, _Image])).values()
    attribute = _find_class_attribute([region for image in images for region in image.list_regions()])
    split = names.parse_label_file_split(source)
    for image in images:
        file = finder.find_image(image.filename, source, split)
        entry = Entry(source, image.filename, file, split=split, position_unit="region", status=Status.LISTED)
        entry_index = labels.add_entry(entry)
        for position, region in enumerate(image.list_regions(), 1):
            if box := _parse_box(region.shape_attributes):
                class_name = _format_attribute(region.region_attributes.get(attribute)) if attribute else "object"
                labels.add_named_box(entry_index, box, class_name, position)
            else:
                labels.drop_box(entry_index, position, f"a {region.shape_attributes.get('name')} encloses no object")


def _find_class_attribute(regions: list[_Region]) -> str | None:
    """Return the user-defined attribute that holds the class. A project with one class often has none."""
    attributes = {
        key.lower(): key
        for region in regions
        for key, value in region.region_attributes.items()
        if _format_attribute(value)
    }
    conventional_name = next((attributes[key] for key in _CLASS_ATTRIBUTES if key in attributes), None)
    if not conventional_name and len(attributes) > 1:
        candidates = ", ".join(attributes.values())
        raise LabelFileError(f'any of the attributes {candidates} may be the class. Rename that one "class"')
    return conventional_name or next(iter(attributes.values()), None)


def _format_attribute(value: object) -> str:
    """Return an attribute's value as text. That of a checkbox attribute is its checked options."""
    if isinstance(value, dict):
        return ", ".join(sorted(option for option, is_checked in value.items() if is_checked))
    return "" if value is None else str(value).strip()


def _parse_box(shape: dict[str, Any]) -> shapes.Box | None:
    def get_values(*keys: str) -> list[float]:
        return [parse_number(shape.get(key)) for key in keys]

    match shape:
        case {"name": "rect"}:
            return shapes.convert_xywh(*get_values("x", "y", "width", "height"))
        case {"name": "circle"}:
            return shapes.enclose_ellipse(*get_values("cx", "cy", "r", "r"))
        case {"name": "ellipse"}:
            x, y, radius_x, radius_y = get_values("cx", "cy", "rx", "ry")
            return shapes.enclose_ellipse(x, y, radius_x, radius_y, math.degrees(parse_number(shape.get("theta", 0))))
        # VIA stores a polygon that was finished without closing it as a polyline.
        case {"name": "polygon" | "polyline", "all_points_x": list(xs), "all_points_y": list(ys)} if len(xs) > 2:
            return shapes.enclose_points(list(map(parse_number, chain(*zip(xs, ys, strict=False)))))
    return None
