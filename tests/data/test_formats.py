"""Tests of the readers on the variants of each format that tools and people write."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.data.dataset import Flag, Kind
from detector.data.loading import load_dataset
from detector.errors import InputError
from tests.data.builders import (
    CAT,
    DOG,
    FORMATS,
    get_boxes_by_file,
    list_problem_messages,
    make_coco,
    make_cvat,
    make_image,
    make_label_files,
    make_labelme,
    make_voc,
    make_yolo,
    write_files,
)

NAMES = {"classes.txt": "cat\ndog\n"}


@st.composite
def draw_box(draw):
    x, y = draw(st.integers(0, 396)), draw(st.integers(0, 316))
    corners = x, y, draw(st.integers(x + 4, 400)), draw(st.integers(y + 4, 320))
    return draw(st.sampled_from(["cat", "dog"])), *(value / 4 for value in corners)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(first=st.lists(draw_box(), min_size=1, max_size=4), second=st.lists(draw_box(), max_size=3))
def test_all_formats_return_the_boxes_that_were_written(tmp_path_factory, first, second):
    images = {"a.jpg": first, "b.v2.jpg": second}
    for format in FORMATS:
        directory = write_files(
            tmp_path_factory.mktemp(format), dict.fromkeys(images) | make_label_files(format, images)
        )
        assert get_boxes_by_file(load_dataset(directory)) == images


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    format=st.sampled_from(FORMATS),
    start=st.floats(0, 1),
    length=st.integers(0, 12),
    patch=st.sampled_from(["", "-", "1e999", "NaN", "null", "[]", "{}", '"', "\0", "é", "true", "9" * 400, "\\ud800"]),
)
def test_a_damaged_label_file_gives_valid_boxes_or_a_message(tmp_path_factory, format, start, length, patch):
    images = {"a.jpg": [CAT, DOG], "b.jpg": [DOG]}
    files = make_label_files(format, images)
    name, content = next(iter(files.items()))
    text = content if isinstance(content, str) else json.dumps(content)
    at = int(start * len(text))
    files[name] = text[:at] + patch + text[at + length :]
    try:
        dataset = load_dataset(write_files(tmp_path_factory.mktemp(format), dict.fromkeys(images) | files))
    except InputError as error:
        assert str(error)
    else:
        assert (dataset.compute_box_sizes() > 0).all() and (dataset.boxes >= 0).all() and (dataset.boxes <= 100).all()


@pytest.mark.parametrize("format", FORMATS)
def test_files_saved_on_windows_read_the_same(load, format):
    images = {"Café 1.JPG": [CAT, DOG]}
    files = {
        name: ("\ufeff" + (text if isinstance(text, str) else json.dumps(text, indent=1))).replace("\n", "\r\n")
        for name, text in make_label_files(format, images).items()
    }
    assert get_boxes_by_file(load(dict.fromkeys(images) | files)) == images


@pytest.mark.parametrize(
    "text",
    [
        make_voc(CAT, size=(0, 0)),
        make_voc(CAT, size=("", "Unspecified")),
        make_voc(CAT, filename="renamed.jpg"),
        make_voc(CAT, filename="b.jpg"),
        make_voc(CAT, filename="a"),
        make_voc(CAT, filename="C:\\photos\\a.png"),
        make_voc((" cat\n", " 10.0", "20,0", "5e1", "60 ")),
        make_voc(
            CAT,
            extra_xml="<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>",
        ),
        make_voc(CAT, extra_xml="<difficult>Unspecified</difficult><!-- checked -->"),
        '\n<?xml version="1.0"?>' + make_voc(CAT),
        make_voc(CAT).replace("<annotation>", '<annotation xmlns="urn:example">'),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>' + make_voc(CAT, filename="é.jpg")).encode("latin-1"),
        make_voc(CAT).encode("utf-16"),
    ],
)
def test_voc_variants_give_the_same_boxes(load, text):
    dataset = load({"a.jpg": None, "a.xml": text, "b.jpg": None, "b.xml": make_voc(DOG)})
    assert get_boxes_by_file(dataset) == {"a.jpg": [CAT], "b.jpg": [DOG]}
    assert {problem.kind for problem in dataset.problems} == {Kind.CLASS}


def test_voc_keeps_decimals_and_difficult_boxes(load):
    dataset = load(
        {
            "a.jpg": None,
            "1.xml": make_voc(("cat", 1.25, 2.5, 30.75, 40), filename="a.jpg", extra_xml="<difficult>1</difficult>"),
        }
    )
    assert get_boxes_by_file(dataset) == {"a.jpg": [("cat", 1.25, 2.5, 30.75, 40)]}
    assert dataset.flags.tolist() == [Flag.DIFFICULT]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.xml", make_voc(DOG)[:-30]),
        ("b.xml", ""),
        ("b.json", json.dumps(make_labelme(DOG))[:-60]),
        ("b.txt", "a dog"),
    ],
)
def test_an_unreadable_label_file_leaves_its_image_unlabelled_and_is_reported(load, name, text):
    format = {"xml": "voc", "json": "labelme", "txt": "yolo"}[name[2:]]
    dataset = load({"a.jpg": None, "b.jpg": None, name: text} | make_label_files(format, {"a.jpg": [CAT]}))
    assert get_boxes_by_file(dataset) == {"a.jpg": [CAT], "b.jpg": None}
    assert list_problem_messages(dataset, Kind.LABEL)[0].startswith(f"{name}: line ")


@pytest.mark.parametrize("entity", ['"aaaaaaaaaa"', 'SYSTEM "secret.dat"'])
def test_xml_entities_are_rejected(load, entity):
    text = f"<!DOCTYPE annotation [<!ENTITY e {entity}>]>" + make_voc(("&e;", 1, 1, 9, 9))
    with pytest.raises(InputError, match=r"a\.xml: declares XML entities"):
        load({"a.jpg": None, "a.xml": text, "secret.dat": "cat"})


def test_coco_ids_may_be_strings_sparse_or_zero(load):
    document = {
        "images": [{"id": "0", "file_name": "a.jpg"}, {"id": "uuid-7", "file_name": "b.jpg", "width": None}],
        "categories": [{"id": 0, "name": "cat"}, {"id": "90", "name": "dog"}],
        "annotations": [
            {"id": 0, "image_id": 0, "category_id": "0", "bbox": ["10", "20", "40", "40"], "iscrowd": "0"},
            {"id": 0, "image_id": "uuid-7", "category_id": 90.0, "bbox": [30, 10, 60, 30], "iscrowd": True, "area": 7},
        ],
    }
    dataset = load({"a.jpg": None, "b.jpg": None, "result.json": document})
    assert get_boxes_by_file(dataset) == {"a.jpg": [CAT], "b.jpg": [DOG]}
    assert (dataset.image_ids, dataset.class_ids) == ([0, "uuid-7"], [0, 90])
    assert (dataset.flags.tolist(), dataset.areas.tolist()) == ([Flag.NORMAL, Flag.CROWD], [1600, 7])


@pytest.mark.parametrize("project", ["pets", "cat"])
def test_roboflows_parent_category_is_not_a_class(load, project):
    document = make_coco({"a.jpg": [CAT]})
    for category in document["categories"]:
        category["supercategory"] = project
    document["categories"].insert(0, {"id": 0, "name": project, "supercategory": "none"})
    dataset = load({"a.jpg": None, "_annotations.coco.json": document})
    assert (dataset.classes, dataset.class_ids) == (["cat", "dog"], [1, 2])


def test_coco_annotations_that_cannot_be_used_are_each_reported(load):
    document = make_coco({"a.jpg": [CAT] + [DOG] * 5})
    changes = [{"image_id": 9}, {"category_id": 9}, {"bbox": [1, 2, None, 4]}, {"bbox": None}]
    changes.append({"bbox": [], "segmentation": [[30, 10, 90, 10, 60, 40]]})
    for annotation, change in zip(document["annotations"][1:], changes, strict=True):
        annotation |= change
    dataset = load({"a.jpg": None, "labels.json": document})
    assert get_boxes_by_file(dataset) == {"a.jpg": [CAT, DOG]}
    assert [text.split()[2].rstrip(":") for text in list_problem_messages(dataset, Kind.DROPPED)] == [
        "2",
        "3",
        "4",
        "5",
    ]


def test_images_that_share_a_coco_id_are_unlabelled(load):
    document = make_coco({"a.jpg": [CAT], "b.jpg": [DOG], "c.jpg": []})
    document["images"][2]["id"] = 2
    dataset = load(dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"]) | {"labels.json": document})
    assert get_boxes_by_file(dataset) == {"a.jpg": [CAT], "b.jpg": None, "c.jpg": None}
    assert "share the id 2" in list_problem_messages(dataset, Kind.LABEL)[0]


def test_classes_are_matched_by_name_across_coco_files(load):
    files = {"train.json": make_coco({"a.jpg": [CAT]}), "val.json": make_coco({"b.jpg": [DOG]}, ("dog", "cat"))}
    assert get_boxes_by_file(load(files | {"a.jpg": None, "b.jpg": None})) == {"a.jpg": [CAT], "b.jpg": [DOG]}


@pytest.mark.parametrize("kept", [0, 20, 200])
def test_a_truncated_coco_file_is_rejected_rather_than_losing_its_split(load, kept):
    files = {"train.json": json.dumps(make_coco({"a.jpg": [CAT]}))[:kept], "val.json": make_coco({"b.jpg": [DOG]})}
    with pytest.raises(InputError, match=r"train\.json: line 1, column \d+: not valid JSON"):
        load(files | {"a.jpg": None, "b.jpg": None})


def test_without_images_an_annotation_file_is_taken_as_written(load):
    images = {"a.jpg": [("cat", -5, 0, 500, 10), ("dog", 3, 3, 3, 3)], "b.jpg": []}
    dataset = load({"instances_val.json": make_coco(images)}, "instances_val.json", need_images=False)
    assert (get_boxes_by_file(dataset), dataset.count_images_per_split()) == (images, {"val": 2})
    with pytest.raises(InputError, match=r"none of the 2 images .* such as a\.jpg"):
        load({}, "instances_val.json")


@pytest.mark.parametrize(
    "row",
    [
        "0 0.1 0.25 0.5 0.25 0.5 0.75 0.1 0.75",
        "0 0.3 0.5 0.4 0.5 0.97",
        "0.0\t0.3  0.5 4e-1 .5  # checked",
        "0,0.3,0.5,0.4,0.5",
        "0, 0.3, 0.5, 0.4, 0.5",
        "0 0,3 0,5 0,4 0,5",
        "cat 0.3 0.5 0.4 0.5",
    ],
)
def test_yolo_rows_are_decided_one_by_one(load, row):
    assert get_boxes_by_file(load({"a.jpg": None, "a.txt": f"\n{row}\n\n{make_yolo(DOG)}"} | NAMES)) == {
        "a.jpg": [CAT, DOG]
    }


@pytest.mark.parametrize("config", ["kpt_shape: [2, 3]\n", ""])
def test_yolo_keypoints_are_not_taken_for_a_polygon(load, config):
    files = {"a.jpg": None, "a.txt": "0 0.3 0.5 0.4 0.5 0.2 0.3 2 0.4 0.6 1", "data.yaml": f"{config}names: [cat]"}
    assert get_boxes_by_file(load(files)) == {"a.jpg": [CAT]}


@pytest.mark.parametrize(
    "names",
    [
        {"data.yaml": "names: [no, '007']"},
        {"pets.yml": "names:\n  1: 007\n  0: no\n"},
        {"cfg/obj.names": "no\r\n007\r\n\r\n"},
        {"notes.json": {"categories": [{"id": 0, "name": "no"}, {"id": 1, "name": "007"}]}},
        {"labels/classes.txt": "no\n007", "other.yaml": "epochs: 3"},
    ],
)
def test_yolo_class_names_are_read_and_stay_text(load, names):
    assert load({"images/a.jpg": None, "labels/a.txt": make_yolo(DOG)} | names).count_boxes_per_class() == {
        "no": 0,
        "007": 1,
    }


def test_a_class_index_past_the_list_is_reported_with_its_line_and_never_named(load):
    dataset = load({"a.jpg": None, "a.txt": make_yolo(CAT, DOG), "classes.txt": "cat"})
    assert dataset.classes == ["cat"]
    assert list_problem_messages(dataset, Kind.DROPPED) == [
        "a.txt: line 2: class 1 is not among the 1 named in classes.txt. Dropped."
    ]


def test_yolo_without_a_class_list_uses_numbers_and_reports_it(load):
    dataset = load({"a.jpg": None, "a.txt": "10 .5 .5 .2 .2\n2 .5 .5 .2 .2"})
    assert dataset.classes == ["2", "10"]
    assert "called by their numbers" in list_problem_messages(dataset, Kind.CLASS)[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "0 30 40 40 40"}, r"a\.txt: line 1: .* is in pixels"),
        ({"data.yaml": "nc: 1\nnames: [cat"}, r"data\.yaml: line 2"),
    ],
)
def test_yolo_that_cannot_be_read_names_the_cause(load, files, message):
    with pytest.raises(InputError, match=message):
        load({"a.jpg": None, "a.txt": make_yolo(CAT)} | NAMES | files)


def test_cvat_shapes_become_the_boxes_around_them(load):
    shapes = [
        '<box label="dog" xtl="45" ytl="-5" xbr="75" ybr="55" rotation="90"/>',
        '<polygon label="cat" points="10,20;50,30;20,60"/>',
        '<ellipse label="dog" cx="60" cy="25" rx="30" ry="15"/>',
        '<mask label="cat" rle="1600" left="10" top="20" width="40" height="40"/>',
        '<points label="cat" points="1,2"/>',
    ]
    dataset = load({"images/a.jpg": None, "annotations.xml": make_cvat({"a.jpg": shapes})})
    assert get_boxes_by_file(dataset) == {"images/a.jpg": [DOG, CAT, DOG, CAT]}
    assert list_problem_messages(dataset, Kind.DROPPED) == [
        "annotations.xml: line 7: a <points> encloses no object. Dropped."
    ]


def test_labelme_reads_circles_and_an_image_that_exists_only_inside_the_file(load):
    circle = {"label": "cat", "points": [[30, 40], [42, 56]], "shape_type": "circle"}
    dataset = load({"a.json": make_labelme(shapes=[circle], imageData=base64.b64encode(make_image(1)).decode())})
    assert list(get_boxes_by_file(dataset).values()) == [[CAT]]
    assert dataset.path(0).read_bytes() == make_image(1)
