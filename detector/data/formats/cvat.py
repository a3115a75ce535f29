"""Reads CVAT XML 1.1, for images and for video frames."""

from detector.data.dataset import Flag
from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.formats.parsing import Element, parse_bool, parse_number
from detector.data.labels import shapes
from detector.data.labels.raw import Entry, RawLabels, Status

FORMAT = "CVAT XML"


def matches_format(root: Element) -> bool:
    return root.tag == "annotations" and (root.find("image[@name]") is not None or root.find("track") is not None)


def read_file(root: Element, source: str, finder: ImageFinder, labels: RawLabels) -> None:
    for label in root.iterfind("meta//labels/label"):
        if (name := label.findtext("name", "").strip()) and label.findtext("type") not in ("tag", "points", "skeleton"):
            labels.add_class(name)
    file_split = names.parse_label_file_split(source)
    task_subset = root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""

    def add_image(name: str, subset: str | None, width: str | None, height: str | None) -> int:
        split = names.find_split_in_path(subset or task_subset, strict=True) or file_split
        name = f"{subset}/{name}" if subset else name  # a project has a directory for each subset
        file = finder.find_image(name, source, split)
        size = parse_number(width), parse_number(height)
        return labels.add_entry(Entry(source, name, file, *size, split, status=Status.LISTED))

    for image in root.iterfind("image"):
        entry_index = add_image(image.get("name", ""), image.get("subset"), image.get("width"), image.get("height"))
        for shape in image:
            _add_shape(shape, shape.get("label", ""), entry_index, labels)

    frame_size = root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height")
    frame_entries: dict[tuple[str, str | None], int] = {}
    for track in root.iterfind("track"):
        # CVAT ends every track with an outside shape on the next frame, which nobody need have seen.
        for shape in (shape for shape in track if not parse_bool(shape.get("outside"))):
            frame = f"frame_{shape.get('frame', '').zfill(6)}", track.get("subset")
            if frame not in frame_entries:
                frame_entries[frame] = add_image(*frame, *frame_size)
            _add_shape(shape, track.get("label", ""), frame_entries[frame], labels)


def _add_shape(shape: Element, class_name: str, entry_index: int, labels: RawLabels) -> None:
    box = _parse_box(shape)
    if box is None:
        labels.drop_box(entry_index, shape.sourceline, f"a <{shape.tag}> encloses no object")
        return
    is_difficult = any(child.get("name") == "difficult" and parse_bool(child.text) for child in shape)
    flag = Flag.DIFFICULT if is_difficult else Flag.NORMAL
    is_part = shape.tag in ("polygon", "mask") and shape.get("group_id", "0") != "0"
    labels.add_named_box(
        entry_index, box, class_name, shape.sourceline, flag, shape.get("group_id") if is_part else None
    )


def _parse_box(shape: Element) -> shapes.Box | None:
    def get_values(*keys: str) -> list[float]:
        return [parse_number(shape.get(key)) for key in keys]

    degrees = parse_number(shape.get("rotation", 0))
    match shape.tag:
        case "box":
            return shapes.enclose_rotated_box(get_values("xtl", "ytl", "xbr", "ybr"), degrees)
        case "ellipse":
            x, y, radius_x, radius_y = get_values("cx", "cy", "rx", "ry")
            return shapes.enclose_ellipse(x, y, radius_x, radius_y, degrees)
        case "mask":
            return shapes.convert_xywh(*get_values("left", "top", "width", "height"))
        case "polygon":
            return shapes.enclose_points(list(map(parse_number, shape.get("points", "").replace(";", ",").split(","))))
    return None
