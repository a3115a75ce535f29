"""Tests of format-specific features: variants, rotated shapes, masks, groups and ignore regions."""

import json

import numpy as np
import pytest
from pycocotools import mask

from detector.data.dataset import Flag, Kind
from detector.errors import InputError
from tests.data.builders import (
    CAT,
    DOG,
    get_boxes_by_file,
    list_problem_messages,
    make_coco,
    make_csv,
    make_cvat,
    make_kitti,
    make_label_studio,
    make_labelme,
    make_via,
    make_voc,
    make_yolo,
)

HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
POSE = "0 0.3 0.5 0.4 0.5 0.2 0.4 0.98 0.3 0.6 0.91"


def load_boxes(load, files):
    return get_boxes_by_file(load({"a.jpg": None} | files))["a.jpg"]


def make_coco_files(**fields):
    document = make_coco({"a.jpg": [CAT, DOG]})
    document["annotations"][0] |= fields
    return {"labels.json": document}


@pytest.mark.parametrize(
    "files",
    [
        make_coco_files(bbox=[20, 35, 60, 10], attributes={"rotation": 90.0}),
        {
            "a.xml": make_voc(
                ("cat", 20, 35, 80, 45),
                extra_xml="<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>",
            )
        },
    ],
)
def test_a_box_that_cvat_rotated_becomes_the_one_around_it(load, files):
    assert load_boxes(load, files)[0] == ("cat", 45, 10, 55, 70)


def test_a_mask_replaces_a_missing_box(load):
    pixels = np.zeros((80, 100), np.uint8, order="F")
    pixels[20:60, 10:50] = 1
    for counts in (mask.encode(pixels)["counts"].decode(), [820, *[40] * 79, 4020]):
        files = make_coco_files(bbox=None, segmentation={"size": [80, 100], "counts": counts})
        assert load_boxes(load, files) == [CAT, DOG]


@pytest.mark.parametrize(("size", "counts"), [([0, 0], "12"), ([80, 100], "di0X"), ([80, 100], []), ([80, 100], "é")])
def test_a_damaged_mask_drops_its_box(load, size, counts):
    assert load_boxes(load, make_coco_files(bbox=None, segmentation={"size": size, "counts": counts})) == [DOG]


def test_grouped_parts_are_one_object(load):
    document = make_labelme(("cat", 10, 20, 20, 60), DOG, ("cat", 30, 25, 50, 60), CAT)
    for shape in document["shapes"][:3]:
        shape["group_id"] = 0
    assert load_boxes(load, {"a.json": document}) == [CAT, DOG, CAT]


def test_cvats_grouped_polygons_are_one_object(load):
    parts = [f'<polygon label="cat" group_id="1" points="{x},20;{x + 10},20;{x},60"/>' for x in (10, 40)]
    assert load_boxes(load, {"annotations.xml": make_cvat({"a.jpg": parts})}) == [CAT]


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": make_labelme(("__ignore__", 1, 2, 9, 9), CAT, DOG)},
        {"a.txt": make_kitti(("DontCare", 1, 2, 9, 9), CAT, DOG)},
    ],
)
def test_a_region_to_ignore_is_a_crowd_of_every_class(load, files):
    dataset = load({"a.jpg": None} | files)
    assert get_boxes_by_file(dataset) == {"a.jpg": [CAT, DOG, ("cat", 1, 2, 9, 9), ("dog", 1, 2, 9, 9)]}
    assert dataset.flags.tolist() == [Flag.NORMAL, Flag.NORMAL, Flag.CROWD, Flag.CROWD]


def test_kittis_own_layout_is_read_without_its_calibration(load):
    files = dict.fromkeys(["training/image_2/0.png", "training/image_2/1.png", "testing/image_2/0.png"])
    files |= {"training/label_2/0.txt": make_kitti(("tabby cat", *CAT[1:])), "training/label_2/1.txt": ""}
    calibration = "P0:" + " 7.07e+02" * 12 + "\nTr_velo_to_cam:" + " 6.9e-03" * 12
    dataset = load(files | {f"{split}/calib/0.txt": calibration for split in ("training", "testing")})
    assert get_boxes_by_file(dataset) == {
        "training/image_2/0.png": [("tabby cat", *CAT[1:])],
        "training/image_2/1.png": [],
        "testing/image_2/0.png": None,
    }
    assert (dataset.format, "test" in dataset.count_images_per_split()) == ("KITTI", False)
    assert {problem.kind for problem in dataset.problems} == {Kind.UNLABELLED, Kind.CLASS}


