from itertools import product

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from detector import Detector
from detector.inspection.explanation import Explanation

TRUE_BOX = [150.0, 90.0, 330.0, 250.0]
# The image is four times the network's input size, so that a cell of stride s is 4 s pixels wide.
PIXELS = np.random.default_rng(0).integers(0, 255, (300, 512, 3), np.uint8)


def build_explanation(run):
    detector = Detector.load(run, device="cpu", runtime="pytorch")
    return Explanation(detector, detector.preprocess(PIXELS).windows[0]), detector


def test_layers_lie_on_the_original_image(any_run):
    explanation, detector = build_explanation(any_run)
    layers = {layer["name"]: layer for layer in explanation.describe_layers()}
    assert layers["heat"]["cell"] == [128, 128]
    values = np.array(layers["heat"]["values"])
    assert (values.shape, values.min(), values.max()) == ((3, 4), 0, 1)
    for stride in detector.card.strides:
        assert layers[f"grid{stride}"]["cell"] == [4 * stride] * 2
        assert layers[f"grid{stride}"]["columns"] == 128 // stride
    scores = [item["score"] for item in layers["proposals"]["items"]]
    assert scores == sorted(scores, reverse=True) != []
    assert ("regions" in layers) == (detector.card.recipe.architecture == "faster-rcnn")


def test_every_detection_of_independent_predictors_is_a_proposal(run_directories):
    explanation, detector = build_explanation(run_directories["thesis"])
    proposals = explanation.describe_layers()[-1]["items"]
    boxes = np.clip([item["box"] for item in proposals], 0, (512, 300, 512, 300))
    for detection in detector.detect(PIXELS, 0.001):
        distances = np.abs(boxes - detection.box).max(1)
        assert detection.predictor in {proposals[row]["predictor"] for row in np.flatnonzero(distances < 0.02)}


def test_the_probabilities_are_those_of_the_thesis_algorithm(run_directories):
    match = build_explanation(run_directories["thesis"])[0].describe_matching(
        TRUE_BOX, inflation=2, power=3, candidates="center"
    )
    assert match["cells"] == [[128, 128, 256, 256]]
    rows = match["predictors"]
    ious = box_iou(torch.tensor([row["box"] for row in rows]), torch.tensor([TRUE_BOX]))[:, 0].numpy()
    assert [row["iou"] for row in rows] == pytest.approx(ious, abs=1e-3)
    probabilities = ious / ious.sum()
    for shares in match["by_inflation"]:
        assert shares == pytest.approx(probabilities, abs=5e-3)
        probabilities = probabilities**3 / (probabilities**3).sum()
    assert [row["share"] for row in rows] == match["by_inflation"][2]


def test_the_shares_of_all_predictors_sum_to_one(any_run):
    explanation, detector = build_explanation(any_run)
    count = len(detector.card.strides) * detector.card.recipe.predictors
    for box, candidates in product([TRUE_BOX, [0, 0, 2, 2], [500, 290, 512, 300]], ["center", "neighbors", "all"]):
        match = explanation.describe_matching(box, inflation=10, power=10, candidates=candidates)
        assert [row["predictor"] for row in match["predictors"]] == list(range(count))
        assert sum(row["share"] for row in match["predictors"]) == pytest.approx(1)
        assert match["cells"]


def test_an_anchor_matcher_shows_its_anchors_and_takes_the_best(run_directories):
    explanation, _ = build_explanation(run_directories["faster-rcnn"])
    match = explanation.describe_matching(TRUE_BOX, inflation=2, power=2, candidates="center")
    boxes = np.array([row["box"] for row in match["predictors"]])
    assert not match["sampled"]
    assert boxes[:, 2:] - boxes[:, :2] == pytest.approx(
        4 * explanation.network.head.reference_sizes[0].numpy(), abs=0.02
    )
    assert max(match["predictors"], key=lambda row: row["iou"])["share"] > 0
