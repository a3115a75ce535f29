"""Detects the format of each label file from its content, and dispatches it to its reader."""

import gc
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

import msgspec

from detector.data.dataset import Kind, Problem, Progress
from detector.data.files import label_archives, names
from detector.data.files.finder import ImageFinder
from detector.data.files.tree import FileTree
from detector.data.formats import (
    coco,
    createml,
    cvat,
    hugging_face,
    kitti,
    label_studio,
    labelme,
    tables,
    unsupported,
    via,
    voc,
    yolo,
    yolo_classes,
    yolo_ndjson,
)
from detector.data.formats.parsing import LabelFileError, PredictionsError, decode_lines, parse_json, parse_xml
from detector.data.formats.yolo_classes import ClassList
from detector.data.labels.raw import RawLabels

# Each has FORMAT, `matches_format(data, file)` and `read_file(data, source, finder, labels)`. The first match reads.
JSON_READERS = (hugging_face, yolo_ndjson, label_studio, via, createml, coco)
# In order of precedence where several label the same images.
READERS = (voc, coco, cvat, yolo, yolo_ndjson, labelme, kitti, tables, label_studio, hugging_face, createml, via)
FORMAT_NAMES = f"{', '.join(reader.FORMAT for reader in READERS[:-1])} or {READERS[-1].FORMAT}"
_READERS_WITH_CLASS_ORDER = (coco, cvat, yolo, yolo_ndjson)
_TABLE_SUFFIXES = (".csv", ".tsv")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_SAMPLE_SIZE = 20  # text files that decide the format of their directory
_PREDICTIONS_NOTE = "Predictions are never read as ground truth."


@dataclass
class ReadResult:
    """The content of all label files of a dataset."""

    by_reader: dict[ModuleType, RawLabels] = field(
        default_factory=lambda: {
            reader: RawLabels(reader.FORMAT, reader in _READERS_WITH_CLASS_ORDER) for reader in READERS
        }
    )
    class_lists: list[ClassList] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # Errors in files that cover many images. Continuing without one would lose a split or the class names.
    fatal_problems: list[tuple[RawLabels, Problem]] = field(default_factory=list)
    unsupported_files: list[Problem] = field(default_factory=list)  # reported only if some image has no labels

    @property
    def formats(self) -> list[RawLabels]:
        return list(self.by_reader.values())


def is_annotation_file(file: str | None) -> bool:
    """Return False for None, and for data.yaml, obj.data, train.txt and classes.txt, which select a whole dataset."""
    if file is None or yolo_classes.get_precedence(file) is not None:
        return False
    return not (names.get_suffix(file) == ".txt" and names.parse_split_name(names.get_stem(file)))


def read_labels(tree: FileTree, finder: ImageFinder, embedded_directory: Path, progress: Progress) -> ReadResult:
    """Read every label file of `tree`, or only the annotation file that the user selected.

    embedded_directory: where images that exist only inside a label file are written.
    """
    result = ReadResult()
    if tree.selected_file and is_annotation_file(tree.selected_file):
        files = [tree.selected_file]
        documents = files
    else:
        label_archives.add_label_archives(tree, progress)
        files = tree.other_files
        documents = tree.list_by_suffix(".json", ".xml", *_JSON_LINES_SUFFIXES, *_TABLE_SUFFIXES)
    voc.read_class_order(tree, result.by_reader[voc])
    other_task_files = coco.find_other_task_files(documents)
    with _disable_garbage_collection():
        for index, file in enumerate(documents):
            progress("Reading labels", index, len(documents))
            suffix = names.get_suffix(file)
            if file in other_task_files:
                message = "Labels for another COCO task. The instances files beside it were used."
                result.by_reader[coco].problems.append(Problem(file, message, Kind.UNUSED))
            elif suffix in _TABLE_SUFFIXES or not (suffix == ".txt" or unsupported.describe_by_suffix(file)):
                _read_document(file, tree, finder, embedded_directory, result)
        voc.convert_to_zero_based(result.by_reader[voc])
        text_files = yolo.select_label_files([file for file in files if names.get_suffix(file) == ".txt"], finder)
        if text_files or result.by_reader[hugging_face].entries:
            _read_class_lists(tree, set(text_files), result)
            yolo_classes.apply_class_names(result.by_reader[hugging_face], result.class_lists)
            _read_text_files(text_files, tree, finder, result, progress)
    for labels in result.formats:
        labels.expand_ignore_regions()
    for file in files:
        if names.get_suffix(file) not in _TABLE_SUFFIXES and (description := unsupported.describe_by_suffix(file)):
            result.unsupported_files.append(Problem(file, description, Kind.UNUSED))
    return result


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Parsing creates millions of objects and no reference cycles. The cycle collector would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read_document(
    file: str, tree: FileTree, finder: ImageFinder, embedded_directory: Path, result: ReadResult
) -> None:
    """Read one JSON, XML or CSV file."""
    labels = result.by_reader
    suffix = names.get_suffix(file)
    is_sidecar = finder.is_sidecar(file)
    multi_image_reader = None  # set if the file covers many images, which makes an error in it fatal
    description = None  # set if the file is in an unsupported format
    try:
        data = tree.read_bytes(file)
        # Without its null bytes, a UTF-16 file is recognized, and its reader reports the encoding.
        ascii_data = data.replace(b"\0", b"") if b"\0" in data[:4] else data
        if suffix in _TABLE_SUFFIXES:
            multi_image_reader = tables
            if not tables.read_file(data, file, finder, labels[tables]):
                description = unsupported.describe_by_suffix(file)
        elif suffix == ".xml" or ascii_data[:64].lstrip().startswith(b"<"):
            multi_image_reader = cvat if b"<annotations" in ascii_data[:4096] else None
            _read_xml(data, file, finder, result)
        elif labelme.matches_format(ascii_data):
            labelme.read_file(data, file, finder, labels[labelme], embedded_directory)
        elif reader := next((reader for reader in JSON_READERS if reader.matches_format(ascii_data, file)), None):
            multi_image_reader = None if is_sidecar and reader is createml else reader
            reader.read_file(data, file, finder, labels[reader])
        else:
            description = unsupported.describe_by_content(ascii_data)
            if suffix not in _JSON_LINES_SUFFIXES:
                # It may be a label file whose keys were lost by truncation, which parsing reveals.
                has_split_name = names.find_split_in_path(names.get_file_name(file))
                multi_image_reader = coco if has_split_name and not is_sidecar and not description else None
                parse_json(data, msgspec.Raw)
    except PredictionsError:
        result.problems.append(Problem(file, f"Holds a model's predictions. {_PREDICTIONS_NOTE}", Kind.UNUSED))
    except (LabelFileError, OSError) as error:
        if multi_image_reader is None:
            result.problems.append(_describe_unused_file(file, error))
        else:
            problem = Problem(file, f"{_describe_error(error)}.", Kind.LABEL)
            result.fatal_problems.append((labels[multi_image_reader], problem))
    else:
        if description:
            result.unsupported_files.append(Problem(file, description, Kind.UNUSED))


