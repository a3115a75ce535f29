"""Reads detections from a COCO results file."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import msgspec
import numpy as np

from detector.class_names import match_class_names
from detector.data.dataset import CocoId, Dataset, normalize_coco_id
from detector.errors import InputError
from detector.evaluation.box_formats import COCO_FORMAT, detect_other_format
from detector.evaluation.evalset import DetectionTable, EvalSet, Ints
from detector.evaluation.splits import list_scorable_splits, list_split_images

MAX_RESULTS_BYTES = 2 << 30
# Stand-ins for an image's position in the split. NOT_SCORED is an unlabelled image, or one of another split.
NOT_SCORED = -1
UNKNOWN = -2
AMBIGUOUS = -3
Id = int | float | str
ImageIdKind = Literal["id", "name"]


class CocoResult(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    score: float
    file_name: str | None = None  # Ultralytics writes it, as does `export.encode_coco_results`


class _AnnotationFile(msgspec.Struct):
    """Some tools write their results in the layout of an annotation file."""

    annotations: list[CocoResult]


class _ImageLookup(NamedTuple):
    split: str
    positions: Ints  # (results,) the position of each result's image in the split, or a stand-in

    @property
    def is_complete(self) -> bool:
        return bool((self.positions >= NOT_SCORED).all())


def read_results(
    file: Path, dataset: Dataset, split: str | None, dataset_name: str, id_kind: ImageIdKind | None = None
) -> tuple[EvalSet, str]:
    """Return the results and their split. If `split` is None, the images that the results name determine it.

    Results for other splits and for unlabelled images are left out. `dataset_name` appears in error messages.
    """
    results = _parse_results(file)
    split, positions = _resolve_images(file, results, dataset, split, dataset_name, id_kind)
    if positions.size and positions.max() == NOT_SCORED:
        raise InputError(f"{file}: no result is for an image of the {split} split; choose another with --split")
    labels = _resolve_labels(file, [result.category_id for result in results], dataset)
    boxes = np.array([result.bbox for result in results]).reshape(-1, 4)
    scores = np.array([result.score for result in results])
    is_invalid = (boxes[:, 2:] < 0).any(axis=1) | ~(np.abs(boxes) < 1e9).all(axis=1) | ~(np.abs(scores) < 1e9)
    if is_invalid.any():
        row = is_invalid.argmax()
        raise InputError(
            f"{file}: result {row + 1} has bbox {boxes[row].tolist()} and score {scores[row]}; "
            f"a bbox is {COCO_FORMAT}, and a score is a finite number"
        )
    table = DetectionTable(positions, boxes, labels, scores, np.full(len(results), -1))
    table = table.take(positions != NOT_SCORED).sort_rows()
    corners = np.hstack([table.boxes[:, :2], table.boxes[:, :2] + table.boxes[:, 2:]])
    evalset = EvalSet.from_dataset(
        dataset, list_split_images(dataset, split, dataset_name), replace(table, boxes=corners)
    )
    if box_format := detect_other_format(table, evalset.truth, dataset.sizes[evalset.images].astype(np.float64)):
        raise InputError(
            f"{file}: the boxes look like {box_format}, since they match far more objects in that format; "
            f"a bbox must be {COCO_FORMAT}"
        )
    return evalset, split


def _parse_results(file: Path) -> list[CocoResult]:
    try:
        if file.stat().st_size > MAX_RESULTS_BYTES:
            raise InputError(f"{file}: a results file may hold at most {MAX_RESULTS_BYTES >> 30} GB")
        text = file.read_text(encoding="utf-8-sig")
        parsed = msgspec.json.decode(text, type=list[CocoResult] | _AnnotationFile, strict=False)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(
            f"{file}: not COCO results, a JSON list of {{image_id, category_id, bbox, score}}: {error}"
        ) from None
    return parsed.annotations if isinstance(parsed, _AnnotationFile) else parsed


def _resolve_images(
    file: Path,
    results: list[CocoResult],
    dataset: Dataset,
    split: str | None,
    dataset_name: str,
    id_kind: ImageIdKind | None,
) -> _ImageLookup:
    """Find the images. Raise InputError if `image_id` selects different images as an id and as a name."""
    splits = {
        name: list_split_images(dataset, name, dataset_name)
        for name in ([split] if split else list_scorable_splits(dataset))
    }
    if not id_kind and results and all(result.file_name for result in results):
        file_names = [(result.file_name or "").replace("\\", "/") for result in results]
        lookup = look_up_images(file_names, "name", dataset, splits)
        if lookup.is_complete:
            return lookup
    ids: list[Id] = [result.image_id for result in results]
    lookups = [look_up_images(ids, kind, dataset, splits) for kind in ([id_kind] if id_kind else get_args(ImageIdKind))]
    complete_lookups = [lookup for lookup in lookups if lookup.is_complete]
    if not complete_lookups:
        positions = max(lookups, key=lambda lookup: (lookup.positions != UNKNOWN).sum()).positions
        row = int((positions < NOT_SCORED).argmax())
        cause = (
            "not one of the dataset's" if positions[row] == UNKNOWN else "which several images have; choose a --split"
        )
        raise InputError(f"{file}: result {row + 1} has image_id {ids[row]!r:.80}, {cause}")
    # COCO annotations define the ids. For any other format, an id is only the image's number in our own order.
    if len(complete_lookups) > 1 and "COCO" not in dataset.format:
        complete_lookups = [lookup for lookup in complete_lookups if (lookup.positions >= 0).any()] or complete_lookups
        first = complete_lookups[0]
        if any(first.split != other.split or (first.positions != other.positions).any() for other in complete_lookups):
            raise InputError(
                f"{file}: each image_id could be a file's name, as Ultralytics writes it, or the id that immlab "
                "convert gives, and these are different images; say which with --image-ids name or --image-ids id"
            )
    return complete_lookups[0]


def look_up_images(
    values: Sequence[Id], id_kind: ImageIdKind, dataset: Dataset, splits: dict[str, Ints]
) -> _ImageLookup:
    """Use the first split that contains every labelled image of `values`, or else the first split."""
    keys = {value: normalize_coco_id(value) for value in dict.fromkeys(values)}
    tables = {split: _map_positions(dataset, images.tolist(), id_kind) for split, images in splits.items()}
    labelled_keys = _map_positions(dataset, np.flatnonzero(dataset.labelled).tolist(), id_kind).keys()
    unlabelled_keys = _map_positions(dataset, np.flatnonzero(~dataset.labelled).tolist(), id_kind).keys()
    required_keys = set(keys.values()) - (unlabelled_keys - labelled_keys)
    split = next((split for split, table in tables.items() if required_keys <= table.keys()), next(iter(tables)))
    table = dict.fromkeys(labelled_keys | unlabelled_keys, NOT_SCORED) | tables[split]
    positions = {value: table.get(key, UNKNOWN) for value, key in keys.items()}
    return _ImageLookup(split, np.fromiter(map(positions.__getitem__, values), np.int64, len(values)))


def _map_positions(dataset: Dataset, images: Iterable[int], id_kind: ImageIdKind) -> dict[CocoId, int]:
    positions: dict[CocoId, int] = {}
    for position, image in enumerate(images):
        for key in [dataset.image_ids[image]] if id_kind == "id" else _list_name_keys(dataset.files[image]):
            positions[key] = AMBIGUOUS if key in positions else position
    return positions


def _list_name_keys(path: str) -> set[CocoId]:
    """Return the path, the name and the stem. Ultralytics writes a numeric stem without its leading zeros."""
    name = path.rpartition("/")[2]
    stem = name.rpartition(".")[0] or name
    return {path, name, normalize_coco_id(stem), normalize_coco_id(stem.lstrip("0") or "0") if stem.isdigit() else name}


def _resolve_labels(file: Path, values: list[Id], dataset: Dataset) -> Ints:
    """Return each result's class index. A `category_id` is a COCO id or a class name, and "2" can be both."""
    label_by_id = {class_id: label for label, class_id in enumerate(dataset.class_ids)}
    by_id = {value: label_by_id.get(normalize_coco_id(value), -1) for value in dict.fromkeys(values)}
    names = [value for value in by_id if isinstance(value, str)]
    by_name = dict.fromkeys(by_id, -1) | dict(zip(names, match_class_names(names, dataset.classes), strict=True))
    unknown_ids, unknown_names = ([value for value, label in table.items() if label < 0] for table in (by_id, by_name))
    if unknown_ids and unknown_names:
        value = min(unknown_ids, unknown_names, key=len)[0]
        raise InputError(
            f"{file}: result {values.index(value) + 1} has category_id {value!r:.80}, not one of the dataset's"
        )
    if not unknown_ids and not unknown_names and by_id != by_name:
        raise InputError(
            f"{file}: each category_id could be a class's name or its id, and these are different classes; "
            "write the ids as numbers, without quotes"
        )
    return np.fromiter(map((by_name if unknown_ids else by_id).__getitem__, values), np.int64, len(values))
