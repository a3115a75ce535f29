"""Tests of directory layouts: image lookup, declared splits and generated splits."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from detector.data.dataset import Kind
from detector.data.loading import load_dataset
from detector.errors import InputError
from tests.data.builders import (
    CAT,
    DOG,
    FORMATS,
    get_boxes_by_file,
    get_files_by_split,
    list_problem_messages,
    make_coco,
    make_image,
    make_label_files,
    make_tar,
    make_voc,
    make_yolo,
    make_zip,
    write_files,
)


def prefix_paths(directory, files):
    return {f"{directory}/{name}": content for name, content in files.items()}


def make_devkit(year, **lists):
    stems = {stem for stem_list in lists.values() for stem in stem_list.split()}
    files = {f"JPEGImages/{stem}.jpg": None for stem in stems} | {
        f"Annotations/{stem}.xml": make_voc(CAT) for stem in stems
    }
    files |= {f"ImageSets/Main/{split}.txt": stem_list.replace(" ", "\n") for split, stem_list in lists.items()}
    return prefix_paths(f"VOCdevkit/VOC{year}", files)


def test_voc_07_and_12_side_by_side_keep_their_own_lists(load):
    files = make_devkit(2007, train="1", val="2", trainval="1 2", test="3", bus_train="3") | make_devkit(
        2012, train="2", val="1"
    )
    files |= {
        "VOCdevkit/VOC2007/ImageSets/Segmentation/val.txt": "1",
        "VOCdevkit/VOC2007/SegmentationClass/1.png": None,
    }
    dataset = load(files)
    assert get_files_by_split(dataset) == {
        "train": ["VOC2007/JPEGImages/1.jpg", "VOC2012/JPEGImages/2.jpg"],
        "val": ["VOC2007/JPEGImages/2.jpg", "VOC2012/JPEGImages/1.jpg"],
        "test": ["VOC2007/JPEGImages/3.jpg"],
    }
    assert {problem.kind for problem in dataset.problems} == {Kind.CLASS}


def test_what_the_lists_and_the_files_disagree_on_is_reported(load):
    files = make_devkit(2007, train="1 2 3 4", val="3")
    files["VOCdevkit/VOC2007/ImageSets/Main/train.txt"] = "1\ngone\n2\n3"
    dataset = load(files)
    assert dataset.count_images_per_split() == {"train": 2, "val": 1}
    assert list_problem_messages(dataset, Kind.IMAGE) == [
        "ImageSets/Main/train.txt: line 2: the image gone was not found."
    ]
    assert list_problem_messages(dataset, Kind.SHARED) == [
        "JPEGImages/3.jpg: Listed in train and val. Kept in val only."
    ]
    assert list_problem_messages(dataset, Kind.UNUSED)[0].startswith(
        "JPEGImages/4.jpg: Not in ImageSets/Main/train.txt"
    )


@pytest.mark.parametrize("format", FORMATS)
def test_split_directories_may_use_the_same_file_names(load, format):
    files = {}
    for directory, item in (("Training", CAT), ("valid", DOG), ("test_set", CAT)):
        files |= prefix_paths(
            f"export/my test data/{directory}", {"1.jpg": None} | make_label_files(format, {"1.jpg": [item]})
        )
    dataset = load(files)
    assert get_boxes_by_file(dataset) == {"Training/1.jpg": [CAT], "valid/1.jpg": [DOG], "test_set/1.jpg": [CAT]}
    assert get_files_by_split(dataset) == {
        "train": ["Training/1.jpg"],
        "val": ["valid/1.jpg"],
        "test": ["test_set/1.jpg"],
    }


@pytest.mark.parametrize("format", FORMATS)
def test_the_labels_of_a_missing_image_are_not_assigned_to_a_same_named_image(load, format):
    files = prefix_paths("train", {"2.jpg": None} | make_label_files(format, {"1.jpg": [CAT], "2.jpg": [CAT]}))
    dataset = load(files | prefix_paths("val", {"1.jpg": None} | make_label_files(format, {"1.jpg": [DOG]})))
    assert get_boxes_by_file(dataset) == {"train/2.jpg": [CAT], "val/1.jpg": [DOG]}
    assert len(list_problem_messages(dataset, Kind.IMAGE)) == 1


def test_many_directories_with_the_same_file_names_are_distinguished(load):
    expected = {f"images/clip{n}/1.jpg": [("cat", n, 5, 50, 50)] for n in range(12)}
    labels = {f"labels/clip{n}/1.txt": make_yolo(("cat", n, 5, 50, 50)) for n in range(13)}
    assert get_boxes_by_file(load(dict.fromkeys(expected) | labels | {"obj.names": "cat"})) == expected


@pytest.mark.parametrize("at", ["", "annotations", "annotations/instances_val2017.json"])
def test_the_official_coco_layout_is_read_from_any_level(load, at):
    files = {"train2017/1.jpg": None, "val2017/1.jpg": None, "annotations/captions_val2017.json": "not even read"}
    files["annotations/instances_train2017.json"] = make_coco({"1.jpg": [CAT]})
    files["annotations/instances_val2017.json"] = make_coco({"1.jpg": [DOG]})
    dataset = load(files, at, for_training=False)
    assert get_boxes_by_file(dataset) == {"val2017/1.jpg": [DOG]} | (
        {} if at.endswith("json") else {"train2017/1.jpg": [CAT]}
    )
    assert get_files_by_split(dataset)["val"] == ["val2017/1.jpg"]


@pytest.mark.parametrize(
    "name",
    [
        "images\\Café 1.jpg",
        "..\\..\\images\\Café 1.jpg",
        "/home/ann/project/Cafe\u0301 1.JPG",
        "/data/local-files/?d=images%2FCaf%C3%A9%201.jpg",
        "https://bucket.example/Caf%C3%A9%201.jpg?token=1",
        "Café 1.png",
        "Café 1",
    ],
)
def test_an_image_is_resolved_however_its_path_is_written(load, name):
    assert get_boxes_by_file(load({"images/Café 1.jpg": None, "result.json": make_coco({name: [CAT]})})) == {
        "images/Café 1.jpg": [CAT]
    }


def test_labels_cannot_reach_outside_the_dataset(load, tmp_path):
    write_files(tmp_path, {"secret.jpg": None, "images/private.jpg": None})
    names = ["a.jpg", "../secret.jpg", str(tmp_path / "secret.jpg"), "../images/private.jpg"]
    dataset = load({"a.jpg": None, "labels.json": make_coco(dict.fromkeys(names, (CAT,)))})
    assert dataset.files == ["a.jpg"]
    assert len(list_problem_messages(dataset, Kind.IMAGE)) == 3


def test_links_are_followed_only_where_that_is_allowed(load, tmp_path):
    write_files(
        tmp_path,
        {"store/b.jpg": None, "set/a.jpg": None, "set/labels.json": make_coco({"a.jpg": [CAT], "b.jpg": [DOG]})},
    )
    (tmp_path / "set/images").symlink_to(tmp_path / "store")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    assert load({}).files == ["a.jpg", "images/b.jpg"]
    restricted = load({}, allowed=lambda path: False)
    assert restricted.files == ["a.jpg"]
    assert "images: Skipped: a link that leads outside the dataset." in list_problem_messages(restricted, Kind.UNUSED)


@pytest.mark.parametrize("at", ["", "data.yaml"])
@pytest.mark.parametrize(
    "paths",
    [
        "train: /content/pets/images/day\nval: D:\\pets\\images\\night",
        "path: ../elsewhere\ntrain: [../images/day/]\nvalid: ./images/night\ntest:",
        "train: /mnt/x/first.txt\nval: lists/second.txt",
    ],
)
def test_data_yaml_with_another_machines_paths_finds_the_splits_beside_it(load, paths, at):
    files = {
        "data.yaml": f"{paths}\nnames: [cat]",
        "first.txt": "./images/day/1.jpg",
        "lists/second.txt": "/x/night/1.jpg",
    }
    for directory in ("day", "night"):
        files |= {f"images/{directory}/1.jpg": None, f"labels/{directory}/1.txt": make_yolo(CAT)}
    assert get_files_by_split(load(files, at)) == {"train": ["images/day/1.jpg"], "val": ["images/night/1.jpg"]}


def test_darknet_lists_outrank_the_directory_name_and_are_not_labels(load):
    files = {"obj.names": "cat", "train.txt": "data/obj_train_data/test.jpg", "valid.txt": "data/obj_train_data/b.jpg"}
    files |= prefix_paths(
        "obj_train_data", {"test.jpg": None, "test.txt": make_yolo(CAT), "b.jpg": None, "b.txt": make_yolo(CAT)}
    )
    assert get_files_by_split(load(files)) == {"train": ["obj_train_data/test.jpg"], "val": ["obj_train_data/b.jpg"]}


def make_numbered_files(count, format="yolo", directory="."):
    images = {f"{number}.jpg": [CAT] for number in range(count)}
    return prefix_paths(
        directory, {name: make_image(directory + name) for name in images} | make_label_files(format, images)
    )


def test_val_that_points_at_train_means_there_is_no_val(load):
    files = make_numbered_files(20, directory="images") | {"data.yaml": "train: images\nval: images\nnames: [cat]"}
    assert load(files).count_images_per_split() == {"train": 18, "val": 2}


def test_a_generated_split_is_90_10_in_any_format_and_keeps_copies_together(load):
    val_splits = []
    for format in FORMATS:
        copies = {f"{number}.jpg": make_image(number // 2, comment=str(number)) for number in range(40)}
        dataset = load(prefix_paths(format, make_label_files(format, dict.fromkeys(copies, (CAT,))) | copies), format)
        assert (len(list_problem_messages(dataset, Kind.DUPLICATE)), list_problem_messages(dataset, Kind.SHARED)) == (
            20,
            [],
        )
        val_splits.append(get_files_by_split(dataset)["val"])
    assert len(val_splits[0]) == 4 and all(val == val_splits[0] for val in val_splits)


def test_val_is_taken_from_train_and_never_from_test(load):
    dataset = load(make_numbered_files(10, directory="train") | make_numbered_files(3, directory="test"))
    assert dataset.count_images_per_split() == {"train": 9, "val": 1, "test": 3}


def test_a_val_only_set_is_split_only_for_training(load):
    assert load(make_numbered_files(10, directory="valid"), "valid", for_training=False).count_images_per_split() == {
        "val": 10
    }
    assert load({}, "valid").count_images_per_split() == {"train": 9, "val": 1}


def test_a_coco_file_of_everything_does_not_double_the_split_files(load):
    files = {"a.jpg": None, "b.jpg": None, "all.json": make_coco({"a.jpg": [CAT], "b.jpg": [DOG]})}
    dataset = load(files | {"train.json": make_coco({"a.jpg": [CAT]}), "val.json": make_coco({"b.jpg": [DOG]})})
    assert (get_files_by_split(dataset), len(dataset.boxes)) == ({"train": ["a.jpg"], "val": ["b.jpg"]}, 2)


def test_two_formats_count_once_for_the_same_images_and_add_up_for_others(load):
    images = {"a.jpg": [CAT], "b.jpg": [DOG]}
    files = dict.fromkeys(images) | make_label_files("voc", images) | make_label_files("yolo", images)
    dataset = load(files | {"c.jpg": None} | make_label_files("labelme", {"c.jpg": [DOG]}))
    assert (get_boxes_by_file(dataset), dataset.format) == (images | {"c.jpg": [DOG]}, "Pascal VOC + LabelMe")


@pytest.mark.parametrize(
    ("files", "at", "message"),
    [
        ({"a.jpg": None}, "", "no boxes in Pascal VOC, COCO"),
        ({"a.jpg": None}, "missing", "no such file"),
        ({"a.jpg": None}, "a.jpg", "not a directory"),
        ({"a.jpg": None, "a.xml": make_voc()}, "", "hold no usable box"),
        ({"a.jpg": b"", "a.xml": make_voc(CAT)}, "", r"a\.jpg: The file is empty"),
        ({"a.jpg": None, "data/train-00000.parquet": "PAR1"}, "", "a Parquet table"),
        ({"a.jpg": None, "a.jpg.json": {"objects": [{"classTitle": "cat"}]}}, "", "Supervisely"),
        ({"a.jpg": None, "l.csv": "image,x,y,w,h,label\na.jpg,1,2,30,40,cat"}, "", "without the columns"),
        ({"a.jpg": None, "l.json": '{"images": [],\n "annotations": [NaN]}'}, "", "line 2, column 18: .* 'NaN"),
        ({"a.jpg": None, "labels.tar": make_tar({"a.xml": make_voc(CAT).encode()})}, "", r"labels\.tar: Not opened"),
        ({"labels.json": "{broken"}, "labels.json", "line 1, column 2: not valid JSON"),
        ({"labels.npz": "text"}, "labels.npz", "not a dataset index"),
    ],
)
def test_invalid_input_is_rejected_with_its_path_and_the_cause(load, tmp_path, files, at, message):
    with pytest.raises(InputError, match=message) as error_info:
        load(files, at)
    assert str(error_info.value).startswith(str(tmp_path / "set" / at))


def test_labels_of_a_missing_image_are_not_assigned_to_an_unlabelled_same_named_image(load):
    files = dict.fromkeys(["images/a/1.jpg", "images/a/2.jpg", "images/b/2.jpg"]) | {"obj.names": "cat\ndog"}
    files |= {"labels/a/2.txt": make_yolo(CAT), "labels/b/1.txt": make_yolo(DOG), "labels/b/2.txt": make_yolo(DOG)}
    assert get_boxes_by_file(load(files)) == {"images/a/1.jpg": None, "images/a/2.jpg": [CAT], "images/b/2.jpg": [DOG]}


def test_a_word_in_the_name_of_the_directory_around_everything_is_not_a_split(load):
    dataset = load(make_numbered_files(10, "voc", "my test photos") | {"README.md": "Hello"}, for_training=False)
    assert dataset.count_images_per_split() == {"train": 9, "val": 1}


def test_a_darknet_data_file_chooses_the_names_and_the_lists(load):
    files = {"cfg/pets.data": "classes = 1\ntrain = data/learn.txt\nvalid = data/test.txt\nnames = data/pets.names"}
    files |= prefix_paths(
        "data", {"coco.names": "person", "pets.names": "cat", "learn.txt": "obj/a.jpg", "test.txt": "obj/b.jpg"}
    )
    dataset = load(
        files
        | prefix_paths("data/obj", {"a.jpg": None, "a.txt": make_yolo(CAT), "b.jpg": None, "b.txt": make_yolo(CAT)})
    )
    assert (dataset.classes, get_files_by_split(dataset)) == (
        ["cat"],
        {"train": ["data/obj/a.jpg"], "val": ["data/obj/b.jpg"]},
    )


def test_the_yaml_file_that_is_named_is_the_one_used(load):
    files = {"a.jpg": None, "a.txt": make_yolo(CAT), "data.yaml": "names: [person]", "pets.yaml": "names: [cat]"}
    assert load(files, "pets.yaml").classes == ["cat"]
    assert "pets.yaml: Names the classes differently from data.yaml" in list_problem_messages(load({}), Kind.CLASS)[0]


@pytest.mark.parametrize(("format", "suffix"), [("voc", "xml"), ("yolo", "txt"), ("labelme", "json"), ("kitti", "txt")])
def test_a_broken_label_file_affects_only_its_own_image(load, format, suffix):
    files = make_numbered_files(3, format, "train") | make_numbered_files(3, format, "val")
    files |= prefix_paths("val", {"3.jpg": make_image("background")} | make_label_files(format, {"3.jpg": []}))
    dataset = load(files | {"train/3.jpg": None, f"train/3.{suffix}": "{broken"})
    assert (get_boxes_by_file(dataset)["train/3.jpg"], get_boxes_by_file(dataset)["val/3.jpg"]) == (None, [])
    assert list_problem_messages(dataset, Kind.UNLABELLED)[0].startswith("train/3.jpg: It has no usable labels")


@settings(derandomize=True, max_examples=80, deadline=None)
@given(
    format=st.sampled_from(FORMATS),
    states=st.dictionaries(
        st.tuples(st.sampled_from(["train", "val", "day", "day/more"]), st.sampled_from(["1.jpg", "1.png", "2.jpg"])),
        st.sampled_from(["labelled", "bare", "broken label", "broken image", "missing"]),
        max_size=7,
    ),
)
@example(format="voc", states={("train", "1.jpg"): "broken label", ("val", "1.jpg"): "bare"})
def test_every_image_file_is_in_the_dataset_or_named_in_the_report(tmp_path_factory, format, states):
    files, labelled = {}, {}
    for (directory, name), state in (states | {("train", "0.jpg"): "labelled"}).items():
        if state != "missing":
            files[f"{directory}/{name}"] = b"half" if state == "broken image" else None
        if state != "bare":
            labelled.setdefault(directory, {})[name] = [CAT]
    for directory, images in labelled.items():
        files |= prefix_paths(directory, make_label_files(format, images))
    for (directory, name), state in states.items():
        label_paths = (file for file in files if file.startswith(f"{directory}/{name[0]}.") and files[file])
        files |= {file: "{broken" for file in label_paths if state == "broken label"}
    dataset = load_dataset(write_files(tmp_path_factory.mktemp(format), files | {"notes.md": "Two folders"}))
    accounted_files = {*dataset.files, *(problem.file for problem in dataset.problems)}
    assert {file for file in files if file.endswith((".jpg", ".png"))} <= accounted_files


@pytest.mark.parametrize("format", ["voc", "coco"])
def test_a_subject_in_a_directory_name_is_no_split(load, format):
    files = (
        make_numbered_files(4, format, "dev board")
        | make_numbered_files(4, format, "test tubes")
        | make_numbered_files(4, format, "toy train")
    )
    dataset = load(files | make_numbered_files(2, format, "valid"))
    assert dataset.count_images_per_split() == {"train": 12, "val": 2}
    assert list_problem_messages(dataset, Kind.SPLIT) == [
        'dev board: Not taken for a split. If it is one, call it "val".',
        'test tubes: Not taken for a split. If it is one, call it "test".',
    ]


@pytest.mark.parametrize("names", [("pets_train", "pets_val"), ("Train Images", "val-set-v2"), ("train", "train/dev")])
def test_directories_that_have_no_subject_or_differ_only_in_that_are_splits(load, names):
    dataset = load(
        make_numbered_files(3, directory=names[0]) | make_numbered_files(2, directory=names[1]) | {"notes.md": "Hello"}
    )
    assert dataset.count_images_per_split() == {"train": 3, "val": 2}


@pytest.mark.parametrize(
    ("stems", "counts"),
    [
        (("train_pets", "test_pets"), {"train": 2, "test": 2}),
        (("all", "pets-test"), {"train": 2, "test": 2}),
        (("beakers", "test tubes"), {"train": 4}),
    ],
)
def test_the_names_of_label_files_follow_the_same_rule(load, stems, counts):
    files = {f"{n}.jpg": None for n in range(5)} | {"val.json": make_coco({"4.jpg": [CAT]})}
    files |= {f"{stem}.json": make_coco({f"{n}.jpg": [CAT], f"{n + 2}.jpg": [CAT]}) for n, stem in enumerate(stems)}
    assert load(files).count_images_per_split() == counts | {"val": 1}


@pytest.mark.parametrize("at", ["", "all.zip"])
def test_a_zip_of_labels_beside_the_images_is_read(load, at):
    labels = make_zip({"train/a.txt": make_yolo(CAT), "val/a.txt": make_yolo(DOG), "__MACOSX/._a.jpg": ""})
    files = {f"images/{split}/a.jpg": make_image(split) for split in ("train", "val")}
    files |= {"labels.zip": labels, "classes.txt": "cat\ndog"}
    dataset = load({at: make_zip(files)} if at else files, at)
    assert get_boxes_by_file(dataset) == {"images/train/a.jpg": [CAT], "images/val/a.jpg": [DOG]}


def test_other_archives_beside_the_images_are_reported(load):
    archives = {
        "old.zip": make_zip({"a.xml": make_voc(DOG)}),
        "more.zip": make_zip({"b.jpg": make_image(1), "b.xml": make_voc(DOG)}),
    }
    dataset = load({"a.jpg": None, "a.xml": make_voc(CAT)} | archives)
    assert get_boxes_by_file(dataset) == {"a.jpg": [CAT]}
    assert [text[:19] for text in list_problem_messages(dataset, Kind.UNUSED)] == [
        "more.zip: Not opene",
        "old.zip: Not opened",
    ]


def test_cvats_frame_numbers_find_frames_only_if_those_count_from_zero(load):
    labels = {"l.json": make_coco({"frame_000000.png": [CAT], "frame_000001.png": [DOG]})}
    assert get_boxes_by_file(load(prefix_paths("a", {"0.jpg": None, "1.jpg": None} | labels), "a")) == {
        "0.jpg": [CAT],
        "1.jpg": [DOG],
    }
    with pytest.raises(InputError, match="none of the 2 images"):
        load(prefix_paths("b", {"000001.jpg": None, "000002.jpg": None} | labels), "b")
