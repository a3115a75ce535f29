"""An image that is in a dataset more than once."""

import io

import numpy as np
import pytest
from PIL import Image

from detector.data import image_signatures
from detector.data.dataset import SIGNATURE_BYTES, Kind
from detector.data.loading import load_dataset
from tests.data.builders import CAT, DOG, get_files_by_split, list_problem_messages, make_image, make_labelme, make_voc

SIZE = (400, 320)


def reencode(data, size=None, format="JPEG", **options):
    original = Image.open(io.BytesIO(data))
    stream = io.BytesIO()
    original.resize(size or original.size).save(stream, format, **options)
    return stream.getvalue()


def make_files(name, data, *objects):
    return {f"{name}.jpg": data, f"{name}.xml": make_voc(*objects, size=(0, 0))}


def make_fixed_camera_photo(x):
    """Return a photo of one scene with an object at `x` that is too small to change a thumbnail, and its box."""
    scene = Image.open(io.BytesIO(make_image("scene", SIZE)))
    stream = io.BytesIO()
    scene.paste("white", (x, 100, x + 6, 106))
    scene.save(stream, "JPEG", quality=90)
    return stream.getvalue(), ("cat", x, 100, x + 6, 106)


@pytest.mark.parametrize("held_out", ["val", "test"])
@pytest.mark.parametrize(
    ("copy", "box"),
    [
        (make_image(1, SIZE), CAT),
        (make_image(1, SIZE), DOG),
        (reencode(make_image(1, SIZE), quality=30), CAT),
        (reencode(make_image(1, SIZE), format="WEBP"), DOG),
        (reencode(make_image(1, SIZE), (200, 160)), ("cat", 5, 10, 25, 30)),
        (reencode(make_image(1, SIZE), (400, 640)), ("cat", 10, 40, 50, 120)),
    ],
    ids=["same", "relabelled", "recompressed", "converted and relabelled", "halved", "stretched"],
)
def test_a_held_out_image_is_left_out_of_train(load, held_out, copy, box):
    files = (
        make_files("train/a", copy, box)
        | make_files("train/b", make_image(2), CAT)
        | make_files("val/c", make_image(3), CAT)
    )
    dataset = load(files | make_files(f"{held_out}/d", make_image(1, SIZE), CAT))
    assert (
        get_files_by_split(dataset)["train"] == ["train/b.jpg"]
        and f"{held_out}/d.jpg" in get_files_by_split(dataset)[held_out]
    )
    [message] = list_problem_messages(dataset, Kind.SHARED)
    assert message.startswith(f"train/a.jpg: A copy of {held_out}/d.jpg in {held_out}. Left out")


def test_photos_from_a_fixed_camera_are_not_copies_but_a_copy_among_them_is(load):
    files = {}
    for x in range(20, 300, 10):
        files |= make_files(f"{'train' if x % 40 else 'val'}/{x}", *make_fixed_camera_photo(x))
    data, box = make_fixed_camera_photo(80)
    dataset = load(files | make_files("train/again", reencode(data, quality=50), box))
    assert sorted(dataset.files) == sorted(name for name in files if name.endswith(".jpg"))
    train, val = (dataset.image_signatures[dataset.indices(split)] for split in ("train", "val"))
    assert (
        not image_signatures.find_duplicates(val, train).any() and image_signatures.find_duplicates(train, train).all()
    )


def test_images_that_differ_only_in_colour_are_not_copies(load):
    files = {}
    for name, colour in (("train/red", (255, 0, 0)), ("val/green", (0, 130, 0))):  # equal in luma
        scene = Image.open(io.BytesIO(make_image("street", SIZE)))
        scene.paste(colour, (100, 100, 112, 112))
        stream = io.BytesIO()
        scene.save(stream, "JPEG", quality=90)
        files |= make_files(name, stream.getvalue(), ("lamp", 100, 100, 112, 112))
    dataset = load(files)
    assert get_files_by_split(dataset) == {"train": ["train/red.jpg"], "val": ["val/green.jpg"]}
    assert not image_signatures.find_duplicates(dataset.image_signatures[1:], dataset.image_signatures[:1]).any()


