"""Training tiles of large images."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from detector.data.dataset import Flag
from detector.data.inputs import tiles
from detector.data.inputs.tiles import build_tiled_dataset
from tests.data.builders import make_image, make_voc

SMALL_OBJECTS = [("cat", x, y, x + 24, y + 20) for x in range(30, 900, 97) for y in range(40, 500, 83)]
LARGE_OBJECT = ("dog", 1100, 500, 1900, 1300)


@pytest.fixture
def build_dataset(load, tmp_path, monkeypatch):
    """Return a function that loads one training image with white objects on a dark background, and one val image."""
    monkeypatch.setenv("IMMLAB_CACHE", str(tmp_path / "cache"))

    def build(objects, size=(2051, 1371)):
        image = Image.new("RGB", size, (40, 40, 40))
        for _, *box in objects:
            image.paste("white", box)
        stream = io.BytesIO()
        image.save(stream, "JPEG", quality=95)
        train_files = {"train/a.jpg": stream.getvalue(), "train/a.xml": make_voc(*objects, size=size)}
        return load(train_files | {"val/b.jpg": make_image(1), "val/b.xml": make_voc(SMALL_OBJECTS[0])})

    return build


def compute_source_boxes(tiled, index):
    """Return a tile's boxes that are not ignored, in pixels of its source image."""
    boxes, _, flags = tiled.truth(index)
    region = tiled.regions[index]
    scales = (region[2:] - region[:2]) / tiled.sizes[index]
    return boxes[flags == Flag.NORMAL] * np.tile(scales, 2) + np.tile(region[:2], 2)


@pytest.mark.parametrize(("tile_size", "image_size"), [(320, 320), (600, 128), (2400, 640)])
def test_boxes_cover_their_objects_and_each_object_is_complete_in_some_tile(build_dataset, tile_size, image_size):
    objects = [*SMALL_OBJECTS, LARGE_OBJECT]
    tiled = build_tiled_dataset(build_dataset(objects), tile_size, image_size)
    for index in tiled.indices("train"):
        gray = tiled.decode(index).pixels[..., 0]
        assert gray.shape[::-1] == tuple(tiled.sizes[index])
        inner_mask, outer_mask = np.zeros((2, *gray.shape), bool)
        for x1, y1, x2, y2 in tiled.truth(index).boxes.round().astype(int):
            inner_mask[y1 + 1 : max(y2 - 1, 0), x1 + 1 : max(x2 - 1, 0)] = True
            outer_mask[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = True
        assert (gray[inner_mask] > 148).all()
        assert (gray[~outer_mask] < 148).all()
    source_boxes = np.vstack([compute_source_boxes(tiled, index) for index in tiled.indices("train")])
    assert all(np.abs(source_boxes - box).max(axis=1).min() < 0.01 for _, *box in objects)


def test_a_clipped_object_is_ignored_where_too_little_of_it_is_visible(build_dataset):
    dataset = build_dataset([("cat", 290, 10, 390, 50), ("cat", 10, 10, 30, 30)], size=(576, 320))
    tiled = build_tiled_dataset(dataset, 320, 320)
    assert tiled.regions[:2].tolist() == [[0, 0, 320, 320], [256, 0, 576, 320]]
    assert tiled.truth(0).boxes[0].tolist() == [290, 10, 320, 50]
    assert tiled.truth(0).flags.tolist() == [Flag.DIFFICULT, Flag.NORMAL]
    assert tiled.truth(1).boxes.tolist() == [[34, 10, 134, 50]]
    assert tiled.truth(1).flags.tolist() == [Flag.NORMAL]


def test_some_empty_tiles_are_kept_and_held_out_images_are_not_tiled(build_dataset):
    dataset = build_dataset(SMALL_OBJECTS)
    tiled = build_tiled_dataset(dataset, 320, 320)
    is_empty = [not len(compute_source_boxes(tiled, index)) for index in tiled.indices("train")]
    assert 0.1 < np.mean(is_empty) < 0.25
    [val_index] = tiled.indices("val")
    [source_index] = dataset.indices("val")
    assert tiled.path(val_index) == dataset.path(source_index)
    assert tiled.source_indices[val_index] == source_index
    assert tiled.truth(val_index).boxes.tolist() == dataset.truth(source_index).boxes.tolist()
    assert tiled.compute_fingerprint() == build_tiled_dataset(dataset, 320, 320).compute_fingerprint()


def test_an_image_is_decoded_once_and_only_when_needed(build_dataset, monkeypatch, tmp_path):
    dataset = build_dataset(SMALL_OBJECTS)
    decoded_paths = []
    decode = tiles.open_decoded_image
    monkeypatch.setattr(
        tiles, "open_decoded_image", lambda path, **options: decoded_paths.append(path) or decode(path, **options)
    )
    tiled = build_tiled_dataset(dataset, 320, 320)
    assert not decoded_paths
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(tiled.decode, tiled.indices("train")))
    build_tiled_dataset(dataset, 320, 320).decode(3)
    assert decoded_paths == [dataset.path(0)]
    shutil.rmtree(tmp_path / "cache")
    assert tiled.decode(3).width == 320


def test_a_replaced_image_gets_new_tiles(build_dataset):
    original = build_tiled_dataset(build_dataset([("cat", 10, 10, 50, 50)]), 320, 320)
    assert original.decode(0).pixels[30, 30, 0] > 200
    replaced = build_tiled_dataset(build_dataset([("cat", 60, 60, 90, 90)]), 320, 320)
    assert replaced.decode(0).pixels[30, 30, 0] < 60
