"""Groups of related images, and the splits that keep them together."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from detector.data import image_signatures
from detector.data.concat import append_dataset
from detector.data.dataset import Dataset, Kind
from detector.data.groups import assign_groups
from detector.data.labels.splitting import assign_splits, complete_splits
from tests.data.builders import CAT, DOG, get_files_by_split, list_problem_messages, make_image, make_voc

TRAIN, VAL, TEST = range(3)


def open_scene(seed):
    return Image.open(io.BytesIO(make_image(seed, (160, 120))))


def make_files(name, image, *objects):
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=90)
    return {f"{name}.jpg": stream.getvalue(), f"{name}.xml": make_voc(*objects or [CAT], size=(0, 0))}


def make_frame(name, seed, step):
    """Return a frame of the scene `seed`, in which a square moves 3 pixels per step."""
    image = open_scene(seed)
    box = (10 + 3 * step, 40, 30 + 3 * step, 60)
    image.paste("red", box)
    return make_files(name, image, ("cat", *box))


def list_groups(dataset):
    return sorted(
        sorted(Path(dataset.files[image]).stem for image in np.flatnonzero(dataset.group_ids == group_id))
        for group_id in np.unique(dataset.group_ids)
    )


def make_dataset(group_ids, class_lists):
    """Return a dataset without files, all in train, whose image i has one box of each class in `class_lists[i]`."""
    labels = np.array([label for class_list in class_lists for label in class_list], np.int32)
    return Dataset(
        root=Path(),
        classes=list("abcd"),
        files=[f"{index}.jpg" for index in range(len(group_ids))],
        sizes=np.full((len(group_ids), 2), 100, np.int32),
        splits=np.zeros(len(group_ids), np.uint8),
        offsets=np.cumsum([0, *map(len, class_lists)]),
        boxes=np.tile(np.float32([0, 0, 9, 9]), (len(labels), 1)),
        labels=labels,
        flags=np.zeros(len(labels), np.uint8),
        group_ids=np.array(group_ids, np.int32),
    )


def split_at_import(dataset):
    return complete_splits(dataset, [file.encode() for file in dataset.files], for_training=True).splits


def split_one_by_one(dataset):
    """Assign the splits as the editor does, after each image is labelled."""
    indices = np.arange(len(dataset))
    for image in indices:
        dataset = replace(dataset, labelled=indices <= image)
        dataset.splits = assign_splits(dataset, indices == image, val_share=0.2)
    return dataset.splits


def test_the_augmented_versions_of_a_source_image_are_held_out_together(load):
    files = {}
    for source in range(5):
        for version in range(3):  # their content has nothing in common, as after a mosaic augmentation
            files |= make_files(f"train/shelf{source}_jpg.rf.{version}f{source}", open_scene((source, version)))
    dataset = load(files)
    assert [len(group) for group in list_groups(dataset)] == [3] * 5
    val_files = get_files_by_split(dataset)["val"]
    assert len(val_files) == 3
    assert len({file.partition(".rf.")[0] for file in val_files}) == 1
    assert not list_problem_messages(dataset, Kind.RELATED)


def test_mirrored_rotated_and_darkened_versions_are_grouped_whatever_their_names(load):
    scene = open_scene(1)
    files = make_files("original", scene) | make_files("mirrored", ImageOps.mirror(scene))
    files |= make_files("rotated", scene.transpose(Image.Transpose.ROTATE_90))
    files |= make_files("dark", ImageEnhance.Brightness(scene).enhance(0.6))
    for name in "wxyz":
        files |= make_files(name, open_scene(name))
    assert list_groups(load(files)) == [["dark", "mirrored", "original", "rotated"], ["w"], ["x"], ["y"], ["z"]]


@pytest.mark.parametrize("template", ["clip{clip}_frame_{step:06}", "camera {clip}/{step}", "IMG_{clip}{step}"])
def test_whole_clips_are_held_out(load, template):
    files = {}
    for clip in range(4):
        for step in range(5):
            files |= make_frame(template.format(clip=clip, step=step), clip, step)
    dataset = load(files)
    assert dataset.splits.reshape(4, 5).sum(axis=1).tolist().count(5 * VAL) == 1
    assert dataset.count_images_per_split() == {"train": 15, "val": 5}


def test_frames_of_a_moving_camera_are_grouped_by_name_and_numbered_photos_are_not(load):
    files = {}
    for number in range(3):
        for prefix in ("a_frame_", "b_mp4-", "photo"):
            files |= make_files(f"{prefix}{number}", open_scene((prefix, number)))
    assert [len(group) for group in list_groups(load(files))] == [3, 3, 1, 1, 1]


def test_a_single_clip_holds_out_one_contiguous_segment(load):
    files = {}
    for step in range(30):
        files |= make_frame(f"{step}", "only", step)
    val_steps = sorted(int(Path(file).stem) for file in get_files_by_split(load(files))["val"])
    assert val_steps == list(range(val_steps[0], val_steps[0] + 6))


def test_a_given_split_that_separates_related_images_is_reported_and_kept(load):
    files = make_frame("train/a_frame_1", "a", 1) | make_frame("val/a_frame_2", "a", 2)
    files |= make_files("train/b_jpg.rf.01", open_scene(1)) | make_files("test/b_jpg.rf.02", open_scene(2))
    files |= make_files("train/c", open_scene(3)) | make_files("val/d", open_scene(4))
    dataset = load(files)
    assert dataset.count_images_per_split() == {"train": 3, "val": 2, "test": 1}
    assert sorted(message.partition(" in train")[0] for message in list_problem_messages(dataset, Kind.RELATED)) == [
        "test/b_jpg.rf.02.jpg: Shows the same source image or scene as train/b_jpg.rf.01.jpg",
        "val/a_frame_2.jpg: Shows the same source image or scene as train/a_frame_1.jpg",
    ]


def test_frames_of_a_still_scene_are_related_and_not_left_out_as_copies(load):
    generator = np.random.default_rng(0)
    files = make_files("train/other", open_scene(2))
    for name in ("train/frame_1", "val/frame_2"):
        pixels = np.asarray(open_scene(1)) + generator.normal(0, 1, (120, 160, 3))
        files |= make_files(name, Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))
    dataset = load(files)
    assert dataset.count_images_per_split() == {"train": 2, "val": 1}
    assert len(list_problem_messages(dataset, Kind.RELATED)) == 1


def test_versions_of_a_single_image_get_no_val_split(load):
    dataset = load(make_files("a", open_scene(1)) | make_files("b", open_scene(1), DOG))
    assert dataset.count_images_per_split() == {"train": 2}
    assert "none was held out" in list_problem_messages(dataset, Kind.SPLIT)[0]


def test_groups_span_joined_datasets_once_they_are_assigned_again(load):
    first = load(make_files("one/a", open_scene(1)) | make_files("one/b", open_scene(2)), "one")
    second = load(make_files("two/small", open_scene(1).resize((100, 75))), "two")
    dataset = append_dataset(first, replace(second, files=[str(second.path(0))]))
    assert list_groups(dataset) == [["a"], ["b"], ["small"]]
    assert list_groups(assign_groups(dataset)) == [["a", "small"], ["b"]]


def test_a_class_without_val_boxes_is_reported(load):
    files = make_files("train/a", open_scene(1), *[("dog", x, 0, 50, 50) for x in range(10)], CAT)
    dataset = load(files | make_files("val/b", open_scene(2)))
    assert 'set: The class "dog" has no boxes in val, so no val score covers it.' in list_problem_messages(
        dataset, Kind.CLASS
    )


@pytest.mark.parametrize(("split", "val_count"), [(split_at_import, 6), (split_one_by_one, 12)])
def test_val_gets_boxes_of_every_class_that_train_can_spare(split, val_count):
    class_lists = [[0]] * 30 + [[1], [1], [2], [2], [3]] + [[0]] * 25
    result = split(make_dataset(range(60), class_lists))
    assert [result[images].sum() for images in (slice(30, 32), slice(32, 34), slice(34, 35))] == [1, 1, 0]
    assert result.sum() == val_count


@pytest.mark.parametrize("split", [split_at_import, split_one_by_one])
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 7), st.lists(st.integers(0, 3), max_size=2)), min_size=1, max_size=25))
def test_no_split_separates_a_group_or_empties_train(split, images):
    dataset = make_dataset(*zip(*images, strict=True))
    result = split(dataset)
    train_groups = set(dataset.group_ids[result == TRAIN])
    val_groups = set(dataset.group_ids[result == VAL])
    assert train_groups
    assert not train_groups & val_groups
    if split is split_at_import:
        assert bool(val_groups) == (len(train_groups | val_groups) > 1)


def test_a_new_image_follows_its_group_and_fixed_images_stay():
    dataset = make_dataset([0, 1, 2, 0, 1, 2], [[0]] * 6)
    dataset.splits[:] = [TRAIN, VAL, TEST, VAL, TRAIN, TRAIN]
    assert assign_splits(dataset, np.arange(6) >= 3).tolist() == [TRAIN, VAL, TEST] * 2


def test_a_group_with_most_of_the_images_is_not_dealt_to_val():
    assert split_one_by_one(make_dataset([0, 1, 1, 1, 1, 2], [[0]] * 6)).tolist() == [0, 0, 0, 0, 0, 1]


def test_val_images_that_an_earlier_model_learned_are_excluded_with_their_relatives(load):
    files = make_frame("val/a_frame_1", "a", 1) | make_frame("val/a_frame_9", "a", 30)
    files |= make_files("val/new", open_scene(1)) | make_files("train/b", open_scene(2))
    dataset = load(files)
    learned = dataset.image_signatures[[dataset.files.index("val/a_frame_1.jpg"), dataset.files.index("train/b.jpg")]]
    for signatures in (learned, image_signatures.strip_thumbnails(learned)):
        images = image_signatures.select_unlearned_images(dataset, dataset.indices("val"), signatures)
        assert [dataset.files[image] for image in images] == ["val/new.jpg"]
