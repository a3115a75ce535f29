"""A run that learns from another model as well as from the labels."""

import shutil
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

from detector import Detector
from detector.data.dataset import BOX_COLUMNS, Flag
from detector.data.image_signatures import find_duplicates
from detector.data.index import load_index, save_index
from detector.data.loading import load_dataset
from detector.data.synthetic import generate_dataset
from detector.errors import InputError
from detector.model_card import read_train_signatures
from detector.run_directory import PSEUDO_LABELS_FILE
from tests.training.conftest import have_same_weights, read_summary


@pytest.fixture(scope="module")
def extra_images(tmp_path_factory):
    return generate_dataset(tmp_path_factory.mktemp("extra_images") / "extra_images", images=10, seed=7)


def test_the_teacher_labels_only_images_that_are_neither_labelled_nor_held_out(
    train_toy, tiny_run_directory, shapes, extra_images, tmp_path
):
    dataset = load_dataset(shapes)
    directory = shutil.copytree(extra_images, tmp_path / "photos")
    val, train = (dataset.path(dataset.indices(split)[0]) for split in ("val", "train"))
    shutil.copy(train, directory / f"copy{train.suffix}")
    with PIL.Image.open(val) as source:
        source.resize((source.width * 3 // 4, source.height * 3 // 4)).save(directory / "smaller.jpg", quality=90)
    run = train_toy(values={"teacher": str(tiny_run_directory), "unlabelled": str(directory)})

    added = load_index(run / PSEUDO_LABELS_FILE).subset(np.arange(10))
    teacher = Detector.load(tiny_run_directory)
    assert sorted(added.path(i).name for i in range(len(added))) == sorted(
        load_dataset(extra_images).path(i).name for i in range(10)
    )
    for image in range(len(added)):
        boxes, labels, _ = added.truth(image)
        expected = teacher.detect(added.path(image))
        np.testing.assert_allclose(boxes, expected.arrays.boxes, atol=0.1)
        assert [dataset.classes[label] for label in labels] == [detection.label for detection in expected]
    assert len(added.boxes) > 10
    assert (added.flags == Flag.NORMAL).all()
    assert find_duplicates(added.image_signatures, read_train_signatures(run)).all()
    assert read_summary(run)["validation_images"] == len(dataset.indices("val"))
    assert read_summary(run)["steps"] == 2 * -(-(len(dataset.indices("train")) + 10) // 8)


def test_an_image_in_which_the_teacher_finds_nothing_is_not_learned(
    train_toy, tiny_run_directory, extra_images, tmp_path
):
    directory = shutil.copytree(extra_images, tmp_path / "photos")
    PIL.Image.new("RGB", (200, 200), "grey").save(directory / "blank.png")
    assert not len(Detector.load(tiny_run_directory).detect(directory / "blank.png"))
    run = train_toy(values={"teacher": str(tiny_run_directory), "unlabelled": str(directory), "epochs": 1})
    pseudo_labelled = load_index(run / PSEUDO_LABELS_FILE)
    assert [pseudo_labelled.path(image).name for image in np.flatnonzero(~pseudo_labelled.labelled)] == ["blank.png"]


def test_a_datasets_own_unlabelled_images_are_pseudo_labelled_unless_they_are_held_out(
    train_toy, tiny_run_directory, shapes, tmp_path
):
    dataset = load_dataset(shapes)
    cleared_images = [*dataset.indices("train")[:5], dataset.indices("val")[0]]
    save_index(replace(dataset, labelled=~np.isin(np.arange(len(dataset)), cleared_images)), tmp_path / "some.npz")
    run = train_toy(values={"teacher": str(tiny_run_directory), "epochs": 1}, data=tmp_path / "some.npz")
    assert sorted(load_index(run / PSEUDO_LABELS_FILE).files) == sorted(
        dataset.files[image] for image in dataset.indices("train")
    )


def test_a_run_with_a_teacher_resumes_exactly_and_reports_a_missing_image(
    train_toy, tiny_run_directory, extra_images, tmp_path
):
    directory = shutil.copytree(extra_images, tmp_path / "photos")
    values = {"teacher": str(tiny_run_directory), "unlabelled": str(directory)}
    received_events = []
    uninterrupted = train_toy(values=values, out="uninterrupted")
    train_toy(
        values=values,
        listener=received_events.append,
        should_stop=lambda: any(e["kind"] == "step" for e in received_events),
    )
    image_path = load_dataset(directory).path(0)
    image_path.rename(tmp_path / "moved")
    with pytest.raises(InputError, match=f"training image .*{image_path.name} is missing"):
        train_toy(values=values, resume=True)
    (tmp_path / "moved").rename(directory / f"renamed{image_path.suffix}")
    assert have_same_weights(uninterrupted, train_toy(values=values, resume=True))


def test_an_object_that_the_labels_miss_is_not_learned_as_background(train_toy, tiny_run_directory, shapes, tmp_path):
    dataset = load_dataset(shapes)
    cleared_images = dataset.indices("train")[:6]
    rows = ~np.isin(dataset.compute_box_images(), cleared_images)
    offsets = np.append(0, np.bincount(dataset.compute_box_images()[rows], minlength=len(dataset)).cumsum())
    sparse = replace(dataset, offsets=offsets, **{name: getattr(dataset, name)[rows] for name in BOX_COLUMNS})
    save_index(sparse, tmp_path / "sparse.npz")
    run = train_toy(values={"teacher": str(tiny_run_directory), "epochs": 1}, data=tmp_path / "sparse.npz")

    pseudo_labelled = load_index(run / PSEUDO_LABELS_FILE)
    teacher = Detector.load(tiny_run_directory)
    assert read_summary(run)["steps"] == -(-len(dataset.indices("train")) // 8)
    for image in dataset.indices("train"):
        boxes, _, flags = pseudo_labelled.truth(pseudo_labelled.files.index(dataset.files[image]))
        assert boxes[flags == Flag.NORMAL].tolist() == sparse.truth(image).boxes.tolist()
        if image in cleared_images:
            np.testing.assert_allclose(boxes, teacher.detect(dataset.path(image)).arrays.boxes, atol=0.1)
    assert (pseudo_labelled.flags == Flag.DIFFICULT).sum() >= len(cleared_images)


def test_an_unusable_teacher_or_directory_is_rejected(train_toy, tiny_run_directory, shapes, extra_images, tmp_path):
    with pytest.raises(InputError, match="labelled or held out already"):
        train_toy(values={"teacher": str(tiny_run_directory), "unlabelled": str(shapes)})
    with pytest.raises(InputError, match="needs a teacher"):
        train_toy(values={"unlabelled": str(extra_images)})
    dataset = load_dataset(shapes)
    save_index(replace(dataset, classes=["unicorn", *dataset.classes[1:]]), tmp_path / "other.npz")
    with pytest.raises(InputError, match="does not know unicorn"):
        train_toy(
            values={"teacher": str(tiny_run_directory), "unlabelled": str(extra_images)}, data=tmp_path / "other.npz"
        )
