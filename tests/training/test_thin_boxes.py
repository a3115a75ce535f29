"""Boxes that are thinner than a grid cell, such as cracks and wires."""

import numpy as np
import pytest
import torch
from PIL import Image

from detector.data.dataset import Dataset
from detector.data.index import save_index
from detector.recipe import build_recipe
from detector.training.losses import BOX_LOSSES, compute_giou_loss
from detector.training.run import train


def compute_penalty(box, truth):
    arguments = (torch.tensor([box], dtype=torch.float32), torch.tensor([truth], dtype=torch.float32), None)
    return (BOX_LOSSES["giou"](*arguments) - compute_giou_loss(*arguments)).item()


@pytest.mark.parametrize(
    ("box", "truth", "expected"),
    [
        ([0, 0, 30, 100], [10, 0, 12, 100], 0.5 * np.log(10)),
        ([0, 0, 100, 30], [0, 10, 100, 12], 0.5 * np.log(10)),
        ([10, 0, 13, 50], [10, 0, 12, 100], 0),
        ([0, 0, 300, 300], [10, 0, 30, 100], 0),
        ([0, 0, 300, 300], [10, 0, 14, 6], 0),
    ],
)
def test_only_an_oversized_prediction_of_a_thin_box_is_penalised(box, truth, expected):
    assert compute_penalty(box, truth) == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_lines_two_pixels_wide_are_learned(tmp_path):
    image_count = 100
    side = 128
    rng = np.random.default_rng(0)
    boxes = []
    for index in range(image_count):
        image = Image.fromarray(rng.integers(90, 200, (4, 4, 3), dtype=np.uint8)).resize((side, side))
        for x_offset in (0, side // 2):
            length = int(rng.integers(70, 110))
            x = x_offset + int(rng.integers(4, side // 2 - 4))
            y = int(rng.integers(side - length))
            boxes.append((x, y, x + 2, y + length))
            image.paste("black", boxes[-1])
        image.save(tmp_path / f"{index}.png")
    dataset = Dataset(
        root=tmp_path,
        classes=["crack"],
        files=[f"{index}.png" for index in range(image_count)],
        sizes=np.full((image_count, 2), side, np.int32),
        splits=(np.arange(image_count) >= 80).astype(np.uint8),
        offsets=2 * np.arange(image_count + 1),
        boxes=np.float32(boxes),
        labels=np.zeros(len(boxes), np.int32),
        flags=np.zeros(len(boxes), np.uint8),
    )
    save_index(dataset, tmp_path / "cracks.npz")
    values = {"image_size": side, "epochs": 20, "batch_size": 4, "trainable_blocks": 0, "device": "cpu"}
    assert train(tmp_path / "cracks.npz", build_recipe(values=values), tmp_path / "run")["ap50"] > 0.4
