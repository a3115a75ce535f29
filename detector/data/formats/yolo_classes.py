"""Reads the files that name YOLO's classes: data.yaml, *.names, classes.txt and Label Studio's notes.json."""

from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from detector.data.dataset import Kind, Problem
from detector.data.files import names
from detector.data.files.tree import FileTree
from detector.data.formats.parsing import LabelFileError, decode_lines, parse_json, parse_number
from detector.data.labels.raw import RawLabels

_LIST_FILE_NAMES = (
    "classes.txt",
    "_classes.txt",
    "predefined_classes.txt",
    "names.txt",
    "labels.txt",
    "class_names.txt",
    "notes.json",
)
_MAX_YAML_BYTES = 2**22


@dataclass
class ClassList:
    """The content of one class list or dataset configuration."""

    file: str
    names: dict[int, str]
    has_keypoints: bool | None = None  # whether long rows are boxes with keypoints or polygons; None if unspecified
    splits: dict[str, list[str]] = field(default_factory=dict)  # the directories or list files of each split
    names_file: str = ""  # a Darknet .data file only refers to the names
    is_line_indexed: bool = False  # a class's index is that of its line, so a blank line leaves a gap


def get_precedence(file: str) -> int | None:
    """Return the rank of a class list among those of its directory, lowest first, or None for any other file."""
    name = names.get_file_name(file).lower()
    suffix = names.get_suffix(file)
    if suffix in (".yaml", ".yml"):
        return 0 if names.strip_suffix(name) in ("data", "dataset") else 1
    if suffix in (".names", ".labels", ".data"):
        return 2 if names.strip_suffix(name) == "obj" else 3
    return 4 + _LIST_FILE_NAMES.index(name) if name in _LIST_FILE_NAMES else None


def read_class_list(tree: FileTree, file: str) -> ClassList | None:
    """Return the content of `file`, or None if it is not a class list after all."""
    data = tree.read_bytes(file)
    suffix = names.get_suffix(file)
    if suffix in (".yaml", ".yml"):
        return _read_yaml(data, file) if b"names" in data.replace(b"\0", b"") else None
    if suffix == ".json":
        categories = parse_json(data, dict).get("categories")
        items = categories if type(categories) is list else []
        pairs = [(item.get("id"), item.get("name")) for item in items if isinstance(item, dict)]
        return ClassList(file, parse_class_names(pairs)) if pairs else None
    if suffix == ".data":
        return _read_darknet_data(data, file) if b"classes" in data[:4096] else None
    return ClassList(file, parse_class_names(list(enumerate(map(str.strip, decode_lines(data))))), is_line_indexed=True)


def parse_class_names(pairs: list[tuple[Any, Any]]) -> dict[int, str]:
    """Return the valid (index, name) pairs as a dictionary, sorted by index."""
    named_pairs = [(parse_number(index), name) for index, name in pairs if isinstance(name, str) and name.strip()]
    return dict(sorted((int(index), name) for index, name in named_pairs if index.is_integer()))


def remove_gaps(class_list: ClassList, used_classes: set[str]) -> ClassList | None:
    """Return the list without its blank lines, if only that names every index in `used_classes`, or else None."""
    used_indices = {int(word) for word in used_classes if word.isdecimal()}
    compact_names = dict(enumerate(class_list.names.values()))
    is_needed = not used_indices <= class_list.names.keys() and used_indices <= compact_names.keys()
    return replace(class_list, names=compact_names) if is_needed else None


def apply_class_names(labels: RawLabels, class_lists: list[ClassList]) -> None:
    """Name the classes of a format whose files hold only class indices."""
    if not labels.classes or not all(name.isdecimal() for name in labels.classes):
        return
    class_names = next((class_list.names for class_list in class_lists if class_list.names), {})
    named_classes = {class_names.get(int(index), ""): label for index, label in labels.classes.items()}
    if "" in named_classes or len(named_classes) < len(labels.classes):
        labels.problems.append(describe_missing_names(labels.entries[0].source, class_lists))
    else:
        labels.classes = named_classes


def describe_missing_names(source: str, class_lists: list[ClassList]) -> Problem:
    file = names.get_directory(source) or "."
    cause = "No data.yaml, classes.txt or .names file was found"
    if class_list := next((item for item in class_lists if names.get_suffix(item.file) != ".data"), None):
        file = class_list.file
        state = (
            "does not fit the labels"
            if class_list.names
            else "is empty"
            if class_list.is_line_indexed
            else "has no names"
        )
        cause = f"{names.get_file_name(file)} {state}"
    return Problem(file, f"{cause}, so classes are called by their numbers.", Kind.CLASS)


def _read_darknet_data(data: bytes, file: str) -> ClassList:
    values = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in decode_lines(data))}
    splits = {split: [values[key]] for key, split in (("train", "train"), ("valid", "val")) if values.get(key)}
    names_file = names.get_file_name(values.get("names", "").replace("\\", "/"))
    return ClassList(file, {}, splits=splits, names_file=names_file)


def _read_yaml(data: bytes, file: str) -> ClassList | None:
    if len(data) > _MAX_YAML_BYTES:
        raise LabelFileError(f"larger than the limit of {_MAX_YAML_BYTES // 2**20} MB for a YAML file")
    try:
        # BaseLoader creates only strings, lists and mappings, so a class called "no" or "007" keeps its name.
        document = yaml.load(data, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise LabelFileError(f"line {line_number}: not valid YAML ({error.problem})") from None
    except yaml.YAMLError, RecursionError:
        raise LabelFileError("not valid YAML in UTF-8") from None
    if not isinstance(document, dict) or "names" not in document:
        return None
    items = document["names"]
    pairs = items.items() if isinstance(items, dict) else enumerate(items) if isinstance(items, list) else ()
    splits = {split: _list_strings(value) for key, value in document.items() if (split := names.parse_split_name(key))}
    has_keypoints = True if "kpt_shape" in document else False if document.get("task") in ("segment", "obb") else None
    return ClassList(file, parse_class_names(list(pairs)), has_keypoints, splits)


def _list_strings(value: object) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str) and item]
