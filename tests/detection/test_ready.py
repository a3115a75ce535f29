"""The model that ships, with its real backbones."""

import numpy as np

from detector import Detector
from detector.data.image_signatures import find_duplicates
from detector.data.loading import load_dataset
from detector.evaluation.coco import MIN_SCORE, score
from detector.model_card import read_card, read_train_signatures
from detector.run_directory import find_model_file


def test_it_is_small_and_credits_its_data():
    assert find_model_file("builtin:voc").stat().st_size <= 3e6
    assert "PASCAL VOC team" in read_card("builtin:voc").about


def test_it_learned_from_the_train_split_alone_and_detects(real_data):
    dataset = load_dataset(real_data / "voc2007")
    learned = find_duplicates(dataset.image_signatures, read_train_signatures("builtin:voc"))
    assert np.flatnonzero(learned).tolist() == dataset.indices("train").tolist()
    images = dataset.indices("val")[:24].tolist()
    results = Detector.load("builtin:voc").detect_many(map(dataset.path, images), MIN_SCORE)
    assert score(dataset, images, [result.arrays for result in results]).ap50 > 0.6


def test_its_page_is_under_detect(client):
    assert '<a href="/detect" aria-current="page">' in client.get("/runs/builtin:voc/detect").text
