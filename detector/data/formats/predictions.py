"""Reads a model's predictions from YOLO, KITTI or CSV files, before they are matched to a dataset."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from detector.data.files import names
from detector.data.files.tree import FileTree
from detector.data.formats import kitti, tables, yolo, yolo_classes
from detector.data.formats.parsing import LabelFileError, decode_lines
from detector.data.labels.raw import ScoredBox
from detector.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv")
_SAMPLE_SIZE = 20  # text files that decide the format of their directory


class PredictionFiles(NamedTuple):
    format: str
    boxes: list[ScoredBox]  # in pixels, or for YOLO in fractions of the image's size
    class_names: dict[int, str]  # from a class list among the files; empty if there is none


def read_prediction_files(tree: FileTree) -> PredictionFiles | None:
    """Read the text files of `tree`, or else its tables. Return None if it has neither.

    A directory or a table that cannot be read as predictions, such as one of ground truth, is an error unless it has
    no scores and another one has.
    """
    directories: dict[str, yolo.Files] = defaultdict(dict)
    for file in filter(yolo.is_label_candidate, tree.list_by_suffix(".txt")):
        with _prefix_errors_with_file(file):
            directories[names.get_directory(file)][file] = decode_lines(tree.read_bytes(file))
    scored_directories = [
        files
        for files in directories.values()
        if yolo.find_prediction_files(files) or kitti.find_prediction_files(files)
    ]
    table_files = tree.list_by_suffix(*TABLE_SUFFIXES)
    boxes: list[ScoredBox] = []
    if table_files and not scored_directories:
        for file in table_files:
            with _prefix_errors_with_file(file):
                boxes += tables.read_predictions(tree.read_bytes(file), file)
        return PredictionFiles(tables.FORMAT, boxes, _read_class_names(tree))
    if not directories:
        return None
    files = {file: lines for each in scored_directories or directories.values() for file, lines in each.items()}
    samples = [lines for lines in files.values() if lines][:_SAMPLE_SIZE]
    reader = kitti if 2 * sum(map(kitti.matches_format, samples)) > len(samples) else yolo
    for file, lines in files.items():
        with _prefix_errors_with_file(file):
            boxes += reader.read_predictions(lines, file)
    return PredictionFiles(reader.FORMAT, boxes, _read_class_names(tree))


def _read_class_names(tree: FileTree) -> dict[int, str]:
    ranks = {file: rank for file in tree.other_files if (rank := yolo_classes.get_precedence(file)) is not None}
    for file in sorted(ranks, key=ranks.__getitem__):
        with _prefix_errors_with_file(file):
            if (class_list := yolo_classes.read_class_list(tree, file)) and class_list.names:
                return class_list.names
    return {}


@contextmanager
def _prefix_errors_with_file(file: str) -> Iterator[None]:
    try:
        yield
    except LabelFileError as error:
        raise InputError(f"{file}: {error}") from None
