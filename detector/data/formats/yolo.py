"""Reads YOLO text labels, as Ultralytics, Darknet, Roboflow, LabelImg, CVAT and Label Studio lay them out."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from detector.data.dataset import Kind, Problem
from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.formats import yolo_classes
from detector.data.formats.parsing import LabelFileError, are_prediction_scores, parse_number
from detector.data.formats.yolo_classes import ClassList
from detector.data.labels import shapes
from detector.data.labels.raw import Entry, RawLabels, ScoredBox, Status

FORMAT = "YOLO"
_DOCUMENTATION_STEMS = ("readme", "license", "licence", "notice")
_MAX_NORMALIZED_VALUE = 2  # a fraction may exceed 1 slightly; a value above this is in pixels
_KEYPOINT_MARGIN = 0.05  # by which a keypoint may lie outside its box, and that box outside the image
_MIN_KEYPOINT_ROWS = 20  # rows of equal length that distinguish keypoints without visibility flags from polygons

type Files = dict[str, list[str]]  # the lines of each label file


@dataclass
class _DirectoryClasses:
    """The classes that apply in one directory. Without a class list, a class is named by its index."""

    class_list: ClassList | None
    labels: dict[str, int]  # by the first word of a row, which is an index or a name


def select_label_files(text_files: list[str], finder: ImageFinder) -> list[str]:
    """Return the text files that are named after an image, and the others in a directory of labels."""
    sidecars = set(filter(finder.is_sidecar, text_files))
    directories = set(map(names.get_directory, sidecars))
    return [
        file
        for file in text_files
        if file in sidecars or (is_label_candidate(file) and _is_in_label_directory(file, directories))
    ]


def is_label_candidate(file: str) -> bool:
    stem = names.get_stem(file).lower()
    is_list = yolo_classes.get_precedence(file) is not None or names.parse_split_name(stem)
    return not is_list and not stem.startswith(_DOCUMENTATION_STEMS)


def _is_in_label_directory(file: str, label_directories: set[str]) -> bool:
    directory = names.get_directory(file)
    parts = directory.lower().split("/")
    return directory in label_directories or any(part == "labels" or part.startswith("obj_") for part in parts)


def find_prediction_files(files: Files) -> set[str]:
    """Return those of one directory's `files` in which every row is a box with a score, and perhaps a track id.

    A row with a score and a track id has as many values as a triangle. It is the former if no row of the directory is
    longer, and each row of that length ends in an integer.
    """
    scored_files = {}
    has_track_ids = True
    for file, lines in files.items():
        rows = []
        for words in filter(None, map(_split_words, lines)):
            if len(words) > 6:
                has_track_ids &= len(words) == 7 and words[6].removeprefix("-").isdecimal()
            if len(words) not in (6, 7) or not 0 <= parse_number(words[5]) <= 1:
                break
            rows.append(words)
        else:
            scored_files[file] = rows
    return {
        file
        for file, rows in scored_files.items()
        if are_prediction_scores(words[5] if len(words) == 6 or has_track_ids else None for words in rows)
    }


def read_predictions(lines: list[str], source: str) -> Iterator[ScoredBox]:
    """Read rows of a class, a box, a score and perhaps a track id. The boxes are fractions of the image's size."""
    image = names.get_stem(source)
    for line_number, line in enumerate(lines, 1):
        if not (words := _split_words(line)):
            continue
        has_score = len(words) == 6 or (len(words) == 7 and words[6].removeprefix("-").isdecimal())
        box = _parse_box(words[1:5], has_keypoints=False) if has_score else None
        if box is None or not 0 <= (score := parse_number(words[5])) <= 1:
            raise LabelFileError(
                f"line {line_number}: {line.strip()[:60]!r} is not a YOLO prediction: class x y width height "
                "confidence, as fractions. Ultralytics writes the confidence with save_conf=True"
            )
        yield ScoredBox(source, line_number, image, words[0], box, score)


