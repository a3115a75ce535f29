"""Reads Label Studio's JSON and JSON-MIN exports. Coordinates are percentages of the image size."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from detector.data.dataset import Kind, Problem
from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.formats.parsing import LabelFileError, PredictionsError, parse_json, parse_number
from detector.data.labels import shapes
from detector.data.labels.raw import Entry, RawLabels, Status

FORMAT = "Label Studio"
_CLASS_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_SHAPE_KEYS = frozenset({"x", "points", "rle"})


class _Result(msgspec.Struct):
    id: str | int | None = None
    value: dict[str, Any] = {}
    to_name: str | None = None
    item_index: int | None = None
    original_width: Any = None
    original_height: Any = None


class _Annotation(msgspec.Struct):
    result: list[_Result] = []
    was_cancelled: bool | None = False
    ground_truth: bool | None = False
    updated_at: str | None = None


class _Region(NamedTuple):
    values: dict[str, Any]  # the shape, its class and the image size
    tag: str  # the name of its Image tag. JSON-MIN gives only that of its labelling control.
    page: int | None = None  # its index in a list of images


@dataclass
class _Task:
    id: object
    images: dict[str, list[str]]  # the image names in each data field
    regions: list[_Region] | None  # None if no annotation was submitted


def matches_format(data: bytes, file: str) -> bool:
    is_list = b"[" in data[:64].partition(b"{")[0]
    return is_list and any(key in data for key in (b'"original_width"', b'"rectanglelabels"', b'"polygonlabels"'))


def read_file(data: bytes, source: str, finder: ImageFinder, labels: RawLabels) -> None:
    records = parse_json(data, list[dict[str, Any]])
    tasks = [_parse_task(record, source, labels) for record in records if "data" in record]
    tasks += _parse_minimal_tasks([record for record in records if "data" not in record], source, labels)
    if all(task.regions is None for task in tasks) and any(record.get("predictions") for record in records):
        raise PredictionsError
    split = names.parse_label_file_split(source)
    fields_by_tag = _match_tags_to_fields(tasks, finder)
    for task in tasks:
        # A field that no region of the file refers to, such as a thumbnail's URL, was not offered for labelling.
        fields = [field for field in task.images if field in fields_by_tag.values()] or list(task.images)[:1]
        regions_by_image = _assign_regions(task, fields_by_tag)
        if regions_by_image is None and task.regions:
            message = (
                f"task {task.id}: has several images, and does not say which one each region is on. They are kept as "
                "unlabelled. Export as JSON, with each Image tag named after its data field."
            )
            labels.problems.append(Problem(source, message, Kind.LABEL))
        status = Status.UNLABELLED if regions_by_image is None else Status.ANNOTATED
        for name in dict.fromkeys(name for field in fields for name in task.images[field]):
            file = finder.find_image(name, source, split)
            entry = Entry(source, name, file, split=split, position_unit="region", status=status, is_normalized=True)
            _add_regions((regions_by_image or {}).get(name, []), labels.add_entry(entry), labels)


def _add_regions(regions: list[_Region], entry_index: int, labels: RawLabels) -> None:
    for position, region in enumerate(regions, 1):
        class_names = next((region.values[key] for key in _CLASS_KEYS if region.values.get(key)), "")
        class_name = ", ".join(map(str, class_names)) if type(class_names) is list else class_names
        if box := _parse_box(region.values):
            labels.add_named_box(entry_index, box, class_name, position)
        else:
            labels.drop_box(entry_index, position, "only rectangles, polygons and ellipses are read")


def _parse_task(record: dict[str, Any], source: str, labels: RawLabels) -> _Task:
    task = _Task(record.get("id"), _find_image_fields(record["data"] if type(record["data"]) is dict else record), None)
    try:
        annotations = msgspec.convert(record.get("annotations") or record.get("completions") or [], list[_Annotation])
    except msgspec.ValidationError as error:
        raise LabelFileError(f"task {task.id}: unexpected content ({error})") from None
    if not (submitted := [annotation for annotation in annotations if not annotation.was_cancelled]):
        return task
    selected = max(reversed(submitted), key=lambda item: (bool(item.ground_truth), item.updated_at or ""))
    if len(submitted) > 1:
        criterion = "the one marked as ground truth" if selected.ground_truth else "the latest"
        labels.problems.append(_describe_selection(source, task.id, len(submitted), criterion))
    # A shape and its class can be two results with one id. A result without a size applies to the entire image.
    regions: dict[object, _Region] = {}
    for index, result in enumerate(selected.result):
        if result.original_width or result.value.keys() & _SHAPE_KEYS:
            size = {"original_width": result.original_width, "original_height": result.original_height}
            region = _Region(size, result.to_name or "", result.item_index)
            regions.setdefault(result.id or (index,), region).values.update(result.value)
    task.regions = list(regions.values())
    return task


def _parse_minimal_tasks(records: list[dict[str, Any]], source: str, labels: RawLabels) -> list[_Task]:
    """Parse JSON-MIN, which has a record for each annotation. A task without one has a null annotation_id."""
    records_by_task = defaultdict(list)
    for record in records:
        records_by_task[repr((record.get("id"), _find_image_fields(record)))].append(record)
    tasks = []
    for task_records in records_by_task.values():
        task = _Task(task_records[0].get("id"), _find_image_fields(task_records[0]), None)
        submitted = [
            record
            for record in task_records
            if not record.get("was_cancelled") and (record.get("annotation_id") or _list_minimal_regions(record))
        ]
        if submitted:
            latest = max(reversed(submitted), key=lambda record: str(record.get("updated_at") or ""))
            task.regions = _list_minimal_regions(latest)
        if len(submitted) > 1:
            labels.problems.append(_describe_selection(source, task.id, len(submitted), "the latest"))
        tasks.append(task)
    return tasks


def _list_minimal_regions(record: dict[str, Any]) -> list[_Region]:
    return [
        _Region(item, control_name)
        for control_name, items in record.items()
        if isinstance(items, list)
        for item in items
        if isinstance(item, dict) and item.keys() & _SHAPE_KEYS
    ]


def _describe_selection(source: str, task_id: object, count: int, criterion: str) -> Problem:
    return Problem(source, f"task {task_id}: has {count} annotations. Only {criterion} was used.", Kind.UNUSED)


def _find_image_fields(data: dict[str, Any]) -> dict[str, list[str]]:
    """Return the fields that name an image or a list of images, with "image" first."""
    fields = {key: value if type(value) is list else [value] for key, value in data.items()}
    fields = {key: values for key, values in fields.items() if values and all(type(item) is str for item in values)}
    image_keys = [key for key, values in fields.items() if _is_image_path(values[0]) or (key == "image" and values[0])]
    image_fields: dict[str, list[str]] = {}
    for key in sorted(image_keys, key=lambda key: key != "image") or list(fields)[:1]:
        # A field such as "filename" may only repeat the name of an uploaded image.
        if not any(_is_file_name_of(fields[key][0], images[0]) for images in image_fields.values()):
            image_fields[key] = fields[key]
    return image_fields or {"": [""]}


def _is_file_name_of(name: str, url: str) -> bool:
    return "/" not in name and "/" in url and url.endswith((f"/{name}", f"-{name}", f"={name}"))


def _is_image_path(value: str) -> bool:
    return names.has_image_suffix(value) or names.has_image_suffix(value.partition("?")[0])


def _match_tags_to_fields(tasks: list[_Task], finder: ImageFinder) -> dict[str, str]:
    """Return the data field that each tag shows, where that can be inferred. The export omits the configuration."""
    tags = {region.tag for task in tasks for region in task.regions or []}
    fields = {field for task in tasks for field in task.images}
    present_fields = {
        field
        for task in (tasks if len(fields) > 1 else [])
        for field, images in task.images.items()
        if finder.has_name(images[0].partition("?d=")[2] or images[0].partition("?")[0])
    }
    if len(tags) > 1 and present_fields != {"image"}:
        present_fields = set()  # another tag may show a field whose images are missing
    fields_by_tag = {}
    for tag in tags:
        # The tag "img-left" shows the field "left_url", and "label2" labels "image2".
        related_fields = {
            field for field in fields if _extract_tokens(tag) & _extract_tokens(field, exclude=fields - {field})
        }
        for candidates in (fields & {tag}, fields, related_fields, present_fields):
            if len(candidates) == 1:
                fields_by_tag[tag] = next(iter(candidates))
                break
    return fields_by_tag


def _extract_tokens(name: str, exclude: frozenset[str] | set[str] = frozenset()) -> set[str]:
    """Return the words and numbers in `name` that are specific to it: not generic, and in no name of `exclude`."""
    tokens = {*names.list_words(name), *re.findall(r"\d+", name)} - names.IMAGE_DIRECTORIES
    return tokens.difference(*map(_extract_tokens, exclude))


def _assign_regions(task: _Task, fields_by_tag: dict[str, str]) -> dict[str, list[_Region]] | None:
    """Return the regions on each image, or None if the task has no annotation or a region's image is unknown."""
    if task.regions is None:
        return None
    regions_by_image = defaultdict(list)
    for region in task.regions:
        field = next(iter(task.images)) if len(task.images) == 1 else fields_by_tag.get(region.tag, "")
        pages = task.images.get(field, [])
        page = 0 if len(pages) == 1 else region.page
        if page is None or not 0 <= page < len(pages):
            return None
        regions_by_image[pages[page]].append(region)
    return regions_by_image


