"""Reads Pascal VOC XML, one file for each image, and the LabelMe web tool's XML, which differs only in its shapes."""

from collections.abc import Sequence

import numpy as np

from detector.data.dataset import Flag, Kind, Problem
from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.files.tree import FileTree
from detector.data.formats.parsing import Element, LabelFileError, decode_lines, parse_bool, parse_number
from detector.data.labels import shapes
from detector.data.labels.raw import Entry, RawLabels, Status

FORMAT = "Pascal VOC"
CLASS_LIST_FILE = "classes.names"  # the XML files record neither the order of the classes nor those without boxes
_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


def matches_format(root: Element) -> bool:
    return root.tag == "annotation" or root.find("object/bndbox") is not None


def read_class_order(tree: FileTree, labels: RawLabels) -> None:
    """Add the classes of each CLASS_LIST_FILE beside an `Annotations` directory. Call it before `read_file`."""
    class_files = [file for file in tree.other_files if names.get_file_name(file) == CLASS_LIST_FILE]
    for file in sorted(class_files):
        annotations_prefix = f"{file.removesuffix(CLASS_LIST_FILE)}Annotations/"
        if not any(other.startswith(annotations_prefix) for other in tree.other_files):
            continue
        try:
            class_names = list(filter(str.strip, decode_lines(tree.read_bytes(file))))
        except LabelFileError, OSError:
            labels.problems.append(Problem(file, "Cannot be read, so classes are sorted by name.", Kind.CLASS))
            continue
        labels.has_class_order = True
        for name in class_names:
            labels.add_class(name)


def read_file(root: Element, source: str, finder: ImageFinder, labels: RawLabels) -> None:
    size = _get_child_texts(root.find("size")) or _get_child_texts(root.find("imagesize"))
    width = parse_number(size.get("width") or size.get("ncols"))
    height = parse_number(size.get("height") or size.get("nrows"))
    name, file = find_sidecar_image(source, root.findtext("filename") or "", finder)
    is_one_based = "VOC" in f"{root.findtext('source/annotation')}{root.findtext('source/database')}"
    entry = Entry(source, name, file, width, height, status=Status.ANNOTATED, is_one_based=is_one_based)
    entry_index = labels.add_entry(entry)
    objects = list(root.iter("object"))
    for element in objects:
        _add_object(element, entry_index, labels)
    if not objects:
        for element in (element for element in root.iter() if str(element.tag).lower().endswith("xmin")):
            labels.drop_box(entry_index, element.sourceline, "the box is not inside an <object>")


def _add_object(element: Element, entry_index: int, labels: RawLabels) -> None:
    fields = _get_child_texts(element)
    if parse_bool(fields.get("deleted")):
        return
    flag = Flag.DIFFICULT if parse_bool(fields.get("difficult")) else Flag.NORMAL
    flag = Flag.CROWD if parse_bool(fields.get("iscrowd")) else flag
    boxes = _parse_boxes(element)
    if not boxes:
        labels.drop_box(entry_index, element.sourceline, "the object has no <bndbox>")
    # CVAT gives a rotation as an attribute.
    degrees = element.findtext("attributes/attribute[name='rotation']/value") if "attributes" in fields else 0
    for box, line_number in boxes:
        enclosing_box = shapes.enclose_rotated_box(box, parse_number(degrees or 0))
        labels.add_named_box(entry_index, enclosing_box, fields.get("name"), line_number, flag)


def convert_to_zero_based(labels: RawLabels) -> None:
    """Shift boxes in the devkit's convention, in which a box around an entire 64 x 48 image is 1, 1, 64, 48.

    Many tools write 0, 0, 64, 48 instead. So a file is shifted only if it names VOC as its source, or if all
    coordinates of the dataset are integers, the minimum is 1, and some box ends at its image's size.
    """
    boxes = labels.rows["box"]
    entry_indices = labels.rows["entry"].astype(np.intp)
    is_one_based = np.array([entry.is_one_based for entry in labels.entries], bool)[entry_indices]
    sizes = np.array([(entry.width, entry.height) for entry in labels.entries]).reshape(-1, 2)[entry_indices]
    is_undecided = ~is_one_based & np.isfinite(boxes).all(axis=1)
    values = boxes[is_undecided]
    if len(values) and values.min() == 1 and not (values % 1).any() and (values[:, 2:] == sizes[is_undecided]).any():
        is_one_based |= (boxes[:, 2:] > boxes[:, :2]).all(axis=1)  # a box of zero area stays so, and is dropped
    boxes[is_one_based, :2] -= 1


def find_sidecar_image(source: str, declared_name: str, finder: ImageFinder) -> tuple[str, str | None]:
    """Return the name and the file of the image that the one-image label file `source` belongs to.

    The label file's own name takes precedence, because `declared_name` goes stale when both files are renamed.
    """
    stem = names.get_stem(source)
    declared_name = names.get_file_name(declared_name.strip().replace("\\", "/"))
    differs = names.get_image_stem(declared_name) != names.get_image_stem(stem)
    name = stem if differs and (finder.has_name(stem) or not declared_name) else declared_name
    return name, finder.find_image(name, source)


def _get_child_texts(element: Element | None) -> dict[str, str | None]:
    return {} if element is None else {child.tag: child.text for child in element}


def _parse_boxes(element: Element) -> list[tuple[Sequence[float], int]]:
    """Return an object's own boxes with their line numbers. Its <part>s, such as a person's hands, are not objects."""
    if boxes := list(element.iterchildren("bndbox")) or element.findall("segm/box"):
        return [
            (tuple(map(parse_number, map(_get_child_texts(box).get, _CORNER_TAGS))), box.sourceline) for box in boxes
        ]
    coordinates = [parse_number(point.findtext(axis)) for point in element.iterfind("polygon/pt") for axis in "xy"]
    return [(shapes.enclose_points(coordinates), element.sourceline)] if coordinates else []