def read_files(files: Files, class_lists: list[ClassList], finder: ImageFinder, labels: RawLabels) -> None:
    lists_by_directory = defaultdict(list)
    for class_list in class_lists:
        if class_list.names:
            directory = names.get_directory(class_list.file)
            lists_by_directory[directory].append(_resolve_blank_lines(class_list, files, labels))
    has_keypoints = next((item.has_keypoints for item in class_lists if item.has_keypoints is not None), None)
    if has_keypoints is None and (has_keypoints := _infer_keypoints(files)):
        message = (
            "Long rows are either polygons or boxes with keypoints. All fit keypoints, and were read so. "
            'In data.yaml, kpt_shape decides for keypoints and "task: segment" for polygons.'
        )
        labels.problems.append(Problem(names.get_directory(next(iter(files))) or ".", message, Kind.REPAIRED))
    classes_by_directory: dict[str, _DirectoryClasses] = {}
    for source, lines in files.items():
        directory = names.get_directory(source)
        if directory not in classes_by_directory:
            classes_by_directory[directory] = _select_classes(directory, lists_by_directory, labels)
        _read_file(lines, source, classes_by_directory[directory], bool(has_keypoints), finder, labels)
    if files and not lists_by_directory:
        labels.has_class_order = False
        labels.problems.append(yolo_classes.describe_missing_names(next(iter(files)), class_lists))


def _resolve_blank_lines(class_list: ClassList, files: Files, labels: RawLabels) -> ClassList:
    """YOLO's tools count a blank line in a class list, but the author of the list may not have."""
    blank_index = next((position for position, index in enumerate(class_list.names) if position != index), None)
    if blank_index is None or not class_list.is_line_indexed:
        return class_list
    used_classes = {words[0] for lines in files.values() for line in lines if (words := _split_words(line))}
    compact_list = yolo_classes.remove_gaps(class_list, used_classes)
    outcome = "The labels fit only if blank lines are not counted" if compact_list else "It keeps its class number"
    next_index, next_name = list((compact_list or class_list).names.items())[blank_index]
    message = f"line {blank_index + 1}: is blank. {outcome}, so {next_name} is class {next_index}."
    labels.problems.append(Problem(class_list.file, message, Kind.CLASS))
    return compact_list or class_list


def _infer_keypoints(files: Files) -> bool:
    """Return whether long rows are boxes with keypoints.

    Polygons differ in length, and their first two points seldom form a box that contains all the others.
    """
    lengths = []
    for line in (line for lines in files.values() for line in lines):
        if len(line.split()) > 6 and len(values := list(map(parse_number, _split_words(line)[1:]))) > 5:
            lengths.append(len(values))
            if lengths[0] != len(values) or not (_is_keypoint_row(values, 3) or _is_keypoint_row(values, 2)):
                return False
    return len(lengths) >= _MIN_KEYPOINT_ROWS or (bool(lengths) and _is_keypoint_row(values, 3))


def _is_keypoint_row(values: list[float], stride: int) -> bool:
    """Return whether `values` are a box and keypoints inside it, with `stride` values for each keypoint."""
    x1, y1, x2, y2 = shapes.convert_cxcywh(*values[:4])
    margin = _KEYPOINT_MARGIN
    points = (point for point in zip(values[4::stride], values[5::stride], strict=False) if any(point))
    are_inside = all(x1 - margin <= x <= x2 + margin and y1 - margin <= y <= y2 + margin for x, y in points)
    return are_inside and (len(values) - 4) % stride == 0 and min(x1, y1) >= -margin and max(x2, y2) <= 1 + margin


def _select_classes(
    directory: str, lists_by_directory: dict[str, list[ClassList]], labels: RawLabels
) -> _DirectoryClasses:
    """Use the nearest class list above `directory`. A YAML file takes precedence, as it does in Ultralytics."""
    candidates = [item for ancestor in names.list_ancestors(directory) for item in lists_by_directory.get(ancestor, [])]
    candidates = candidates or [item for class_lists in lists_by_directory.values() for item in class_lists]
    if not candidates:
        return _DirectoryClasses(None, {})
    selected = next((item for item in candidates if names.get_suffix(item.file) in (".yaml", ".yml")), candidates[0])
    nearest_directory = names.get_directory(candidates[0].file)
    for candidate in candidates:
        if candidate.names != selected.names and names.get_directory(candidate.file) == nearest_directory:
            message = f"Names the classes differently from {selected.file}, which was used."
            labels.problems.append(Problem(candidate.file, message, Kind.CLASS))
    labels_by_index = {str(index): labels.add_class(name) for index, name in selected.names.items()}
    labels_by_name = {name: labels_by_index[str(index)] for index, name in selected.names.items()}
    return _DirectoryClasses(selected, labels_by_name | labels_by_index)


