"""Reads KITTI text labels, as the benchmark, CVAT and NVIDIA's tools write them: one file for each image."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.formats.parsing import LabelFileError, are_prediction_scores, parse_number
from detector.data.labels.raw import Entry, RawLabels, ScoredBox, Status

FORMAT = "KITTI"
_VALUE_COUNT = 14  # after the class: truncation, occlusion, angle, the box and seven 3D values. A score may follow.


class _Row(NamedTuple):
    class_name: str
    box: list[float]
    score: float | None


def matches_format(lines: list[str]) -> bool:
    """Return whether the lines are KITTI. A YOLO polygon can be as long, but has a class number and fractions."""
    return any(not row.class_name.isdigit() or max(row.box) > 2 for row in filter(None, map(_parse_row, lines[:3])))


def is_calibration(lines: list[str]) -> bool:
    """Return whether the lines are "NAME: values", as in the calib directory, whose files are named after images."""
    return all(line.split()[0].endswith(":") for line in lines[:3] if line.strip()) and any(map(str.strip, lines[:3]))


def find_prediction_files(files: dict[str, list[str]]) -> set[str]:
    """Return those of `files`, which maps each file to its lines, in which every row has a model's score."""
    return {
        file
        for file, lines in files.items()
        if are_prediction_scores(row.score for row in filter(None, map(_parse_row, lines)))
    }


def read_file(lines: list[str], source: str, finder: ImageFinder, labels: RawLabels) -> None:
    rows = [(line_number, _parse_row(line)) for line_number, line in enumerate(lines, 1) if line.strip()]
    reason = f"not a KITTI row (a class and {_VALUE_COUNT} numbers)"
    if rows and not any(row for _, row in rows):
        raise LabelFileError(f"line {rows[0][0]}: {reason}")
    stem = names.get_stem(source)
    entry_index = labels.add_entry(Entry(source, stem, finder.find_image(stem, source), status=Status.ANNOTATED))
    for line_number, row in rows:
        if row is None:
            labels.drop_box(entry_index, line_number, reason)
        elif row.class_name.lower() == "dontcare":
            labels.add_ignore_region(entry_index, row.box, line_number)
        else:
            labels.add_named_box(entry_index, row.box, row.class_name, line_number)


def read_predictions(lines: list[str], source: str) -> Iterator[ScoredBox]:
    image = names.get_stem(source)
    for line_number, line in enumerate(lines, 1):
        if row := _parse_row(line):
            if row.score is None:
                raise LabelFileError(f"line {line_number}: has no score after its {_VALUE_COUNT} numbers")
            yield ScoredBox(source, line_number, image, row.class_name, row.box, row.score)
        elif line.strip():
            raise LabelFileError(f"line {line_number}: not a KITTI row (a class, {_VALUE_COUNT} numbers and a score)")


def _parse_row(line: str) -> _Row | None:
    words = line.split()
    numbers = list(map(parse_number, words))
    # CVAT does not escape the spaces in a class name.
    name_length = 1 + max((index for index, value in enumerate(numbers) if math.isnan(value)), default=0)
    values = numbers[name_length:]
    if len(values) not in (_VALUE_COUNT, _VALUE_COUNT + 1):
        return None
    return _Row(" ".join(words[:name_length]), values[3:7], values[-1] if len(values) > _VALUE_COUNT else None)
