"""`horizontal_flip=auto` finds classes that a flip swaps from the pixels, whatever the classes are called."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

from detector.data.dataset import Dataset
from detector.data.index import save_index
from detector.data.inputs.mirrored_classes import find_mirrored_classes
from detector.data.loading import load_dataset
from detector.model_card import read_card
from tests.training.conftest import read_events

IMAGE_SIZE = 96
LEFT_ARROW = np.array([(0, 0.5), (0.5, 0), (0.5, 0.3), (1, 0.3), (1, 0.7), (0.5, 0.7), (0.5, 1)])
RIGHT_ARROW = np.abs((1, 0) - LEFT_ARROW)
UP_ARROW = LEFT_ARROW[:, ::-1]
DOWN_ARROW = RIGHT_ARROW[:, ::-1]
LEFT_HALF = (0, 0.5)
RIGHT_HALF = (0.5, 1)
ANYWHERE = (0, 1)


def draw_dataset(directory, class_styles, image_count=90):
    """Draw one object in each image. A class's style is its polygon, its colour, and its range of x from 0 to 1."""
    rng = np.random.default_rng(0)
    labels = np.arange(image_count, dtype=np.int32) % len(class_styles)
    boxes = []
    for index, label in enumerate(labels):
        polygon, color, (x_min, x_max) = class_styles[label]
        background = rng.integers(90, 200, (4, 4, 3), dtype=np.uint8)
        image = Image.fromarray(background).resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR)
        size = rng.integers(20, 36)
        corner = rng.uniform((x_min * IMAGE_SIZE, 0), (x_max * IMAGE_SIZE - size, IMAGE_SIZE - size)).round()
        ImageDraw.Draw(image).polygon((polygon * (size - 1) + corner).round().ravel().tolist(), fill=color)
        image.save(directory / f"{index}.png")
        boxes.append([*corner, *(corner + size)])
    return Dataset(
        root=directory,
        classes=list("abcd"[: len(class_styles)]),
        files=[f"{index}.png" for index in range(image_count)],
        sizes=np.full((image_count, 2), IMAGE_SIZE, np.int32),
        splits=np.zeros(image_count, np.uint8),
        offsets=np.arange(image_count + 1),
        boxes=np.float32(boxes),
        labels=labels,
        flags=np.zeros(image_count, np.uint8),
    )


SWAPPED_STYLES = [(UP_ARROW, "black", ANYWHERE), (LEFT_ARROW, "black", ANYWHERE), (RIGHT_ARROW, "black", ANYWHERE)]


@pytest.mark.parametrize(
    ("class_styles", "expected"),
    [
        pytest.param(SWAPPED_STYLES, [("b", "c")], id="mirror images"),
        pytest.param([(UP_ARROW, "black", LEFT_HALF), (UP_ARROW, "black", RIGHT_HALF)], [("a", "b")], id="side only"),
        pytest.param([(UP_ARROW, "black", LEFT_HALF), (UP_ARROW, "white", RIGHT_HALF)], [], id="side and colour"),
        pytest.param([(UP_ARROW, "black", ANYWHERE), (DOWN_ARROW, "black", ANYWHERE)], [], id="up and down"),
        pytest.param([(LEFT_ARROW, "black", ANYWHERE), (UP_ARROW, "black", ANYWHERE)], [], id="no mirror image"),
        pytest.param([(LEFT_ARROW, "black", ANYWHERE)] * 4, [], id="indistinguishable"),
        pytest.param([(LEFT_ARROW, "black", ANYWHERE)], [], id="one class"),
    ],
)
def test_only_classes_that_a_flip_swaps_are_reported(tmp_path, class_styles, expected):
    pairs = find_mirrored_classes(draw_dataset(tmp_path, class_styles))
    assert [(pair.first_class, pair.second_class) for pair in pairs] == expected


@pytest.mark.parametrize("image_count", [1, 2, 3])
def test_too_few_boxes_give_no_evidence(tmp_path, image_count):
    assert find_mirrored_classes(draw_dataset(tmp_path, SWAPPED_STYLES[1:], image_count)) == []


@pytest.mark.parametrize("name", ["chess", "bccd"])
def test_real_datasets_keep_flipping(real_data, name):
    assert find_mirrored_classes(load_dataset(real_data / name)) == []


@pytest.mark.parametrize(("value", "expected", "notice_count"), [("auto", False, 1), ("true", True, 0)])
def test_a_run_stores_and_reports_its_choice(train_toy, tmp_path, value, expected, notice_count):
    save_index(draw_dataset(tmp_path, SWAPPED_STYLES[1:], image_count=32), tmp_path / "arrows.npz")
    run = train_toy(values={"horizontal_flip": value, "epochs": 1, "image_size": 64}, data=tmp_path / "arrows.npz")
    assert read_card(run).recipe.horizontal_flip is expected
    assert json.loads((run / "resolved_recipe.json").read_text())["horizontal_flip"] is expected
    messages = [event["message"] for event in read_events(run, "notice") if event["code"] == "horizontal_flip"]
    assert (
        messages == ["horizontal_flip=false: these classes look like each other when flipped: a and b."] * notice_count
    )
