"""Tests that exports round-trip through our readers and through pycocotools."""

import json

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import yaml
from pycocotools.coco import COCO

from detector.data.convert import TARGETS, generate_export_files, list_conversion_warnings, write_dataset
from detector.data.dataset import Flag
from detector.data.images import decode_image
from detector.data.loading import load_dataset
from tests.data.builders import CAT, DOG, get_boxes_by_file, make_coco, make_exif, make_image, make_voc

UNUSUAL_BOX = ("no: <é>", 0.25, 0, 100, 79.5)
THIN_BOX = ("cat", 3, 3, 4, 3.5)


def map_content_to_labels(dataset):
    """Return {image bytes: (split, boxes)}, which does not depend on file names."""
    boxes_by_file = get_boxes_by_file(dataset)
    return {
        dataset.path(i).read_bytes(): (dataset.splits[i], boxes_by_file[file]) for i, file in enumerate(dataset.files)
    }


def load_flagged_dataset(load):
    document = make_coco({"a.jpg": [CAT, DOG, DOG]})
    document["annotations"][1]["difficult"] = document["annotations"][2]["iscrowd"] = 1
    return load({"a.jpg": None, "labels.json": document})


@pytest.mark.parametrize("to", TARGETS)
def test_every_image_keeps_its_boxes_and_split(load, tmp_path, to):
    train = {
        "day/1.jpg": [CAT, UNUSUAL_BOX],
        "night/1.jpg": [THIN_BOX],
        "day/#2 b.jpg.png": [DOG],
        "day/classes.jpg": [],
    }
    val = {"held/1.jpg": [DOG]}
    classes = ("cat", "dog", UNUSUAL_BOX[0])
    original = load(
        dict.fromkeys(train | val) | {"train.json": make_coco(train, classes), "val.json": make_coco(val, classes)}
    )
    write_dataset(original, tmp_path / "out", to)
    reloaded = load_dataset(tmp_path / "out")
    assert (map_content_to_labels(reloaded), reloaded.classes) == (map_content_to_labels(original), original.classes)


@pytest.mark.parametrize("to", TARGETS)
def test_classes_keep_their_order_and_survive_without_boxes(load, tmp_path, to):
    classes = ["zebra", "dog", "empty", "cat"]
    original = load({"a.jpg": None, "train.json": make_coco({"a.jpg": [CAT, DOG]}, classes)})
    write_dataset(original, tmp_path / "out", to)
    reloaded = load_dataset(tmp_path / "out")
    assert (reloaded.classes, reloaded.labels.tolist()) == (classes, [3, 1])


@pytest.mark.parametrize("to", ["coco", "voc"])
def test_difficult_boxes_and_crowds_stay_what_they_are(load, tmp_path, to):
    write_dataset(load_flagged_dataset(load), tmp_path / "out", to)
    assert load_dataset(tmp_path / "out").flags.tolist() == [Flag.NORMAL, Flag.DIFFICULT, Flag.CROWD]


def test_yolo_has_the_layout_of_ultralytics_and_says_what_it_cannot_hold(load, tmp_path):
    dataset = load_flagged_dataset(load)
    write_dataset(dataset, tmp_path / "out", "yolo")
    layout = {"train": "images/train", "val": "images/train", "names": {0: "cat", 1: "dog"}}
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text()) == layout
    rows = np.loadtxt(tmp_path / "out/labels/train/a.txt")
    assert rows.tolist() == [[0, 0.3, 0.5, 0.4, 0.5], [1, 0.6, 0.3125, 0.6, 0.375]]
    assert [len(list_conversion_warnings(dataset, to)) for to in ("coco", "yolo", "voc")] == [0, 2, 0]


def test_a_full_image_box_in_the_devkits_pixels_round_trips_through_coco(load, tmp_path):
    dataset = load({"a.jpg": make_image(1, (64, 48)), "a.xml": make_voc(("cat", 1, 1, 64, 48), size=(64, 48))})
    write_dataset(dataset, tmp_path / "coco")
    assert COCO(str(tmp_path / "coco/train.json")).anns[1]["bbox"] == [0, 0, 64, 48]
    write_dataset(dataset, tmp_path / "voc", "voc")
    xml_text = "".join((tmp_path / "voc/Annotations/a.xml").read_text().split())
    assert "<xmin>1</xmin><ymin>1</ymin><xmax>64</xmax><ymax>48</ymax>" in xml_text