@pytest.mark.parametrize(("dtype", "low", "high"), [(np.uint8, 114, 119), (np.uint16, 29_320, 29_400)])
def test_distinct_images_of_low_contrast_are_kept_and_a_copy_among_them_is_not(load, dtype, low, high):
    files = {}
    for seed, name in ((0, "train/a"), (1, "train/b"), (2, "train/copy"), (2, "val/c")):
        stream = io.BytesIO()
        Image.fromarray(np.random.default_rng(seed).integers(low, high, (80, 100), dtype)).save(stream, "PNG")
        files |= make_files(name, stream.getvalue(), CAT)
    dataset = load(files)
    assert get_files_by_split(dataset) == {"train": ["train/a.jpg", "train/b.jpg"], "val": ["val/c.jpg"]}
    assert len(set(dataset.group_ids)) == 3
    assert not image_signatures.find_duplicates(dataset.image_signatures[2:], dataset.image_signatures[:2]).any()


def test_an_export_beside_its_source_adds_nothing(load):
    files = {}
    for name in "abc":
        source = make_image(name, quality=95)
        files |= {f"drawn/{name}.jpg": source, f"drawn/{name}.json": make_labelme(CAT)}
        files |= make_files(f"export/{name}", reencode(source, quality=60), CAT)
    dataset = load(files)
    assert sorted(dataset.files) == ["drawn/a.jpg", "drawn/b.jpg", "drawn/c.jpg"] and len(dataset.boxes) == 3
    assert (
        dataset.count_images_per_split() == {"train": 2, "val": 1}
        and len(list_problem_messages(dataset, Kind.DUPLICATE)) == 3
    )


def test_copies_that_are_kept_fall_on_one_side_of_a_made_split(load):
    files = {}
    for index in range(10):
        files |= make_files(f"{index}a", make_image(index, SIZE), CAT) | make_files(
            f"{index}b", reencode(make_image(index, SIZE)), DOG
        )
    dataset = load(files)
    first, second = get_files_by_split(dataset)["val"]
    assert len(dataset) == 20 and first[0] == second[0]


def test_a_train_split_that_is_made_of_val_does_not_repeat_test(load):
    files = make_files("test/t", make_image(0), CAT)
    for index in range(6):
        files |= make_files(f"val/{index}", make_image(index), CAT)
    assert "val/0.jpg" not in get_files_by_split(load(files))["train"]


def test_signatures_know_a_image_in_another_dataset(load):
    first = load({"one/a.jpg": make_image(1, SIZE), "one/b.jpg": make_image(2, SIZE)}, "one", unlabelled=True)
    second_files = {"two/x.jpg": reencode(make_image(2, SIZE), (256, 256)), "two/y.jpg": make_image(3, SIZE)}
    second = load(second_files, "two", unlabelled=True)
    assert image_signatures.find_duplicates(second.image_signatures, first.image_signatures).tolist() == [True, False]
    unknown = np.zeros((2, SIGNATURE_BYTES), np.uint8)
    assert (
        not image_signatures.find_duplicates(unknown, unknown).any()
        and not image_signatures.find_duplicates(first.image_signatures, unknown[:0]).any()
    )


@pytest.mark.parametrize(("name", "images"), [("chess", 289), ("bccd", 364)])
def test_real_sets_lose_no_photo(real_data, name, images):
    dataset = load_dataset(real_data / name)
    train = dataset.indices("train")
    assert len(dataset) == images
    assert not image_signatures.find_duplicates(
        np.delete(dataset.image_signatures, train, axis=0), dataset.image_signatures[train]
    ).any()


def test_copies_are_detected_among_many_images():
    generator = np.random.default_rng(0)
    references = generator.integers(10, 240, (5000, SIGNATURE_BYTES), np.uint8)
    references[:, image_signatures.HASH_ONLY_FLAG] = 0
    queries = references[:600] + generator.integers(0, 3, (600, SIGNATURE_BYTES), np.uint8)
    queries[:, image_signatures.HASH] = 255
    queries[:, image_signatures.HASH_ONLY_FLAG] = 0
    queries[300:, 7] += 10
    assert image_signatures.find_duplicates(queries, references).tolist() == [True] * 300 + [False] * 300
