"""A stored dataset index, and its image files."""

import os
import shutil
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from detector.data.dataset import Kind
from detector.data.files import image_validation
from detector.data.files.changes import MISSING, REPLACED, find_changed_files
from detector.data.index import load_index, save_index
from detector.data.loading import load_dataset
from detector.errors import InputError
from tests.data.builders import CAT, DOG, get_boxes_by_file, list_problem_messages, make_image, make_voc, write_files

FILES = {
    "a.jpg": None,
    "a.xml": make_voc(CAT),
    "b.jpg": None,
    "b.xml": make_voc(DOG, CAT),
    "c.jpg": None,
    "c.xml": make_voc(),
}


@pytest.fixture
def index_file(load, tmp_path):
    (tmp_path / "home").mkdir()
    save_index(load(FILES), tmp_path / "home/index.npz")
    return tmp_path / "home/index.npz"


def downgrade_to_version_1(index_file):
    later_arrays = ("labelled", "pictures", "stamps", "group_id")
    arrays = {name: array for name, array in np.load(index_file).items() if name not in later_arrays}
    header = msgspec.json.decode(arrays["header"].tobytes()) | {"version": 1}
    del header["black"], header["white"], header["beside"], header["supercategories"]
    np.savez(index_file, **arrays | {"header": np.frombuffer(msgspec.json.encode(header), np.uint8)})


def test_unchanged_images_are_not_opened(index_file, monkeypatch):
    monkeypatch.setattr(image_validation, "_check_image", None)
    assert get_boxes_by_file(load_dataset(index_file)) == {"a.jpg": [CAT], "b.jpg": [DOG, CAT], "c.jpg": []}


def test_replaced_and_missing_images_are_noticed_but_touched_ones_pass(index_file, tmp_path):
    os.utime(tmp_path / "set/a.jpg", (1, 1))
    assert len(load_dataset(index_file)) == 3
    (tmp_path / "set/b.jpg").write_bytes(make_image("another"))
    (tmp_path / "set/c.jpg").unlink()
    assert find_changed_files(load_index(index_file)) == {1: REPLACED, 2: MISSING}
    assert find_changed_files(load_index(index_file), [0, 2]) == {2: MISSING}
    with pytest.raises(InputError, match=r"b\.jpg was replaced, and 1 more.*read the directory again"):
        load_dataset(index_file)
    assert len(load_dataset(index_file, need_images=False)) == 3


def test_a_moved_directory_is_named(index_file, tmp_path):
    (tmp_path / "set").rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="set has been moved or deleted"):
        load_dataset(index_file)


def test_an_early_index_keeps_its_fingerprint_and_gains_signatures(index_file, tmp_path):
    new = load_index(index_file)
    downgrade_to_version_1(index_file)
    assert not load_index(index_file).image_signatures.any()
    old = load_dataset(index_file)
    assert (
        old.compute_fingerprint() == new.compute_fingerprint()
        and (old.image_signatures == new.image_signatures).all()
        and old.labelled.all()
    )
    (tmp_path / "set/a.jpg").write_bytes(make_image("a.jpg", (50, 40)))
    assert find_changed_files(load_index(index_file)) == {0: REPLACED}


def test_groups_are_stored_and_an_index_of_version_2_gains_them(load, tmp_path):
    names = ("a_jpg.rf.01", "a_jpg.rf.02", "b")
    dataset = load(
        {f"{name}.{suffix}": content for name in names for suffix, content in (("jpg", None), ("xml", make_voc(CAT)))}
    )
    file = tmp_path / "index.npz"
    save_index(replace(dataset, group_ids=np.int32([7, 8, 7])), file)
    assert load_index(file).group_ids.tolist() == [7, 8, 7]
    arrays = {name: array for name, array in np.load(file).items() if name != "group_id"}
    header = msgspec.json.decode(arrays["header"].tobytes()) | {"version": 2}
    del header["black"], header["supercategories"]
    np.savez(file, **arrays | {"header": np.frombuffer(msgspec.json.encode(header), np.uint8)})
    assert load_index(file).group_ids.tolist() == [0, 0, 1]


def test_files_beside_an_index_move_with_it(index_file, tmp_path):
    added = write_files(index_file.parent, {"added/b.jpg": make_image("b.jpg")}) / "added/b.jpg"
    save_index(replace(load_index(index_file), files=["a.jpg", str(added), "c.jpg"]), index_file)
    shutil.move(index_file.parent, tmp_path / "restored")
    assert load_dataset(tmp_path / "restored/index.npz").path(1) == tmp_path / "restored/added/b.jpg"


def test_a_subset_keeps_each_image_with_its_boxes(load):
    dataset = load(FILES)
    subset = dataset.subset(np.array([2, 1]))
    assert (
        get_boxes_by_file(subset) == {"c.jpg": [], "b.jpg": [DOG, CAT]}
        and (subset.image_signatures == dataset.image_signatures[[2, 1]]).all()
    )


def test_photos_without_labels_load_on_request_and_are_in_no_split(load):
    photos = {"a.jpg": None, "b.png": None, "broken.jpg": b"no"}
    with pytest.raises(InputError, match="no boxes"):
        load(photos)
    dataset = load(photos, unlabelled=True)
    assert dataset.files == ["a.jpg", "b.png"] and len(list_problem_messages(dataset, Kind.IMAGE)) == 1
    assert dataset.count_images_per_split() == {} and not dataset.labelled.any()
    assert replace(dataset, labelled=np.array([True, False])).compute_fingerprint() != dataset.compute_fingerprint()


def test_broken_labels_are_not_taken_for_none(load):
    with pytest.raises(InputError, match=r"a\.xml"):
        load({"a.jpg": None, "a.xml": "<annotation>"}, unlabelled=True)
