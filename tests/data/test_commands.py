"""`immlab check` and `convert`, and the saved index."""

import json
import subprocess
import sys

import numpy as np
import pytest
from pycocotools.coco import COCO
from typer.testing import CliRunner

from detector.data.index import load_index, save_index
from detector.data.loading import load_dataset
from detector.errors import InputError
from tests.data.builders import (
    CAT,
    DOG,
    get_boxes_by_file,
    get_files_by_split,
    make_coco,
    make_voc,
    make_zip,
    write_files,
)
from webapp.cli import app

FILES = {
    "train/a.jpg": None,
    "train/a.xml": make_voc(CAT, ("dog", 5, 5, 5, 9)),
    "train/b.jpg": None,
    "train/b.xml": make_voc(),
    "valid/a.jpg": None,
    "valid/a.xml": make_voc(DOG, extra_xml="<difficult>1</difficult>"),
}


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_check_prints_the_counts_and_problems_as_json(tmp_path):
    report = json.loads(run_command("check", write_files(tmp_path, FILES), "--json"))
    assert (report["images"], report["boxes"]) == (3, 2)
    assert (report["classes"], report["splits"]) == ({"cat": 1, "dog": 1}, {"train": 2, "val": 1})
    message = "line 4: dog: the box has zero area. Dropped."
    assert report["problems"][0] == {"file": "train/a.xml", "message": message, "kind": "dropped"}


def test_check_shows_names_as_text(tmp_path):
    name = "[bold]\x1b[2J"
    text = run_command(
        "check", write_files(tmp_path, {"a.jpg": None, "a.json": make_coco({"a.jpg": [(name, 1, 1, 9, 9)]}, (name,))})
    )
    assert "COCO: 1 images (1 train)" in text and "[bold]\\x1b[2J" in text and "\x1b" not in text


def test_bad_input_ends_with_one_message_and_an_empty_standard_output(tmp_path):
    write_files(tmp_path, {"set.zip": make_zip({"a.xml": "<annotation>"})})
    command = [sys.executable, "-m", "webapp.cli", "check", tmp_path / "set.zip", "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "set.zip" in result.stderr and "a.xml: line 1: not valid XML" in result.stderr


def test_a_converted_dataset_is_self_contained_and_suits_pycocotools(tmp_path):
    original = load_dataset(write_files(tmp_path / "set", FILES))
    for _ in range(2):  # a copy inside the dataset is not read as more of it
        run_command("convert", tmp_path / "set", "--to", "coco", "--out", tmp_path / "set/out")
    converted = load_dataset(tmp_path / "set/out")
    assert (get_boxes_by_file(converted), get_files_by_split(converted)) == (
        get_boxes_by_file(original),
        get_files_by_split(original),
    )
    assert (converted.image_ids, converted.class_ids) == (original.image_ids, original.class_ids)
    [box] = COCO(str(tmp_path / "set/out/val.json")).anns.values()
    assert (box["id"], box["bbox"], box["area"], box["iscrowd"]) == (1, [30, 10, 60, 30], 1800, 1)


def test_convert_keeps_coco_ids_and_areas(tmp_path):
    document = make_coco({"a.jpg": [DOG]})
    document["images"][0]["id"], document["categories"][1]["id"] = 139, 18
    document["annotations"][0] |= {"image_id": 139, "category_id": 18, "area": 702.1057}
    write_files(tmp_path, {"val.json": document})
    run_command("convert", tmp_path / "val.json", "--out", tmp_path / "out", "--labels-only")
    assert json.loads((tmp_path / "out/val.json").read_text())["annotations"] == [
        document["annotations"][0] | {"iscrowd": 0}
    ]


@pytest.mark.parametrize(("out", "message"), [("", "own directory"), ("annotations", "would be overwritten")])
def test_convert_never_overwrites_the_original(tmp_path, out, message):
    write_files(tmp_path, {"images/a.jpg": None, "annotations/train.json": make_coco({"a.jpg": [CAT]})})
    with pytest.raises(InputError, match=message):
        run_command("convert", tmp_path, "--out", tmp_path / out)


def test_an_index_restores_the_dataset_after_its_directory_has_moved(tmp_path):
    original = load_dataset(write_files(tmp_path / "here/files", FILES))
    save_index(original, tmp_path / "here/index.npz")
    loaded = load_dataset((tmp_path / "here").rename(tmp_path / "there") / "index.npz")
    assert loaded.path(0).is_file()
    np.testing.assert_equal(vars(loaded) | {"root": None}, vars(original) | {"root": None})


def test_an_index_of_another_version_is_rejected(tmp_path):
    np.savez(tmp_path / "index.npz", header=np.frombuffer(b'{"version": 99}', np.uint8))
    with pytest.raises(InputError, match="version of immlab"):
        load_index(tmp_path / "index.npz")
