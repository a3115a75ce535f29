"""Tests on public datasets, as they were published."""

import shutil

import numpy as np
import PIL.Image
import pytest

from detector.data.dataset import Flag, Kind
from detector.data.images import decode_image
from detector.data.loading import load_dataset
from detector.errors import InputError
from tests.data.builders import get_boxes_by_file, list_problem_messages

EXPECTED_ERRORS = {
    "coco_dataset/coco_captions": "without boxes",
    "coco_dataset/coco_image_info": "no usable box",
    "coco_dataset/coco_labels": "without boxes",
    "coco_dataset/coco_panoptic": "without boxes",
    "roboflow_dataset/multiclass": "CSV",
    "roboflow_dataset/tfrecord": "TFRecord",
    "roboflow_dataset/yolo_obb": "DOTA",
    "voc_dataset/voc_dataset2": "none of the 5 images",
}
EXPECTED_COUNTS = {
    **{f"coco_dataset/{name}": (2, 3) for name in ("coco", "coco_instances", "coco_roboflow", "mmdet_coco")},
    "coco_dataset/coco_person_keypoints": (2, 3),
    "coco_dataset/coco_stuff": (2, 2),
    "cvat_dataset/for_images/export_project": (6, 6),
    "cvat_dataset/for_images/export_task": (2, 1),
    "cvat_dataset/for_video": (3, 1),
    "labelme_dataset": (1, 7),
    **{f"roboflow_dataset/{name}": (3, 4) for name in ("coco", "voc", "yolo", "createml")},
    "voc_dataset/voc_dataset1": (2, 2),
    "voc_dataset/voc_dataset3": (1, 1),
    "yolo_dataset/annotations": (1, 2),
    "yolo_dataset/labels": (2, 4),
    "yolo_dataset/strict": (1, 2),
}


@pytest.mark.parametrize(
    ("name", "splits", "boxes", "classes", "crowds"),
    [
        ("voc2007", {"train": 2501, "val": 1255}, 11904, 20, 0),
        ("chess", {"train": 202, "val": 58, "test": 29}, 2870, 13, 0),
        ("bccd", {"train": 205, "val": 87, "test": 72}, 4886, 3, 0),
        ("coco100", {"train": 50, "val": 50}, 852, 80, 10),
    ],
)
def test_published_counts_are_read(real_data, name, splits, boxes, classes, crowds):
    dataset = load_dataset(real_data / name)
    assert (dataset.count_images_per_split(), len(dataset.boxes), len(dataset.classes)) == (splits, boxes, classes)
    assert (dataset.flags == Flag.CROWD).sum() == crowds
    assert len(list_problem_messages(dataset, Kind.DROPPED)) == (2 if name == "bccd" else 0)


@pytest.mark.parametrize(
    "name", ["coco_format_v1", "coco_format_v2", "cvat_format", "yolo_format", "labelme_format", ""]
)
def test_each_format_of_voc100_gives_the_same_boxes_within_a_pixel(real_data, name):
    directory = real_data / "formats/voc100"
    expected = get_boxes_by_file(load_dataset(directory / "pascalvoc_format"))
    actual = {
        file: boxes for file, boxes in get_boxes_by_file(load_dataset(directory / name)).items() if boxes is not None
    }
    assert len(actual) == (8 if name == "labelme_format" else 100)
    for file, items in actual.items():
        assert len(items) == len(expected[file])
        for label, *box in expected[file]:
            assert min(np.abs(np.subtract(box, other)).max() for name, *other in items if name == label) <= 1


@pytest.mark.parametrize("name", EXPECTED_COUNTS)
def test_datumaro_layouts_with_boxes_load(real_data, name, tmp_path):
    directory = shutil.copytree(real_data / "formats/datumaro" / name, tmp_path / "set", copy_function=shutil.copyfile)
    # All their images are blank, so those in train would be left out as copies.
    for number, file in enumerate(sorted(directory.rglob("*.jpg"))):
        with PIL.Image.open(file) as blank:
            PIL.Image.new("L", blank.size, 20 * number).save(file)
    dataset = load_dataset(directory)
    assert (len(dataset), len(dataset.boxes)) == EXPECTED_COUNTS[name]


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_other_datumaro_layouts_are_rejected_with_the_reason(real_data, name):
    with pytest.raises(InputError, match=EXPECTED_ERRORS[name]):
        load_dataset(real_data / "formats/datumaro" / name)


def test_a_photo_in_every_exif_orientation_comes_out_upright(real_data):
    first, *others = (decode_image(file, min_side=200).pixels for file in (real_data / "formats/exif").glob("*.jpg"))
    assert len(others) == 8
    assert max(np.abs(first.astype(int) - pixels).mean() for pixels in others) < 3