def test_a_yolo_polygon_with_as_many_values_as_kitti_is_a_polygon(load):
    assert load_boxes(load, {"a.txt": "0" + " .1 .25 .5 .75" * 3 + " .3 .3", "classes.txt": "cat"}) == [CAT]


def test_long_yolo_rows_that_all_fit_keypoints_are_read_so_and_reported(load):
    dataset = load({"a.jpg": None, "a.txt": POSE, "data.yaml": "names: [cat]"})
    assert get_boxes_by_file(dataset) == {"a.jpg": [CAT]}
    assert "kpt_shape decides" in list_problem_messages(dataset, Kind.REPAIRED)[0]


@pytest.mark.parametrize(("rows", "task"), [(POSE, "task: segment"), (f"{POSE}\n0 .1 .1 .2 .1 .2 .2", "")])
def test_long_yolo_rows_are_polygons_if_the_task_or_another_row_implies_it(load, rows, task):
    assert load_boxes(load, {"a.txt": rows, "data.yaml": f"names: [cat]\n{task}"})[0] == ("cat", 20, 24, 98, 72.8)


@pytest.mark.parametrize(("number", "outcome"), [(2, "It keeps its class number"), (1, "The labels fit only if")])
def test_a_blank_line_in_a_class_list_shifts_no_class(load, number, outcome):
    dataset = load({"a.jpg": None, "a.txt": f"{number} .6 .3125 .6 .375", "classes.txt": "cat\n\ndog\nbird\n"})
    assert get_boxes_by_file(dataset) == {"a.jpg": [DOG]}
    assert list_problem_messages(dataset, Kind.CLASS)[0].startswith(f"classes.txt: line 2: is blank. {outcome}")


def test_an_empty_class_list_is_called_empty(load):
    dataset = load({"a.jpg": None, "a.txt": make_yolo(CAT), "classes.txt": "\n"})
    assert "classes.txt is empty" in list_problem_messages(dataset, Kind.CLASS)[0]


def test_label_studios_settings_are_not_taken_for_cvat_labels(load):
    config = '<View><Image name="image" value="$image"/></View>'
    dataset = load({"a.jpg": None, "a.txt": make_yolo(CAT), "classes.txt": "cat", "label_config.xml": config})
    assert {problem.kind for problem in dataset.problems} == {Kind.CLASS}


@pytest.mark.parametrize(
    "text",
    [
        "Pets, March\n\n Label ;X_Min;Y_Min;X_Max;Y_Max;Image Name;\n;;;;;;\ncat;10,0;20;50;60;photos\\a.jpg;\n",
        'sep=\t\nimage\tx1\ty1\tx2\ty2\tclass\tnotes\na.jpg\t10\t20\t50\t60\tcat\t"two\nlines"\n',
        f'{HEADER}{HEADER}a.jpg, 100, 80, "cat", 10, 20, 50, 60\r\n\r\n',
        "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax\na,cat,1,0.1,0.5,0.25,0.75",
    ],
)
def test_tables_are_read_as_spreadsheets_save_them(load, text):
    assert load_boxes(load, {"labels.csv": text, "classes.csv": "cat,0", "results.csv": "epoch,loss\n1,2"}) == [CAT]


@pytest.mark.parametrize("values", ['"1,100",10.5,"1,290.25"', '1.100,"10,5","1.290,25"', '1 100,"10,5","1 290,25"'])
def test_a_tables_own_decimals_show_what_marks_its_thousands(load, values):
    dataset = load({"l.csv": f"{HEADER}a.jpg,,,cat,{values},60"}, "l.csv", need_images=False)
    assert get_boxes_by_file(dataset) == {"a.jpg": [("cat", 1100, 10.5, 1290.25, 60)]}


