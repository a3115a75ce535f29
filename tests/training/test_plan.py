"""The values that `auto` settings resolve to."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from detector.data.dataset import SPLITS, Dataset, Flag
from detector.data.loading import load_dataset
from detector.errors import InputError
from detector.plan import build_training_dataset, inherit_network, resolve_recipe
from detector.recipe import Recipe, RecipeError, build_recipe
from detector.specs import NetworkSpec, derive_network_values
from detector.training.detection_loss import compute_class_weights
from detector.training.muon import orthogonalize


@pytest.fixture(autouse=True, scope="module")
def _two_float32_cores():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("detector.plan.get_cpu_count", lambda: 2)
        monkeypatch.setattr("detector.plan.has_cpu_bfloat16", lambda: False)
        yield


def build_dataset(box_sizes, image_count=100, image_size=(1000, 750), labels=0, flag=Flag.NORMAL, val_count=0):
    """Build a dataset with no files, in which each image has boxes of these widths and heights at random positions."""
    total_count = image_count + val_count
    sizes = np.tile(np.float32(box_sizes), (total_count, 1))
    corners = (np.random.default_rng(0).random(sizes.shape) * (image_size - sizes)).round()
    return Dataset(
        root=Path("photos"),
        classes=["common", "rare"],
        files=[f"{index}.jpg" for index in range(total_count)],
        sizes=np.tile(np.int32(image_size), (total_count, 1)),
        splits=np.repeat(np.uint8([SPLITS.index("train"), SPLITS.index("val")]), [image_count, val_count]),
        offsets=np.arange(total_count + 1) * len(box_sizes),
        boxes=np.hstack([corners, corners + sizes]).astype(np.float32),
        labels=np.broadcast_to(np.int32(labels), len(sizes)),
        flags=np.full(len(sizes), flag, np.uint8),
    )


def build_squares(side, **options):
    return build_dataset([(side, side)], **options)


def count_epoch_pixels(recipe, dataset):
    tiles = build_training_dataset(dataset, recipe.tile, recipe.image_size)
    sizes = tiles.sizes[tiles.indices("train")]
    return (sizes.min(1) / sizes.max(1)).sum() * recipe.image_size**2


@pytest.mark.parametrize(
    ("side", "minutes", "image_size", "stride"),
    [(400, None, 320, 16), (400, 5, 416, 16), (100, None, 320, 8), (20, 30, 640, 8), (20, 1, 448, 8)],
)
def test_small_objects_get_a_larger_input_and_a_finer_grid(side, minutes, image_size, stride):
    recipe = resolve_recipe(Recipe(minutes=minutes, tile=0), build_squares(side), gpu=False)
    assert (recipe.image_size, recipe.strides) == (image_size, (stride,))
    assert (recipe.epochs is None) == bool(minutes)


@pytest.mark.parametrize(("minutes", "gpu", "image_size"), [(1, False, 704), (30, False, 1024), (30, True, 1024)])
def test_thin_boxes_get_a_larger_input_and_no_tiles(minutes, gpu, image_size):
    dataset = build_dataset([(6, 1500)], image_size=(2048, 2048))
    recipe = resolve_recipe(Recipe(minutes=minutes), dataset, gpu)
    assert (recipe.image_size, recipe.strides, recipe.tile) == (image_size, (8,), 0)


@pytest.mark.parametrize(
    ("minutes", "gpu", "block_count", "batch_size"),
    [(0.5, False, 0, 4), (1, False, 0, 8), (2, False, 4, 8), (0.5, True, 8, 8)],
)
def test_short_cpu_runs_take_cheaper_steps(minutes, gpu, block_count, batch_size):
    recipe = resolve_recipe(Recipe(minutes=minutes), build_squares(100), gpu)
    assert (recipe.trainable_blocks, recipe.batch_size) == (block_count, batch_size)


@pytest.mark.parametrize(("minutes", "image_size", "batch_size"), [(2, 448, 8), (2, 608, 4), (5, 608, 8)])
def test_a_short_cpu_run_on_large_inputs_takes_half_batches(minutes, image_size, batch_size):
    recipe = Recipe(minutes=minutes, image_size=image_size)
    assert resolve_recipe(recipe, build_squares(100), gpu=False).batch_size == batch_size


@pytest.mark.parametrize(
    ("budget", "block_count"), [({"minutes": 5}, 4), ({"minutes": 30}, 8), ({"epochs": 50}, 4), ({"epochs": 500}, 8)]
)
def test_long_runs_tune_more_of_the_backbone(budget, block_count):
    assert resolve_recipe(Recipe(**budget), build_squares(100), gpu=False).trainable_blocks == block_count


def test_explicit_settings_are_kept():
    values = {"image_size": 96, "strides": (32,), "width": 20, "batch_size": 3, "trainable_blocks": 0, "epochs": 2}
    recipe = Recipe(**values, tile=0, horizontal_flip=False)
    assert dict(resolve_recipe(recipe, build_squares(20), gpu=True)) == dict(recipe)


def test_a_dataset_with_only_ignored_boxes_is_rejected():
    with pytest.raises(InputError, match="no boxes to learn from"):
        resolve_recipe(Recipe(), build_squares(20, flag=Flag.DIFFICULT), gpu=False)


def test_the_patch_count_allows_for_the_startup_time():
    recipes = (build_recipe("accurate", {"minutes": minutes, "image_size": 384, "tile": 0}) for minutes in (0.4, 1, 10))
    assert [resolve_recipe(recipe, build_squares(20), gpu=False).patches for recipe in recipes] == [12, 20, 24]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    box_sizes=st.lists(st.tuples(st.integers(5, 60), st.integers(5, 200)), min_size=1, max_size=12),
    image_count=st.integers(2, 60),
    image_width=st.integers(600, 3000),
    recipe_name=st.sampled_from(["default", "accurate"]),
    budget_key=st.sampled_from(["minutes", "epochs"]),
    image_size=st.sampled_from([None, None, 256, 640]),
    gpu=st.booleans(),
)
def test_a_shorter_budget_never_chooses_more_work(
    box_sizes, image_count, image_width, recipe_name, budget_key, image_size, gpu
):
    dataset = build_dataset(box_sizes, image_count, (image_width, image_width * 3 // 4), val_count=image_count // 4)
    budgets = {"minutes": [0.2, 0.5, 1, 2, 3, 5, 15, 600], "epochs": [1, 10, 100, 1000, 20_000]}[budget_key]
    recipes = [
        resolve_recipe(build_recipe(recipe_name, {budget_key: budget, "image_size": image_size}), dataset, gpu)
        for budget in budgets
    ]
    costs = [
        (count_epoch_pixels(recipe, dataset), recipe.tile, recipe.trainable_blocks, recipe.patches or 0)
        for recipe in recipes
    ]
    for shorter, longer in itertools.pairwise(costs):
        assert np.less_equal(shorter[:3], longer[:3]).all()
        assert shorter[3] <= longer[3] or shorter[1] != longer[1]


@pytest.mark.parametrize(("side", "expected"), [(1024, [0, 0, 0, 0, 0]), (1280, [0, 0, 0, 384, 384])])
def test_tiles_are_chosen_only_where_the_zoom_and_the_budget_pay_for_them(side, expected):
    box_sizes = [(size, size) for size in (14, 16, 18, 20, 24, 28, 34, 40, 60, 90)]
    dataset = build_dataset(box_sizes, image_count=448, image_size=(side, side), val_count=50)
    tiles = [resolve_recipe(Recipe(minutes=minutes), dataset, gpu=False).tile for minutes in (2, 3, 5, 30, None)]
    assert tiles == expected


def test_objects_that_vanish_in_the_full_image_are_tiled_on_a_short_budget():
    dataset = build_dataset([(20, 20)] * 100, image_count=40, image_size=(4000, 3000), val_count=4)
    assert resolve_recipe(Recipe(minutes=2), dataset, gpu=False).tile == 384


@pytest.mark.parametrize(
    ("side", "image_size", "tile"), [(22, 416, 448), (22, 320, 320), (5.5, 416, 416), (120, 416, 0), (22, 1600, 0)]
)
def test_the_tile_size_suits_the_small_objects_and_never_enlarges(side, image_size, tile):
    dataset = build_dataset([(side, side)] * 50, image_count=2, image_size=(2051, 1371))
    assert resolve_recipe(Recipe(image_size=image_size), dataset, gpu=False).tile == tile


@pytest.mark.parametrize("name", ["chess", "bccd", "coco100"])
def test_ordinary_datasets_are_not_tiled_and_sheets_of_them_are(real_data, name):
    dataset = load_dataset(real_data / name)
    recipes = [Recipe(image_size=image_size) for image_size in (None, 128, 320, 416, 640, 1024)]
    assert [resolve_recipe(recipe, dataset, gpu=False).tile for recipe in recipes] == [0] * 6
    photo_size = np.median(dataset.sizes.max(axis=1))
    dataset.sizes = dataset.sizes * 4
    assert 0.5 < resolve_recipe(Recipe(image_size=416), dataset, gpu=False).tile / photo_size < 1.5


def build_network_spec(recipe_name):
    recipe = resolve_recipe(build_recipe(recipe_name), build_squares(100), gpu=False)
    names = {"backbone_name": recipe.backbone, "detail_name": recipe.detail_backbone or ""}
    return NetworkSpec(**derive_network_values(dict(recipe)), **names, mean=(0, 0, 0), std=(1, 1, 1))


def test_a_recipe_that_starts_from_a_model_names_that_models_network():
    source = build_network_spec("accurate")
    recipe = inherit_network(Recipe(), source)
    assert (recipe.backbone, recipe.detail_backbone) == (source.backbone_name, source.detail_name)
    assert (recipe.width, recipe.strides) == (source.width, source.strides)


@pytest.mark.parametrize(("recipe_name", "cause"), [("accurate", "vision transformer"), ("thesis", "neck=separable")])
def test_a_recipe_that_needs_another_network_cannot_start_from_a_model(recipe_name, cause):
    with pytest.raises(RecipeError, match=f"start_from: .*{cause}"):
        inherit_network(build_recipe(recipe_name), build_network_spec("default"))


@pytest.mark.parametrize(("balance", "expected"), [(0, [1, 1]), (0.5, [5 / 6, 5 / 2]), (1, [5 / 9, 5])])
def test_rare_classes_get_higher_weights(balance, expected):
    dataset = build_squares(50, image_count=10, labels=[0] * 9 + [1])
    assert compute_class_weights(dataset, balance).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_muon_equalises_singular_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, 1, shape[1])
    singular_values = torch.linalg.svdvals(orthogonalize(matrix, torch.float32))
    assert 0.6 < singular_values.min() <= singular_values.max() < 1.25
