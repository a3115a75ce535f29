"""Reads another model's predictions in any supported format, and matches their images and classes to a dataset's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detector.class_names import match_class_names
from detector.data.dataset import Dataset, ignore_progress
from detector.data.files import archives, names
from detector.data.files.finder import ImageFinder
from detector.data.files.tree import FileTree, find_content_root, scan_directory
from detector.data.formats import yolo
from detector.data.formats.predictions import TABLE_SUFFIXES, PredictionFiles, read_prediction_files
from detector.data.labels.raw import ScoredBox
from detector.errors import InputError
from detector.evaluation.evalset import DetectionTable, EvalSet, Floats, Ints, find_overlaps
from detector.evaluation.evaluator import match_classes
from detector.evaluation.report import build_report
from detector.evaluation.results import NOT_SCORED, UNKNOWN, ImageIdKind, look_up_images, read_results
from detector.evaluation.splits import list_scorable_splits, list_split_images

_MAX_FRACTION = 1.5  # a table whose coordinates are all below this holds fractions of the image's size
_MIN_MATCHES_TO_JUDGE_CLASSES = 20


class Predictions(NamedTuple):
    evalset: EvalSet
    split: str
    format: str
    unknown_classes: list[str]  # those that the dataset lacks, whose detections are left out

    def build_report(self, iou: float = 0.5) -> dict[str, Any]:
        return build_report(self.evalset, iou) | {"only_in_model": self.unknown_classes}


def read_predictions(
    path: Path, dataset: Dataset, split: str | None, dataset_name: str, id_kind: ImageIdKind | None = None
) -> Predictions:
    """Read COCO results, or YOLO, KITTI or CSV files with scores, from a file, a directory or an archive.

    If `split` is None, the images that the predictions name determine it. An image of the split without predictions
    has no detections. `dataset_name` appears in error messages.
    """
    try:
        tree = _list_files(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    try:
        if tree and (files := read_prediction_files(tree)):
            return _match_to_dataset(files, dataset, split, dataset_name, id_kind)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path.name}: ')}") from None
    if tree:
        if len(json_files := tree.list_by_suffix(".json")) != 1:
            raise InputError(f"{path}: holds neither YOLO, KITTI or CSV predictions nor exactly one COCO results file")
        path = tree.root / json_files[0]
    return Predictions(*read_results(path, dataset, split, dataset_name, id_kind), "COCO", [])


def _list_files(path: Path) -> FileTree | None:
    """Return the files at `path`, or None if it is one file that can only be COCO results."""
    if path.is_dir():
        return scan_directory(find_content_root(path.resolve()), lambda _: True)
    if path.suffix.lower() in (".txt", *TABLE_SUFFIXES):
        return FileTree(path.parent, other_files=[path.name])
    if path.is_file() and archives.is_archive(path):  # reading the header of a pipe would consume it
        directory, _ = archives.unpack_cached([path.resolve()], ignore_progress)
        return scan_directory(find_content_root(directory), lambda _: False)
    return None


def _match_to_dataset(
    files: PredictionFiles, dataset: Dataset, split: str | None, dataset_name: str, id_kind: ImageIdKind | None
) -> Predictions:
    rows = files.boxes
    boxes = np.array([row.box for row in rows], np.float64).reshape(-1, 4)
    scores = np.array([row.score for row in rows], np.float64)
    is_valid = (boxes[:, 2:] >= boxes[:, :2]).all(axis=1) & (np.abs(np.column_stack([boxes, scores])) < 1e9).all(axis=1)
    if not is_valid.all():
        row = rows[is_valid.argmin()]
        raise _make_row_error(row, f"the box {list(row.box)} or the score {row.score} is invalid")
    split, positions = _resolve_images(rows, dataset, split, dataset_name, id_kind)
    images = list_split_images(dataset, split, dataset_name)
    labels, unknown_classes, is_by_order = _resolve_classes(files, dataset)
    is_kept = (positions >= 0) & (labels >= 0)
    if files.format == yolo.FORMAT or boxes.max(initial=0) <= _MAX_FRACTION:
        boxes[is_kept] = _convert_to_pixels(boxes[is_kept], dataset, images[positions[is_kept]])
    table = DetectionTable(positions, boxes, labels, scores, np.full(len(rows), -1))
    evalset = EvalSet.from_dataset(dataset, images, table.take(is_kept).sort_rows())
    if is_by_order:
        _check_class_order(evalset)
    return Predictions(evalset, split, files.format, unknown_classes)


def _resolve_images(
    rows: Sequence[ScoredBox], dataset: Dataset, split: str | None, dataset_name: str, id_kind: ImageIdKind | None
) -> tuple[str, Ints]:
    """Return the split, and the position in it of each row's image, or NOT_SCORED."""
    splits = {
        name: list_split_images(dataset, name, dataset_name)
        for name in ([split] if split else list_scorable_splits(dataset))
    }
    finder = ImageFinder(dataset.files)
    # A name that several directories have is left to the lookup, which searches one split at a time.
    image_names = {
        (source, name): finder.find_image(name, source, split) or names.get_file_name(name.replace("\\", "/"))
        for source, name in {(row.source, row.image) for row in rows}
    }
    if id_kind == "id":
        lookup = look_up_images([row.image for row in rows], "id", dataset, splits)
    else:
        lookup = look_up_images([image_names[row.source, row.image] for row in rows], "name", dataset, splits)
    positions = lookup.positions
    if not lookup.is_complete:
        index = int((positions < NOT_SCORED).argmax())
        cause = "is not in the dataset" if positions[index] == UNKNOWN else "is the name of several images"
        raise _make_row_error(rows[index], f"the image {rows[index].image!r:.80} {cause}")
    if positions.size and positions.max() == NOT_SCORED:
        raise InputError(f"no prediction is for a labelled image of the {lookup.split} split")
    sources: dict[int, str] = {}
    for row, position in zip(rows, positions.tolist(), strict=True):
        if position >= 0 and sources.setdefault(position, row.source) != row.source:
            raise _make_row_error(
                row, f"{sources[position]} has predictions for the same image; give one model's files"
            )
    return lookup.split, positions