def _describe_error(error: LabelFileError | OSError) -> str:
    return f"cannot be read ({error.strerror})" if isinstance(error, OSError) else str(error)


def _describe_unused_file(file: str, error: LabelFileError | OSError) -> Problem:
    return Problem(file, f"{_describe_error(error)}. The file was not used.", Kind.LABEL)


def _read_xml(data: bytes, file: str, finder: ImageFinder, result: ReadResult) -> None:
    root = parse_xml(data)
    if cvat.matches_format(root):
        cvat.read_file(root, file, finder, result.by_reader[cvat])
    elif voc.matches_format(root):
        voc.read_file(root, file, finder, result.by_reader[voc])
    elif finder.is_sidecar(file):
        raise LabelFileError(f"line {root.sourceline}: <{root.tag}> is not a Pascal VOC <annotation>")


def _read_text_files(
    files: list[str], tree: FileTree, finder: ImageFinder, result: ReadResult, progress: Progress
) -> None:
    """Read YOLO and KITTI files. An empty file is valid in both, so the format is decided for each directory."""
    files_by_directory: dict[str, yolo.Files] = defaultdict(dict)
    for index, file in enumerate(files):
        progress("Reading labels", index, len(files))
        try:
            files_by_directory[names.get_directory(file)][file] = decode_lines(tree.read_bytes(file))
        except (LabelFileError, OSError) as error:
            result.by_reader[yolo].problems.append(_describe_unused_file(file, error))
    yolo_files: yolo.Files = {}
    for directory_files in files_by_directory.values():
        samples = [lines for lines in directory_files.values() if lines][:_SAMPLE_SIZE]
        if samples and all(map(kitti.is_calibration, samples)):
            continue
        if 2 * sum(map(kitti.matches_format, samples)) < max(len(samples), 1):
            yolo_files |= _remove_predictions(directory_files, yolo.find_prediction_files(directory_files), result)
            continue
        kitti_files = _remove_predictions(directory_files, kitti.find_prediction_files(directory_files), result)
        for file, lines in kitti_files.items():
            try:
                kitti.read_file(lines, file, finder, result.by_reader[kitti])
            except LabelFileError as error:
                result.problems.append(_describe_unused_file(file, error))
    yolo.read_files(yolo_files, result.class_lists, finder, result.by_reader[yolo])


def _remove_predictions(files: yolo.Files, prediction_files: set[str], result: ReadResult) -> yolo.Files:
    """Return one directory's label files. An empty file beside predictions may mean that a model found nothing."""
    if not prediction_files:
        return files
    other_count = len(prediction_files) - 1
    subject = f"It and {other_count:,} more in its directory hold" if other_count else "Holds"
    message = f"{subject} a model's predictions: every row has a score. {_PREDICTIONS_NOTE}"
    result.problems.append(Problem(min(prediction_files), message, Kind.UNUSED))
    return {file: lines for file, lines in files.items() if file not in prediction_files and any(map(str.strip, lines))}


def _read_class_lists(tree: FileTree, label_files: set[str], result: ReadResult) -> None:
    ranked_files = [
        (rank, file) for file in tree.other_files if (rank := yolo_classes.get_precedence(file)) is not None
    ]
    for _, file in sorted(ranked_files):
        try:
            if file not in label_files and (class_list := yolo_classes.read_class_list(tree, file)):
                result.class_lists.append(class_list)
        except (LabelFileError, OSError) as error:
            problem = Problem(file, f"{_describe_error(error)}.", Kind.LABEL)
            result.fatal_problems.append((result.by_reader[yolo], problem))
    # A project often has several. The one that the user selected comes first, then the one that a .data file names.
    class_lists = result.class_lists
    class_lists.sort(key=lambda item: item.file != tree.selected_file)
    referenced_name = next((item.names_file for item in class_lists if item.names_file), "")
    class_lists.sort(
        key=lambda item: (item.file != tree.selected_file, names.get_file_name(item.file) != referenced_name)
    )