def _read_file(
    lines: list[str],
    source: str,
    classes: _DirectoryClasses,
    has_keypoints: bool,
    finder: ImageFinder,
    labels: RawLabels,
) -> None:
    rows = [
        (line_number, words[0], _parse_box(words[1:], has_keypoints))
        for line_number, line in enumerate(lines, 1)
        if (words := _split_words(line))
    ]
    if rows and all(box is None for _, _, box in rows):
        line_number = rows[0][0]
        message = f"line {line_number}: {_describe_invalid_row(lines[line_number - 1])}. The file was not used."
        labels.problems.append(Problem(source, message, Kind.LABEL))
        return
    stem = names.get_stem(source)
    entry = Entry(source, stem, finder.find_image(stem, source), status=Status.ANNOTATED, is_normalized=True)
    entry_index = labels.add_entry(entry)
    for line_number, class_word, box in rows:
        if box is None:
            labels.drop_box(entry_index, line_number, _describe_invalid_row(lines[line_number - 1]))
        elif (label := _resolve_label(class_word, classes, labels)) is not None:
            labels.add_box(entry_index, box, label, line_number)
        elif class_list := classes.class_list:
            reason = f"class {class_word[:40]} is not among the {len(class_list.names)} named in {class_list.file}"
            labels.drop_box(entry_index, line_number, reason)
        else:
            labels.drop_box(entry_index, line_number, f"{class_word[:40]!r} is not a class number")


def _split_words(line: str) -> list[str]:
    line = line.partition("#")[0]
    words = line.split()
    if "," not in line and ";" not in line:
        return words
    if ";" in line:
        return line.replace(";", " ").split()
    # If spaces separate the values, a comma within a word is a decimal comma.
    return [word.rstrip(",") for word in words] if len(words) >= 5 else line.replace(",", " ").split()


def _parse_box(words: list[str], has_keypoints: bool) -> shapes.Box | None:
    try:
        values = list(map(float, words))
    except ValueError:
        values = list(map(parse_number, words))
    if math.isnan(sum(values)):
        return None
    # A fifth value is a track id, or the score of a prediction in a file that a person has edited since.
    if len(values) in (4, 5) or (len(values) > 5 and (has_keypoints or _has_visibility_flags(values))):
        return shapes.convert_cxcywh(*values[:4]) if min(values[2:4]) <= _MAX_NORMALIZED_VALUE else None
    is_polygon = len(values) >= 6 and len(values) % 2 == 0 and max(values) <= _MAX_NORMALIZED_VALUE
    return shapes.enclose_points(values) if is_polygon else None


def _has_visibility_flags(values: list[float]) -> bool:
    """Each keypoint ends with a visibility of 0, 1 or 2, and no polygon has a coordinate of 2."""
    return len(values) % 3 == 1 and 2 in values[6::3] and set(values[6::3]) <= {0, 1, 2}


def _describe_invalid_row(line: str) -> str:
    values = list(map(parse_number, _split_words(line)[1:]))
    if len(values) in (8, 9) and math.isnan(values[7]) and not math.isnan(sum(values[:7])):
        cause = "is a rotated box in DOTA's format, which is not read"
    elif len(values) >= 4 and not math.isnan(sum(values)) and max(values) > _MAX_NORMALIZED_VALUE:
        cause = "is in pixels, but YOLO gives fractions of the image's size"
    else:
        cause = "is neither a YOLO box (class x y width height) nor a polygon (class x y x y x y ...)"
    return f"{line.strip()[:60]!r} {cause}"


def _resolve_label(class_word: str, classes: _DirectoryClasses, labels: RawLabels) -> int | None:
    if class_word in classes.labels:
        return classes.labels[class_word]
    index = parse_number(class_word)
    if not index.is_integer() or index < 0:
        return None
    return classes.labels.get(str(int(index))) if classes.class_list else labels.add_class(int(index))