def test_a_tables_bad_rows_are_reported_by_line(load):
    dataset = load({"a.jpg": None, "l.csv": make_csv({"a.jpg": [CAT, ("dog", "n/a", 1, 9, 9)], "": [DOG]})})
    assert sorted(text[:13] for text in list_problem_messages(dataset, Kind.DROPPED)) == [
        "l.csv: line 3",
        "l.csv: line 4",
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"l.csv": f'{HEADER}a.jpg,100,80,cat,10,20,"1,024",60'}, "line 2: 1,024 may hold thousands or decimals"),
        ({"l.csv": make_csv({"a.jpg": [("é", 1, 1, 9, 9)]}).encode("cp1252")}, "line 2: not UTF-8"),
        ({"l.json": json.dumps(make_coco({"a.jpg": [CAT]})).encode("utf-16")}, "not UTF-8"),
        (
            {"metadata.jsonl": '\n{"file_name": "a", "objects": {"bbox": [[1], [2]], "label": [0]}}'},
            "line 2: the lists",
        ),
    ],
)
def test_ambiguous_input_is_rejected(load, files, message):
    with pytest.raises(InputError, match=message):
        load_boxes(load, files)


def test_label_studios_shapes_become_the_boxes_around_them(load):
    size = {"original_width": 100, "original_height": 80}
    values = [
        {"x": 90, "y": 12.5, "width": 30, "height": 75, "rotation": 90, "rectanglelabels": ["dog"]},
        {"points": [[10, 25], [50, 30], [20, 75]], "polygonlabels": ["cat"]},
        {"x": 60, "y": 31.25, "radiusX": 30, "radiusY": 18.75, "ellipselabels": ["dog"]},
    ]
    results = [size | {"value": value} for value in values] + [{"value": {"choices": ["indoors"]}}]
    results += [size | {"id": "x", "value": {"x": 10, "y": 25, "width": 40, "height": 50}}]
    results += [size | {"id": "x", "value": {"labels": ["cat"]}}]
    task = {"data": {"photo": "https://bucket.example/a.jpg?key=1"}, "annotations": [{"result": results}]}
    assert load_boxes(load, {"l.json": [task]}) == [DOG, CAT, DOG, CAT]
    assert load_boxes(load, {"l.json": [{"image": "a.jpg", "label": [size | value for value in values]}]}) == [
        DOG,
        CAT,
        DOG,
    ]


def test_label_studio_gives_one_annotation_of_a_task_and_none_of_a_skipped_one(load):
    first, second, skipped = make_label_studio({"a.jpg": [CAT], "b.jpg": [DOG], "c.jpg": []})
    first["annotations"] = second["annotations"] + first["annotations"]
    skipped["annotations"][0]["was_cancelled"] = True
    dataset = load({"a.jpg": None, "c.jpg": None, "l.json": [first, skipped]})
    assert get_boxes_by_file(dataset) == {"a.jpg": [CAT], "c.jpg": None}
    assert "Only the latest was used" in list_problem_messages(dataset, Kind.UNUSED)[0]


@pytest.mark.parametrize(("names", "label"), [({}, "1"), ({"classes.txt": "dog\ncat"}, "cat")])
def test_hugging_faces_class_numbers_are_named_by_a_class_list(load, names, label):
    line = json.dumps({"file_name": "a.jpg", "objects": [{"bbox": [10, 20, 40, 40], "category": 1}]})
    assert load_boxes(load, {"metadata.jsonl": line} | names) == [(label, *CAT[1:])]


def test_a_via_project_without_attributes_has_one_class(load):
    shapes = [
        {"name": "polygon", "all_points_x": [10, 50, 20], "all_points_y": [20, 30, 60]},
        {"name": "circle", "cx": 30, "cy": 40, "r": 20},
        {"name": "ellipse", "cx": 60, "cy": 25, "rx": 15, "ry": 30, "theta": 1.570796},
        {"name": "point", "cx": 1, "cy": 1},
    ]
    regions = {str(n): {"shape_attributes": shape, "region_attributes": {}} for n, shape in enumerate(shapes)}
    project = {"_via_settings": {}, "_via_img_metadata": {"a": {"filename": "a.jpg", "regions": regions}}}
    assert load_boxes(load, {"l.json": project}) == [("object", *item[1:]) for item in (CAT, CAT, DOG)]


def test_which_via_attribute_is_the_class_is_never_guessed(load):
    document = make_via({"a.jpg": [CAT]})
    attributes = document["a.jpg123"]["regions"][0]["region_attributes"]
    attributes["colour"] = "black"
    with pytest.raises(InputError, match="animal, colour may be the class"):
        load_boxes(load, {"l.json": document})
    attributes["Class"] = {"cat": True, "dog": False}
    assert load_boxes(load, {"l.json": document}) == [CAT]