@pytest.mark.parametrize("box", [(0, 1, 100, 80), (1, 1.5, 100, 80), (1, 1, 99, 79)])
def test_voc_that_does_not_show_the_devkits_count_is_taken_as_written(load, box):
    assert get_boxes_by_file(load({"a.jpg": None, "a.xml": make_voc(("cat", *box))})) == {"a.jpg": [("cat", *box)]}


def test_nothing_of_an_earlier_conversion_remains(load, tmp_path):
    dataset = load_flagged_dataset(load)
    write_dataset(dataset, tmp_path / "out", "voc")
    (tmp_path / "out/notes.md").write_text("Mine")
    write_dataset(dataset, tmp_path / "out", "coco")
    remaining_files = {file.name for file in (tmp_path / "out").rglob("[!.]*") if file.is_file()}
    assert remaining_files == {"a.jpg", "train.json", "notes.md"}


@pytest.mark.parametrize("to", TARGETS)
@pytest.mark.parametrize(("format", "orientation"), [("JPEG", 6), ("JPEG", 3), ("PNG", 7), ("WEBP", 8), ("AVIF", 5)])
def test_exported_pixels_are_upright_for_a_loader_that_ignores_exif(load, tmp_path, to, format, orientation):
    dataset = load(
        {"a.jpg": make_image(1, (80, 100), format, exif=make_exif(orientation)), "a.xml": make_voc(CAT, size=(0, 0))}
    )
    write_dataset(dataset, tmp_path / "out", to)
    [file] = (tmp_path / "out").rglob("a.jpg")
    expected = dataset.decode(0).pixels.astype(int)
    with PIL.Image.open(file) as image:
        assert image.format == format
        assert np.abs(np.asarray(image) - expected).mean() < 2
    assert decode_image(file).orientation == 1
    assert file.read_bytes() in dict(generate_export_files(dataset, to)).values()


def test_a_rotated_16_bit_png_keeps_every_bit(load, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 2**16, (100, 80), np.uint16)
    PIL.Image.fromarray(pixels).save(tmp_path / "deep.png", exif=make_exif(6))
    write_dataset(load({"a.png": (tmp_path / "deep.png").read_bytes(), "a.xml": make_voc(CAT)}), tmp_path / "out")
    assert np.array_equal(imagecodecs.png_decode((tmp_path / "out/a.png").read_bytes()), np.rot90(pixels, -1))


def test_supercategories_are_kept_and_always_present(load, tmp_path):
    document = make_coco({"a.jpg": [CAT, DOG]})
    document["categories"][0]["supercategory"] = "animal"
    write_dataset(load({"a.jpg": None, "train.json": document}), tmp_path / "out")
    exported = COCO(str(tmp_path / "out/train.json"))
    assert (exported.getCatIds(supNms=["animal"]), exported.getCatIds(supNms=["dog"])) == ([1], [2])


@pytest.mark.parametrize("to", TARGETS)
def test_a_file_name_with_backslashes_is_exported_under_a_portable_name(load, tmp_path, to):
    images = {"day\\a.jpg": [CAT], "night\\a.jpg": [DOG], "a.jpg": [CAT, DOG]}
    original = load(dict.fromkeys(images) | {"train.json": make_coco(images)})
    assert get_boxes_by_file(original) == images
    write_dataset(original, tmp_path / "out", to)
    reloaded = load_dataset(tmp_path / "out")
    assert map_content_to_labels(reloaded) == map_content_to_labels(original)
    assert "\\" not in "".join(reloaded.files)


def test_labels_exported_without_images_still_find_a_file_name_with_backslashes(load, tmp_path):
    original = load({"day\\a.jpg": None, "day\\a.xml": make_voc(CAT)})
    document = json.loads(dict(generate_export_files(original, "coco", images=False))["train.json"])
    assert get_boxes_by_file(load({"train.json": document}, "train.json")) == {"day\\a.jpg": [CAT]}