def _parse_box(values: dict[str, Any]) -> shapes.Box | None:
    """Return the box in fractions of the image size. Rotations are computed with the image's aspect ratio applied."""
    degrees = parse_number(values.get("rotation") or 0)
    aspect_ratio = 1.0
    if degrees:
        aspect_ratio = parse_number(values.get("original_width")) / (parse_number(values.get("original_height")) or 1)
    x = parse_number(values.get("x")) * aspect_ratio
    y = parse_number(values.get("y"))
    match values:
        case {"points": list(points)} if all(type(point) is list for point in points):
            box = shapes.enclose_points([parse_number(value) for point in points for value in point[:2]])
            aspect_ratio = 1
        case {"radiusX": radius_x, "radiusY": radius_y}:
            box = shapes.enclose_ellipse(x, y, parse_number(radius_x) * aspect_ratio, parse_number(radius_y), degrees)
        case {"width": width, "height": height}:
            cos, sin = shapes.compute_cos_sin(degrees)  # the rotation is clockwise, about the first corner
            offsets = [(dx, dy) for dx in (0, parse_number(width) * aspect_ratio) for dy in (0, parse_number(height))]
            corners = [(x + dx * cos - dy * sin, y + dx * sin + dy * cos) for dx, dy in offsets]
            box = shapes.enclose_points([value for corner in corners for value in corner])
        case _:
            return None
    x_scale = 100 * (aspect_ratio or 1)
    return box[0] / x_scale, box[1] / 100, box[2] / x_scale, box[3] / 100
