"""Tests of the invariant that an image is background only if a label file says so."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.data.convert import TARGETS, list_conversion_warnings, write_dataset
from detector.data.dataset import Kind
from detector.data.loading import load_dataset
from detector.detections import Detections
from detector.errors import InputError
from detector.inference.labels import build_dataset
from detector.inference.result import Result
from tests.data.builders import (
    CAT,
    DOG,
    FORMATS,
    get_boxes_by_file,
    list_problem_messages,
    make_coco,
    make_csv,
    make_kitti,
    make_label_files,
    make_voc,
    make_yolo,
    write_files,
)

SIDECAR_FORMATS = {"voc": "xml", "yolo": "txt", "labelme": "json", "kitti": "txt"}
OUTSIDE_BOX = ("dog", 110, 10, 130, 30)
ZERO_AREA_BOX = ("dog", 5, 5, 5, 30)
BOXES_BY_STATE = {
    "labelled": [CAT],
    "partly dropped": [CAT, ZERO_AREA_BOX],
    "declared empty": [],
    "outside": [OUTSIDE_BOX],
    "zero area": [ZERO_AREA_BOX],
    "unmatched": [DOG],
    "truncated": [DOG],
    "never made": None,
}


def map_content_to_labels(dataset):
    """Return {image bytes: (split, boxes)}, which does not depend on file names."""
    boxes = get_boxes_by_file(dataset)
    return {dataset.path(i).read_bytes(): (dataset.splits[i], boxes[file]) for i, file in enumerate(dataset.files)}


@pytest.mark.parametrize("format", FORMATS)
@settings(derandomize=True, max_examples=10, deadline=None)
@given(states=st.lists(st.sampled_from([*BOXES_BY_STATE, "declared empty"]), min_size=3, max_size=7), data=st.data())
def test_only_a_declared_image_is_background_and_export_changes_no_image(tmp_path_factory, format, states, data):
    states = {f"image{index}.jpg": state for index, state in enumerate(["labelled", *states])}
    annotations = {
        f"renamed-{name}" if state == "unmatched" else name: BOXES_BY_STATE[state]
        for name, state in states.items()
        if state != "never made" and (state != "truncated" or format in SIDECAR_FORMATS)
    }
    files = make_label_files(format, annotations)
    for name in (name for name, state in states.items() if state == "truncated" and format in SIDECAR_FORMATS):
        file = name.replace("jpg", SIDECAR_FORMATS[format])
        files[file] = (files[file] if isinstance(files[file], str) else json.dumps(files[file]))[:12]
    directory = tmp_path_factory.mktemp(format)
    dataset = load_dataset(write_files(directory / "set", dict.fromkeys(states) | files))

    is_mostly_empty = 2 * list(annotations.values()).count([]) > len(annotations)
    is_unfinished = is_mostly_empty and format not in (*SIDECAR_FORMATS, "label_studio")
    expected = {"labelled": [CAT], "partly dropped": [CAT], "declared empty": None if is_unfinished else []}
    assert get_boxes_by_file(dataset) == {name: expected.get(state) for name, state in states.items()}
    assert bool(list_problem_messages(dataset, Kind.UNLABELLED)) == (not dataset.labelled.all())
    assert sum(dataset.count_images_per_split().values()) == dataset.labelled.sum()

    write_dataset(dataset, directory / "out", data.draw(st.sampled_from(list(TARGETS))))
    assert map_content_to_labels(load_dataset(directory / "out")) == map_content_to_labels(dataset)


@pytest.mark.parametrize("format", SIDECAR_FORMATS)
def test_an_image_without_a_label_file_is_unlabelled_however_few_there_are(load, format):
    images = {f"{index}.jpg": [CAT] for index in range(9)}
    dataset = load(
        dict.fromkeys([*images, "todo.jpg", "more/0.jpg", "masks/1_mask.png"]) | make_label_files(format, images)
    )
    assert get_boxes_by_file(dataset) == images | {"todo.jpg": None, "more/0.jpg": None}
    assert [text.split(":")[0] for text in list_problem_messages(dataset, Kind.UNLABELLED)] == [
        "more/0.jpg",
        "todo.jpg",
    ]
    assert [text.split(":")[0] for text in list_problem_messages(dataset, Kind.UNUSED)] == ["masks/1_mask.png"]


@pytest.mark.parametrize("to", TARGETS)
def test_backgrounds_survive_export_even_where_they_are_the_majority(load, tmp_path, to):
    images = {"a.jpg": [CAT]} | {f"empty{index}.jpg": [] for index in range(5)}
    dataset = load(dict.fromkeys([*images, "val/a.jpg"]) | make_label_files("voc", images))
    write_dataset(dataset, tmp_path / "out", to)
    reloaded = load_dataset(tmp_path / "out")
    assert map_content_to_labels(reloaded) == map_content_to_labels(dataset)
    assert (len(reloaded), reloaded.labelled.sum()) == (7, 6)


@pytest.mark.parametrize("to", TARGETS)
def test_an_export_without_any_labelled_image_holds_its_images(load, tmp_path, to):
    dataset = replace(load({"a.jpg": None, "b.jpg": None}, unlabelled=True), classes=["cat"], class_ids=[1])
    write_dataset(dataset, tmp_path / "out", to)
    assert map_content_to_labels(load_dataset(tmp_path / "out", unlabelled=True)) == map_content_to_labels(dataset)


def test_an_image_with_only_crowds_does_not_become_yolo_background(load, tmp_path):
    document = make_coco({"a.jpg": [CAT], "b.jpg": [DOG]})
    document["annotations"][1]["iscrowd"] = 1
    dataset = load({"a.jpg": None, "b.jpg": None, "train.json": document})
    write_dataset(dataset, tmp_path / "out", "yolo")
    assert list(get_boxes_by_file(load_dataset(tmp_path / "out")).values()) == [[CAT], None]
    assert "1 images with only crowd regions" in list_conversion_warnings(dataset, "yolo")[-1]


def make_coco_with_orphan_box():
    document = make_coco({"a.jpg": [CAT, DOG], "b.jpg": []})
    document["annotations"][1]["image_id"] = 99
    return document


@pytest.mark.parametrize(
    "files",
    [
        {"labels.json": make_coco_with_orphan_box()},
        {"labels.csv": make_csv({"a.jpg": [CAT], "b.jpg": [], "": [DOG]})},
        {"a.txt": make_yolo(CAT), "b.txt": make_yolo(DOG), "classes.txt": "cat"},
        {"a.txt": make_kitti(CAT), "b.txt": make_kitti(ZERO_AREA_BOX, ("DontCare", 1, 1, 9, 9))},
        {"a.xml": make_voc(CAT), "b.xml": make_voc(DOG).replace("object>", "Object>")},
        {"labels.json": make_coco({"a.jpg": [CAT], "b.jpg": []}), "b.xml": make_voc(DOG)[:-30]},
        {"labels.json": make_coco({"a.jpg": [CAT], "b.jpg": []}), "b.xml": make_voc(DOG)},
        {"a.xml": make_voc(CAT), "b.xml": make_voc(), "old.xml": make_voc(DOG, filename="b.jpg")},
        {
            "metadata.jsonl": '{"file_name": "a.jpg", "objects": {"bbox": [[10, 20, 40, 40]], "label": ["cat"]}}\n'
            '{"file_name": "b.jpg", "objects": null}'
        },
    ],
    ids=[
        "COCO box of an unknown image",
        "CSV row without an image",
        "class index past the list",
        "only an ignore region is left",
        "misspelled tag",
        "broken sidecar of a listed image",
        "boxes in a format that is left out",
        "boxes in a file that is left out",
        "null objects",
    ],
)
def test_an_image_whose_boxes_may_have_been_lost_is_unlabelled(load, files):
    assert get_boxes_by_file(load({"a.jpg": None, "b.jpg": None} | files)) == {"a.jpg": [CAT], "b.jpg": None}


def test_a_file_that_lists_an_image_as_empty_does_not_override_one_with_its_boxes(load):
    files = {"val.json": make_coco({"a.jpg": [CAT], "b.jpg": []}), "train.json": make_coco({"b.jpg": [DOG]})}
    assert get_boxes_by_file(load({"a.jpg": None, "b.jpg": None} | files)) == {"a.jpg": [CAT], "b.jpg": [DOG]}


def test_images_whose_label_files_are_in_the_other_split_are_unlabelled(load):
    files = dict.fromkeys(["train/images/0.jpg", "train/images/1.jpg", "val/images/2.jpg", "val/images/3.jpg"])
    labels = ["train/labels/0.txt", "val/labels/1.txt", "val/labels/2.txt", "train/labels/3.txt"]
    dataset = load(files | dict.fromkeys(labels, make_yolo(CAT)) | {"classes.txt": "cat"})
    assert get_boxes_by_file(dataset) == files | {"train/images/0.jpg": [CAT], "val/images/2.jpg": [CAT]}


def test_a_cvat_frame_with_only_an_outside_shape_is_unlabelled(load):
    box = '<box frame="{}" outside="{}" xtl="10" ytl="20" xbr="50" ybr="60"/>'
    tracks = "".join(f'<track label="cat">{box.format(frame, 0)}{box.format(frame + 1, 1)}</track>' for frame in (0, 2))
    frames = [f"frame_{frame:06}.jpg" for frame in range(4)]
    dataset = load(dict.fromkeys(frames) | {"annotations.xml": f"<annotations>{tracks}</annotations>"})
    assert get_boxes_by_file(dataset) == dict(zip(frames, [[CAT], None, [CAT], None], strict=True))


def test_unlabelled_images_do_not_change_the_coco_ids_of_the_others(load):
    document = make_coco({"a.jpg": [CAT], "b.jpg": [], "c.jpg": []})
    for image, image_id in zip(document["images"], (1, 7, 40), strict=True):
        image["id"] = image_id
    dataset = load(dict.fromkeys(["a.jpg", "b.jpg", "c.jpg", "d.jpg"]) | {"labels.json": document})
    assert (dataset.image_ids, dataset.labelled.tolist()) == ([1, 7, 40, 41], [True, False, False, False])


def test_a_coco_file_that_is_taken_as_written_scores_every_image_as_pycocotools_does(load):
    files = {"val.json": make_coco({"a.jpg": [CAT], "b.jpg": [], "c.jpg": []})}
    assert load(files, "val.json", need_images=False).count_images_per_split() == {"val": 3}


PREDICTIONS = {
    "kitti": {"results/a.txt": make_kitti(CAT).replace("\n", " 0.97\n"), "results/b.txt": ""},
    "yolo score": {"labels/a.txt": "0 .3 .5 .4 .5 .91\n0 .7 .7 .2 .3 1", "labels/b.txt": ""},
    "yolo track": {"labels/a.txt": "0 .2 .25 .2 .3 .91 1", "labels/b.txt": "0 .2 .25 .2 .3 .9 2\n0 .7 .7 .2 .3 .4"},
    "csv": {"p.csv": "xmin,ymin,xmax,ymax,confidence,class,name,image\n20.5,10.2,60.1,40.7,0.03,0,cat,a.jpg"},
    "coco": {"p.json": json.dumps(make_coco({"a.jpg": [CAT], "b.jpg": []})).replace('"bbox"', '"score": 0.4, "bbox"')},
    "label studio": {
        "p.json": [{"data": {"image": "a.jpg"}, "predictions": [{"result": [{"value": {"rectanglelabels": ["cat"]}}]}]}]
    },
}


@pytest.mark.parametrize("files", PREDICTIONS.values(), ids=PREDICTIONS)
def test_predictions_are_reported_and_never_read_as_ground_truth(load, files):
    with pytest.raises(InputError, match="a model's predictions"):
        load({"a.jpg": None, "b.jpg": None} | files)
    assert get_boxes_by_file(load({}, unlabelled=True)) == {"a.jpg": None, "b.jpg": None}
    dataset = load({"a.xml": make_voc(DOG)})
    assert get_boxes_by_file(dataset) == {"a.jpg": [DOG], "b.jpg": None}
    assert "a model's predictions" in list_problem_messages(dataset, Kind.UNUSED)[0]


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": make_kitti(CAT).replace("\n", " 1.0\n")},
        {"a.txt": "0 .3 .5 .4 .5 7"},
        {"a.txt": "0 .1 .25 .5 .25 .3 .75"},
        {"l.csv": "image,class,xmin,ymin,xmax,ymax,score\na.jpg,cat,10,20,50,60,1"},
    ],
    ids=["constant score", "track id", "triangle", "score of 1"],
)
def test_ground_truth_with_an_extra_value_is_not_taken_for_predictions(load, files):
    assert get_boxes_by_file(load({"a.jpg": None, "classes.txt": "cat"} | files)) == {"a.jpg": [CAT]}


def test_a_file_in_an_unsupported_format_is_reported_only_if_labels_are_missing(load):
    files = {"a.jpg": None, "a.xml": make_voc(CAT), "more.ndjson": '{"image": "b.jpg", "boxes": [[1, 2, 3, 4]]}'}
    assert not list_problem_messages(load(files), Kind.UNUSED)
    dataset = load({"b.jpg": None})
    assert np.array_equal(dataset.labelled, [True, False])
    assert list_problem_messages(dataset, Kind.UNUSED)[0].startswith(
        "more.ndjson: This holds labels in an unknown format"
    )


@pytest.mark.parametrize("to", TARGETS)
def test_an_image_in_which_a_model_detected_nothing_is_exported_as_unlabelled(tmp_path, to):
    write_files(tmp_path, {"a.jpg": None, "b.jpg": None})
    detections = Detections(np.float32([CAT[1:]]), np.float32([0.9]), np.int64([0]), np.int64([0]))
    results = [
        Result(str(tmp_path / name), 100, 80, detections.take(slice(count)), ["cat"])
        for name, count in (("a.jpg", 1), ("b.jpg", 0))
    ]
    write_dataset(build_dataset(results), tmp_path / "out", to)
    assert list(get_boxes_by_file(load_dataset(tmp_path / "out")).values()) == [[CAT], None]
