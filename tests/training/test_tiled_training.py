"""Training on tiles of large images."""

import pytest

from detector import Detector
from detector.data.loading import load_dataset
from detector.evaluation.coco import MIN_SCORE, score
from detector.model_card import read_card
from tests.fixtures.data import TINY
from tests.training.conftest import read_events, read_summary


def test_a_run_on_tiles_stores_their_size_and_validates_full_images_as_it_detects(train_toy, shapes):
    run = train_toy(values={"tile": 160, "epochs": 5, "backbone": TINY["backbone"], "width": 48})
    dataset = load_dataset(shapes)
    detector = Detector.load(run)
    images = dataset.indices("val").tolist()
    detections = [detector.detect(dataset.path(image), MIN_SCORE).arrays for image in images]
    assert read_card(run).tile == read_events(run, "start")[0]["tile"] == 160
    assert set(read_events(run, "start")[0]["previews"]) <= set(images)
    assert read_summary(run)["ap50"] == pytest.approx(score(dataset, images, detections).ap50, abs=0.01)
    assert read_summary(run)["ap50"] > 0.2
