"""A vision transformer as the backbone, and its cached features."""

import json
import shutil

import numpy as np
import pytest
import torch

from detector import Detector
from detector.data.inputs.augment import Placement
from detector.data.loading import load_dataset
from detector.data.preprocess import resize_and_pad
from detector.errors import InputError
from detector.inference.encoder import FrozenEncoder
from detector.model import affinity
from detector.model.store import load_model
from detector.training.patch_views import PatchViews, resample
from tests.fixtures.data import TINY
from tests.training.conftest import have_same_weights, read_events, read_weights, write_random_weights


@pytest.fixture
def list_cached_files(tmp_path, monkeypatch):
    monkeypatch.setenv("IMMLAB_CACHE", str(tmp_path / "cache"))
    return lambda: {file: file.stat().st_mtime_ns for file in (tmp_path / "cache/features").glob("*/*-*")}


def test_each_image_and_its_mirror_image_are_encoded_once_whatever_the_labels(
    train_toy, shapes, tmp_path, list_cached_files
):
    dataset = load_dataset(shapes)
    first, files = train_toy("accurate", {"epochs": 12}, out="first"), list_cached_files()
    assert len(files) == len(dataset) + len(dataset.indices("train"))
    assert have_same_weights(first, train_toy("accurate", {"epochs": 12}, out="second"))

    edited = shutil.copytree(shapes, tmp_path / "edited")
    labels = json.loads((edited / "annotations.json").read_text())
    labels["annotations"][0]["bbox"][0] += 1
    (edited / "annotations.json").write_text(json.dumps(labels))
    train_toy("accurate", data=edited, out="third")
    assert list_cached_files() == files


def test_a_run_of_few_epochs_encodes_no_mirror_images(train_toy, shapes, list_cached_files):
    train_toy("accurate", {"epochs": 3})
    assert len(list_cached_files()) == len(load_dataset(shapes))


def test_features_that_do_not_fit_the_cache_are_computed_again_alike(train_toy, monkeypatch, list_cached_files):
    monkeypatch.setenv("IMMLAB_FEATURE_CACHE_GB", "0")
    without = train_toy("accurate", out="without")
    assert not list_cached_files()
    monkeypatch.delenv("IMMLAB_FEATURE_CACHE_GB")
    assert have_same_weights(without, train_toy("accurate"))


def test_training_sees_the_features_that_the_network_computes(train_toy, shapes):
    (network, card), dataset = load_model(train_toy("accurate", {"patches": 4})), load_dataset(shapes)
    image = dataset.decode(0, min_side=card.image_size)
    canvas, scale = resize_and_pad(image.pixels, card.image_size, original=(image.width, image.height))
    size = tuple(np.rint(dataset.sizes[0] * scale).astype(int).tolist())
    views = PatchViews(
        dataset, card.image_size, FrozenEncoder(card.encoder, lambda: network, bfloat16=False), stores_features=False
    )
    placed = views.transform_features(0, Placement(size, (0, 0), is_flipped=False), canvas.shape)
    own = network.backbone(network.normalize(torch.from_numpy(canvas)[None]))[16][0, : placed.shape[2]]
    np.testing.assert_allclose(placed, own.permute(1, 2, 0), atol=0.005)


def test_features_move_with_the_image_and_end_where_it_does():
    ramp = np.arange(1, 5, dtype=np.float32).reshape(1, 4, 1)
    moved = resample(ramp, 1, np.array([-0.2, 0.125, 0.25, 0.875, 1.2]))
    assert moved.flatten().tolist() == [0, 1, 1.5, 4, 0]


@pytest.mark.parametrize("image_size", [320, 1024])
def test_like_patches_point_to_the_middle_of_their_object(image_size):
    patches = torch.zeros(1, 2, 12, 16)
    patches[0, 0] = 1
    patches[0, :, 2:6, 4:14] = torch.tensor([0.0, 1]).view(2, 1, 1)
    _, down, _, height, across, _, width = (
        affinity.compute_affinity_maps(patches, image_size)[0, :7, 2, 13] / affinity.GAIN
    )
    height, width = (height + 0.5).exp(), (width + 0.5).exp()
    assert [down * height, across * width] == pytest.approx([1.5, -4.5], abs=0.05)
    assert [height, width] == pytest.approx([4 / 12**0.5, 10 / 12**0.5], abs=0.1)


def test_a_run_detects_what_it_validated(train_toy, shapes):
    run = train_toy("accurate", {"epochs": 20, "detail_backbone": TINY["backbone"], "width": 48})
    dataset = load_dataset(shapes)
    preview = max(read_events(run, "validation")[-1]["previews"], key=lambda preview: len(preview["detections"]))
    best = next(iter(Detector.load(run).detect(dataset.path(preview["image"]), min_score=0.1)))
    assert best.score == pytest.approx(preview["detections"][0]["score"], abs=0.002)
    assert list(best.box) == pytest.approx(preview["detections"][0]["box"], abs=0.3)


def test_only_the_last_blocks_of_the_transformer_learn(train_toy):
    frozen, tuned = (read_weights(train_toy("accurate", {"trainable_blocks": n}, out=str(n))) for n in (0, 2))
    changed = [
        name for name in frozen if name.startswith("backbone.") and not frozen[name].equal(tuned[name].to(frozen[name]))
    ]
    assert {".".join(name.split(".")[3:5]) for name in changed} == {"blocks.4", "blocks.5", "norm.weight", "norm.bias"}


@pytest.mark.parametrize("name", ["eva02_tiny_patch14_224", "xcit_nano_12_p16_224"])
def test_transformers_of_other_families_serve(train_toy, tmp_path, name):
    network, _ = load_model(train_toy("accurate", {"backbone": str(write_random_weights(name, tmp_path)), "epochs": 1}))
    assert network(torch.zeros(1, 64, 96, 3, dtype=torch.uint8)).boxes.isfinite().all()


def test_a_transformer_in_the_default_recipe_is_pointed_to_accurate(train_toy, toy_transformer):
    with pytest.raises(InputError, match="use the recipe accurate"):
        train_toy(values={"backbone": str(toy_transformer)})