def test_a_class_number_written_with_a_point_is_the_same_class(load):
    line = {"file_name": "a.jpg", "objects": {"bbox": [[10, 20, 30, 40], [1, 2, 9, 9]], "category": [0.0, 0]}}
    assert load({"a.jpg": None, "metadata.jsonl": line}).count_boxes_per_class() == {"0": 2}


def make_label_studio_result(box, **fields):
    return make_label_studio({"": [box]})[0]["annotations"][0]["result"][0] | fields


def make_minimal_record(name, box, **fields):
    return (
        {"image": f"/data/upload/1/abcd1234-{name}", "id": ord(name[0]), "filename": name}
        | fields
        | ({"label": [make_label_studio_result(box)["value"]]} if box else {})
    )


def test_json_min_gives_the_latest_annotation_and_leaves_a_task_without_one_unlabelled(load):
    records = [
        make_minimal_record("a.jpg", DOG, annotation_id=2, updated_at="2026-01-02"),
        make_minimal_record("a.jpg", CAT, annotation_id=1, updated_at="2026-01-01"),
        make_minimal_record("b.jpg", None, annotation_id=None, updated_at=None),
        make_minimal_record("c.jpg", None, annotation_id=3, updated_at="2026-01-01"),
    ]
    dataset = load(dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"]) | {"l.json": records})
    assert get_boxes_by_file(dataset) == {"a.jpg": [DOG], "b.jpg": None, "c.jpg": []}


@pytest.mark.parametrize(
    ("data", "first_target", "second_target"),
    [
        ({"image1": "/upload/a.jpg", "image2": "/upload/b.jpg"}, {"to_name": "image1"}, {"to_name": "image2"}),
        ({"right_url": "b.jpg", "left_url": "a.jpg"}, {"to_name": "img-left"}, {"to_name": "img-right"}),
        ({"pages": ["/?d=scans/a.jpg", "/?d=scans/b.jpg"]}, {"item_index": 0}, {"item_index": 1}),
    ],
)
def test_each_region_of_a_label_studio_task_goes_to_its_own_image(load, data, first_target, second_target):
    results = [make_label_studio_result(CAT, **first_target), make_label_studio_result(DOG, **second_target)]
    dataset = load({"a.jpg": None, "b.jpg": None, "l.json": [{"data": data, "annotations": [{"result": results}]}]})
    assert get_boxes_by_file(dataset) == {"a.jpg": [CAT], "b.jpg": [DOG]}


def test_a_label_studio_region_is_never_put_on_a_guessed_image(load):
    results = [make_label_studio_result(CAT, to_name="x"), make_label_studio_result(DOG, to_name="y")]
    task = {"id": 7, "data": {"front": "a.jpg", "back": "b.jpg"}, "annotations": [{"result": results}]}
    with pytest.raises(InputError, match="task 7: has several images"):
        load({"a.jpg": None, "b.jpg": None, "l.json": [task]})


def test_a_label_studio_field_that_was_not_labelled_is_no_background(load):
    results = [make_label_studio_result(CAT, to_name="image")]
    task = {"data": {"reference": "b.jpg", "image": "a.jpg"}, "annotations": [{"result": results}]}
    assert get_boxes_by_file(load({"a.jpg": None, "b.jpg": None, "l.json": [task]})) == {"a.jpg": [CAT], "b.jpg": None}


@pytest.mark.parametrize("url", ["/data/local-files/?d={}/1.jpg", "/data/local-files/?d=survey%5C{}%5C1.jpg"])
def test_label_studio_urls_distinguish_images_with_one_name(load, url):
    tasks = make_label_studio({"north": [CAT], "south": [DOG]})
    for task, directory in zip(tasks, ("north", "south"), strict=True):
        task["data"]["image"] = url.format(directory)
    dataset = load({"north/1.jpg": None, "south/1.jpg": None, "l.json": tasks})
    assert get_boxes_by_file(dataset) == {"north/1.jpg": [CAT], "south/1.jpg": [DOG]}


def test_label_studio_prefixes_are_removed_but_a_date_is_not(load):
    stems = ["3fa2b1c9-a", "71024893-b", "3fa2b1c9__c", "3fa2b1c9__images%2Fd", "20260131-e"]
    files = dict.fromkeys(f"images/{stem}.jpg" for stem in "abcde") | {"classes.txt": "cat"}
    dataset = load(files | {f"labels/{stem}.txt": make_yolo(CAT) for stem in stems})
    assert get_boxes_by_file(dataset) == {f"images/{stem}.jpg": [CAT] for stem in "abcd"} | {"images/e.jpg": None}


@pytest.mark.parametrize(
    ("columns", "expected", "message"),
    [
        ({"bbox": [[10, 20, 50, 60], [30, 10, 90, 40]]}, [CAT, DOG], "Read as corners"),
        ({"bbox": [[0.1, 0.25, 0.5, 0.75], [0.3, 0.125, 0.9, 0.5]]}, [CAT, DOG], "Read as corners"),
        ({"bbox": [[10, 20, 50, 60]], "area": [1600]}, [CAT], "Read as corners"),
        ({"bbox": [[10, 20, 40, 40], [30, 10, 60, 30]]}, [CAT, DOG], "both as x, y, width, height and as"),
        ({"bbox": [[10, 20, 40, 40]], "area": [1600]}, [CAT], None),
        ({"bbox": [[30, 20, 20, 40]]}, [("cat", 30, 20, 50, 60)], None),
    ],
)
def test_hugging_face_boxes_are_corners_only_on_evidence(load, columns, expected, message):
    line = {"file_name": "a.jpg", "objects": columns | {"category": [box[0] for box in expected]}}
    dataset = load({"a.jpg": None, "metadata.jsonl": line})
    assert get_boxes_by_file(dataset) == {"a.jpg": expected}
    assert (
        message in list_problem_messages(dataset, Kind.REPAIRED)[-1]
        if message
        else not list_problem_messages(dataset, Kind.REPAIRED)
    )


@pytest.mark.parametrize(
    "text",
    [
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\ncat,10,20,40,40,a.jpg,100,80",
        "file,label,left,top,width,height\na.jpg,cat,10,20,40,40",
        "file,label,x_center,y_center,w,h,width,height\na.jpg,cat,30,40,40,40,100,80",
    ],
)
def test_a_table_may_give_each_box_by_its_size(load, text):
    dataset = load({"a.jpg": None, "l.csv": text})
    assert (get_boxes_by_file(dataset), list_problem_messages(dataset, Kind.SIZE)) == ({"a.jpg": [CAT]}, [])


@pytest.mark.parametrize(
    "files",
    [
        make_coco_files(ignore=1),
        {
            "l.csv": "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
            "a,cat,1,.1,.5,.25,.75,1\na,dog,1,.3,.9,.125,.5,0"
        },
    ],
)
def test_ignore_and_is_group_of_mark_ignore_regions(load, files):
    dataset = load({"a.jpg": None} | files)
    assert (get_boxes_by_file(dataset), dataset.flags.tolist()) == ({"a.jpg": [CAT, DOG]}, [Flag.CROWD, Flag.NORMAL])


@pytest.mark.parametrize("keys", [("images", "annotation", "categories"), ("image", "annotation", "category")])
def test_coco_keys_may_be_singular(load, keys):
    assert load_boxes(load, {"l.json": dict(zip(keys, make_coco({"a.jpg": [CAT]}).values(), strict=True))}) == [CAT]


def test_yolo_ndjson_gives_classes_splits_boxes_and_polygons(load):
    lines = [
        {"type": "dataset", "task": "detect", "class_names": {"0": "dog", "1": "cat"}},
        {"type": "image", "file": "a.jpg", "split": "train", "annotations": {"boxes": [[1, 0.3, 0.5, 0.4, 0.5]]}},
        {
            "type": "image",
            "file": "b.jpg",
            "split": "val",
            "annotations": {"segments": [[0, 0.3, 0.125, 0.9, 0.2, 0.4, 0.5]]},
        },
        {"type": "image", "file": "c.jpg", "split": "val", "annotations": {"boxes": [[2, 0.3, 0.5, 0.4, 0.5]]}},
    ]
    dataset = load(dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"]) | {"pets.ndjson": "\n".join(map(json.dumps, lines))})
    assert get_boxes_by_file(dataset) == {"a.jpg": [CAT], "b.jpg": [DOG], "c.jpg": None}
    assert (dataset.classes, dataset.count_images_per_split()) == (["dog", "cat"], {"train": 1, "val": 1})