def _resolve_classes(files: PredictionFiles, dataset: Dataset) -> tuple[Ints, list[str], bool]:
    """Return each row's label or -1, the classes that the dataset lacks, and whether its class order was assumed.

    A number is looked up in the files' class list. Without one, it counts from 0 in the dataset's classes.
    """
    rows = files.boxes
    words = list(dict.fromkeys(row.class_name for row in rows))
    if not words:
        return np.zeros(0, np.int64), [], False
    class_names = words
    is_by_order = False
    are_names = not files.class_names and (
        all(map(str.isdecimal, dataset.classes)) or min(match_class_names(words, dataset.classes)) >= 0
    )
    if all(word.isdecimal() and len(word) < 10 for word in words) and not are_names:
        is_by_order = not files.class_names
        names_by_number = files.class_names or dict(enumerate(dataset.classes))
        if row := next((row for row in rows if int(row.class_name) not in names_by_number), None):
            source = "in the dataset; add the model's classes.txt" if is_by_order else "in the class list"
            raise _make_row_error(row, f"class {row.class_name} is not among the {len(names_by_number)} {source}")
        class_names = [names_by_number[int(word)] for word in words]
    unique_names = list(dict.fromkeys(class_names))
    labels = dict(zip(unique_names, match_classes(unique_names, dataset.classes).tolist(), strict=True))
    labels_by_word = {word: labels[name] for word, name in zip(words, class_names, strict=True)}
    unknown_classes = [name for name, label in labels.items() if label < 0]
    return np.array([labels_by_word[row.class_name] for row in rows], np.int64), unknown_classes, is_by_order


def _convert_to_pixels(boxes: Floats, dataset: Dataset, images: Ints) -> Floats:
    sizes = dataset.sizes[images]
    if not sizes.all():
        file = dataset.files[images[sizes.all(axis=1).argmin()]]
        raise InputError(f"the boxes are fractions of the image's size, and the dataset gives no size for {file}")
    return boxes * np.tile(sizes, 2)


def _check_class_order(evalset: EvalSet) -> None:
    """Raise InputError if the detections' class numbers agree far better with other classes than with their own."""
    pairs = find_overlaps(evalset.detections, evalset.truth, 0.5)
    pairs = pairs.take(np.unique(pairs.truth, return_index=True)[1])  # the highest-scoring detection of each object
    class_pairs = np.column_stack([evalset.detections.labels[pairs.detections], evalset.truth.labels[pairs.truth]])
    class_pairs, counts = np.unique(class_pairs, axis=0, return_counts=True)
    best_counts = np.zeros(len(evalset.classes), np.int64)
    np.maximum.at(best_counts, class_pairs[:, 0], counts)
    is_own_class = class_pairs[:, 0] == class_pairs[:, 1]
    if best_counts.sum() >= max(2 * counts[is_own_class].sum(), _MIN_MATCHES_TO_JUDGE_CLASSES):
        number, label = class_pairs[np.where(is_own_class, 0, counts).argmax()].tolist()
        raise InputError(
            f"the class numbers are not in the dataset's order: class {number} is {evalset.classes[number]} there, but "
            f"its boxes lie on {evalset.classes[label]}; add the model's classes.txt or data.yaml to the files"
        )


def _make_row_error(row: ScoredBox, cause: str) -> InputError:
    return InputError(f"{row.source}: line {row.line_number}: {cause}")
