"""Splits that the app assigns never separate related images."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from detector.data.loading import load_dataset
from tests.data.builders import CAT, SIZE, make_image, make_voc, write_files
from webapp.datasets.models import Dataset, Edit

DOUBLE_SIZE = (2 * SIZE[0], 2 * SIZE[1])


def encode_frame(scene, index):
    """Return a frame of a still scene, in which a small square moves."""
    pixels = np.array(Image.open(io.BytesIO(make_image(scene))))
    pixels[30:38, 10 * index : 10 * index + 8] = 255
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG")
    return stream.getvalue()


def label_all(api):
    for image in api.get("/next?count=1000")["images"]:
        scale = api.get_labels(image)["width"] / SIZE[0]
        api.put(image, ("cat", *(scale * coordinate for coordinate in CAT[1:])))


def get_splits_by_source(api):
    """The first letter of a file name identifies its source image or scene."""
    content = api.row.load()
    splits = {}
    for image in np.flatnonzero(content.labelled):
        splits.setdefault(content.path(image).name[0], set()).add(int(content.splits[image]))
    return splits


def list_problem_files(api, kind):
    return sorted(problem["file"] for problem in api.get("/health")["problems"] if problem["kind"] == kind)


@pytest.mark.parametrize("added_later", [False, True])
def test_resized_copies_share_a_split_and_survive_export_and_import(imported, run_jobs, tmp_path, added_later):
    originals = {f"{name}.jpg": make_image(name) for name in "abcdef"}
    copies = {f"{name}-large.jpg": make_image(name, DOUBLE_SIZE) for name in "abcdef"}
    api = imported(write_files(tmp_path / "photos", originals if added_later else originals | copies))
    label_all(api)
    if added_later:
        api.upload(copies)
        run_jobs()
        label_all(api)

    splits = get_splits_by_source(api).values()
    assert all(len(group) == 1 for group in splits) and set.union(*splits) == {0, 1}
    assert [file[0] for file in list_problem_files(api, "duplicate")] == list("abcdef")
    for label_format in ("coco", "yolo", "voc"):
        archive = api.client.get(f"{api.url}/export?to={label_format}").getvalue()
        zipfile.ZipFile(io.BytesIO(archive)).extractall(tmp_path / label_format)
        assert load_dataset(tmp_path / label_format).count_images_per_split() == api.row.load().count_images_per_split()


def test_frames_of_a_still_scene_share_a_split_across_uploads(imported, run_jobs, tmp_path):
    def build_frames(indices):
        return {f"{scene}-{index}.jpg": encode_frame(scene, index) for scene in "abcde" for index in indices}

    api = imported(write_files(tmp_path / "frames", build_frames([0, 1])))
    label_all(api)
    api.upload(build_frames([2, 3]))
    run_jobs()
    label_all(api)
    splits = get_splits_by_source(api).values()
    assert api.row.labelled_count == 20
    assert all(len(group) == 1 for group in splits) and set.union(*splits) == {0, 1}


@pytest.mark.parametrize("source", ["upload", "directory"])
def test_a_copy_that_arrives_with_labels_joins_the_split_of_its_original(imported, run_jobs, tmp_path, source):
    api = imported(write_files(tmp_path / "photos", {f"{name}.jpg": make_image(name) for name in "abcdef"}))
    label_all(api)
    expected = get_splits_by_source(api)
    files = {f"{name}-large.jpg": make_image(name, DOUBLE_SIZE) for name in "abcdef"}
    files |= {f"{name}-large.xml": make_voc(CAT, size=DOUBLE_SIZE).encode() for name in "abcdef"}
    if source == "upload":
        api.upload(files)
    else:
        write_files(tmp_path / "photos", files)
        api.post("/read")
    run_jobs()
    assert api.row.labelled_count == 12 and get_splits_by_source(api) == expected


def test_an_excluded_image_still_binds_its_group(imported, tmp_path):
    files = {"a.jpg": make_image("a"), "b.jpg": make_image("b"), "b2.jpg": make_image("b", DOUBLE_SIZE)}
    files |= {f"{name}.jpg": make_image(name) for name in "cdefgh"}
    api = imported(write_files(tmp_path / "photos", files))
    api.put(0, CAT)
    api.put(1, CAT)
    api.put(1, CAT, excluded=True)
    api.put(2, CAT)
    api.put(1, CAT, excluded=False)
    assert get_splits_by_source(api) == {"a": {0}, "b": {1}}


def test_a_group_that_an_earlier_release_separated_is_rejoined_in_the_next_version(imported, tmp_path):
    api = imported(write_files(tmp_path / "photos", {"a.jpg": make_image("a"), "a2.jpg": make_image("a", DOUBLE_SIZE)}))
    for image in (0, 1):
        Edit.objects.create(dataset=api.row, image=image, labelled=True, rows=[(*CAT, 0)], split=image)
    Dataset.objects.update(revision=2)
    assert api.row.load(api.post("/versions").json()["number"]).count_images_per_split() == {"train": 2}
