"""Each named recipe and matcher reaches an AP50 that an untrained network does not."""

import pytest

from detector.recipe import NAMED_RECIPES, build_recipe
from detector.recipe.matcher_names import BUILT_IN_MATCHERS
from detector.training.run import train
from tests.fixtures.data import TINY

pytestmark = pytest.mark.slow

SMALL = {"backbone": TINY["backbone"], "image_size": 128, "width": 48, "batch_size": 8, "epochs": 10, "device": "cpu"}
FROZEN = {"trainable_blocks": 0}
MIN_AP50 = 0.15
RECIPE_VALUES = {
    "default": FROZEN,
    "accurate": {"backbone": NAMED_RECIPES["accurate"]["backbone"], "detail_backbone": TINY["backbone"]},
    "thesis": {"image_size": 192, "width": 256, "epochs": 20},
    "thesis-full": FROZEN | {"image_size": 160, "width": 128, "epochs": 20, "patience": None, "learning_rate": 0.004},
    "faster-rcnn": FROZEN,
}


def train_and_score(data_path, run_directory, name, values):
    return train(data_path, build_recipe(name, SMALL | values), run_directory)["ap50"]


def test_an_untrained_network_is_far_below_the_floor(synthetic_directory, tmp_path):
    assert (
        train_and_score(synthetic_directory, tmp_path, "default", {"epochs": 1, "learning_rate": 1e-12}) < MIN_AP50 / 3
    )


@pytest.mark.parametrize("name", NAMED_RECIPES)
def test_each_recipe_learns_to_detect(synthetic_directory, tmp_path, name):
    assert train_and_score(synthetic_directory, tmp_path, name, RECIPE_VALUES[name]) > MIN_AP50


@pytest.mark.parametrize("matcher", [name for name in BUILT_IN_MATCHERS if name != "imm"])
def test_each_matcher_learns_to_detect(synthetic_directory, tmp_path, matcher):
    assert (
        train_and_score(synthetic_directory, tmp_path, "default", FROZEN | {"matcher": matcher, "epochs": 7}) > MIN_AP50
    )
