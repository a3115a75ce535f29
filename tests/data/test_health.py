"""Boxes against their images, and the report."""

import numpy as np
import pytest

from detector.data.dataset import Kind
from detector.data.images import decode_image
from detector.data.labels.box_validation import apply_orientation
from tests.data.builders import (
    CAT,
    DOG,
    FORMATS,
    get_boxes_by_file,
    list_problem_messages,
    make_exif,
    make_image,
    make_label_files,
    make_voc,
    make_yolo,
)


@pytest.mark.parametrize("format", FORMATS)
def test_boxes_are_clipped_or_dropped_and_each_is_reported(load, format):
    input_boxes = [CAT, ("dog", 90, 70, 100.25, 80), ("dog", 5, 5, 5, 30), ("dog", 110, 10, 130, 30)]
    dataset = load({"a.jpg": None} | make_label_files(format, {"a.jpg": input_boxes}))
    assert get_boxes_by_file(dataset) == {"a.jpg": [CAT, ("dog", 90, 70, 100, 80)]}
    assert len(list_problem_messages(dataset, Kind.REPAIRED)) == 1
    zero, outside = list_problem_messages(dataset, Kind.DROPPED)
    assert "zero area" in zero and "outside the image" in outside


def test_a_report_gives_the_line(load):
    dataset = load({"a.jpg": None, "a.xml": make_voc(("cat", 50, 60, 10, 20), ("dog", "?", 1, 2, 3), CAT)})
    assert get_boxes_by_file(dataset) == {"a.jpg": [CAT, CAT]}
    assert [problem.message.split(":")[0] for problem in dataset.problems[:3]] == ["line 4", "line 3", "line 5"]
    assert [problem.kind for problem in dataset.problems[:3]] == [Kind.DROPPED, Kind.REPAIRED, Kind.DUPLICATE]


@pytest.mark.parametrize("format", FORMATS)
def test_boxes_sit_on_the_upright_image(load, format):
    dataset = load(
        {"a.jpg": make_image(1, (80, 100), exif=make_exif(6))} | make_label_files(format, {"a.jpg": [CAT, DOG]})
    )
    assert (get_boxes_by_file(dataset), dataset.sizes.tolist()) == ({"a.jpg": [CAT, DOG]}, [[100, 80]])
    assert not list_problem_messages(dataset, Kind.SIZE)


@pytest.mark.parametrize(
    ("input_boxes", "declared", "expected", "action"),
    [
        (DOG, (80, 100), DOG, "kept as they are"),
        (CAT, (80, 100), CAT, "kept as they are"),
        (("dog", 10, 70, 30, 95), (80, 100), ("dog", 5, 10, 30, 30), "turned with it"),
        (("dog", 60, 20, 180, 80), (200, 160), DOG, "scaled to it"),
        (DOG, (640, 480), DOG, "kept as they are"),
    ],
)
def test_a_declared_size_that_differs_is_reported_and_boxes_move_only_on_evidence(
    load, input_boxes, declared, expected, action
):
    dataset = load(
        {"a.jpg": make_image(1, (80, 100), exif=make_exif(6)), "a.xml": make_voc(input_boxes, size=declared)}
    )
    assert get_boxes_by_file(dataset) == {"a.jpg": [expected]}
    [message] = list_problem_messages(dataset, Kind.SIZE)
    assert f"{declared[0]} x {declared[1]}, but a.jpg is 100 x 80" in message and action in message


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_box_holds_the_same_pixels(orientation):
    stored = decode_image(make_image(1, format="PNG")).pixels
    upright = decode_image(make_image(1, format="PNG", exif=make_exif(orientation)))
    box = apply_orientation(np.array([[5.0, 10, 25, 70]]), np.array([[upright.width, upright.height]]), orientation)
    x1, y1, x2, y2 = box[0].astype(int)
    assert upright.pixels[y1:y2, x1:x2].sum(axis=(0, 1)).tolist() == stored[10:70, 5:25].sum(axis=(0, 1)).tolist()


def test_a_truncated_image_is_left_out_until_it_is_mended(load):
    complete_file = make_image(2, (400, 320))
    files = {
        "a.jpg": None,
        "a.txt": make_yolo(CAT),
        "b.jpg": complete_file[: len(complete_file) // 2],
        "b.txt": make_yolo(DOG),
        "obj.names": "cat\ndog",
    }
    dataset = load(files)
    assert dataset.files == ["a.jpg"]
    assert list_problem_messages(dataset, Kind.IMAGE)[0].startswith("b.jpg: The image is truncated")
    assert load({"b.jpg": complete_file, "a.jpg": b"\xff\xd8 now this one"}).files == ["b.jpg"]


def test_rare_and_misspelled_classes_are_reported(load):
    common = [("cat", x, 0, 50, 50) for x in range(10)]
    rare, spelling = list_problem_messages(
        load({"a.jpg": None, "a.xml": make_voc(*common, ("Cat", 1, 1, 9, 9))}), Kind.CLASS
    )
    assert '"Cat" is rare: it has 1 box' in rare and '"Cat" and "cat" may be one' in spelling


def test_the_original_files_are_not_touched(load, tmp_path):
    def get_modification_times():
        return {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}

    load({"a.jpg": make_image(1, exif=make_exif(3)), "a.xml": make_voc(("cat", -5, 0, 20, 20))})
    before = get_modification_times()
    load({})
    assert get_modification_times() == before and len(before) == 3
