"""Every system trains on the one path and detects."""

import json
import shutil

import numpy as np
import pytest
import torch

from detector.data.dataset import SPLITS
from detector.data.image_signatures import find_duplicates
from detector.data.index import save_index
from detector.data.loading import load_dataset
from detector.data.synthetic import generate_dataset
from detector.errors import InputError
from detector.model.store import load_model, write_tensors
from detector.model_card import read_card, read_train_signatures
from detector.plan import compute_training_box_sizes
from detector.recipe import build_recipe
from detector.training.run import train
from tests.fixtures.data import TINY
from tests.training.conftest import have_same_weights, read_events, read_summary, read_weights

SYSTEMS = [
    ("default", {}),
    ("default", {"candidates": "all", "strides": "8,16,32", "class_loss": "focal", "repulsion": 0.5}),
    ("default", {"matcher": "argmax", "negatives": "hard"}),
    ("default", {"head": "independent", "predictors": 1}),
    ("default", {"matcher": "tal", "predictors": 1}),
    ("default", {"matcher": "simota"}),
    ("accurate", {}),
    ("thesis", {}),
    ("thesis", {"matcher": "argmax", "anchors": "faster-rcnn"}),
    ("thesis", {"matcher": "bipartite", "box_loss": "giou"}),
    ("thesis", {"matcher": "box-center", "class_loss": "generalized-focal"}),
    ("thesis-full", {}),
    ("faster-rcnn", {}),
]


@pytest.mark.parametrize(("name", "values"), SYSTEMS)
def test_it_trains_reports_indicators_and_gives_candidates(train_toy, name, values):
    run = train_toy(name, values)
    network, card = load_model(run)
    count = len(card.strides) * card.recipe.predictors
    steps = read_events(run, "step")
    assert [event["step"] for event in steps] == list(range(read_summary(run)["steps"]))
    assert all(len(event["predictors"]["scale"]) == count for event in steps)
    assert sum(row["match_ratio"] for row in read_summary(run)["predictors"]) == pytest.approx(1, abs=0.01)
    boxes, scores, predictors = network(torch.zeros(2, 64, 96, 3, dtype=torch.uint8))
    assert boxes.isfinite().all()
    assert scores.shape == (*boxes.shape[:2], 3)
    assert 0 <= predictors.min() <= predictors.max() < count


@pytest.mark.parametrize(("name", "values"), SYSTEMS)
def test_batches_without_any_box_are_fine(train_toy, shapes, tmp_path, name, values):
    data = shutil.copytree(shapes, tmp_path / "sparse")
    labels = json.loads((data / "annotations.json").read_text())
    labels["annotations"] = [row for row in labels["annotations"] if row["image_id"] <= 2]
    for image in labels["images"]:
        image["background"] = image["id"] > 2
    (data / "annotations.json").write_text(json.dumps(labels))
    steps = read_events(train_toy(name, values | {"epochs": 1}, data=data), "step")
    assert any(event["boxes"] == 0 for event in steps)
    assert all(event["losses"]["total"] is not None for event in steps)


def test_predictors_start_alike_at_the_size_of_their_cell(train_toy):
    first = read_events(train_toy("thesis-full"), "step")[0]["predictors"]
    assert first["scale"] == pytest.approx([16] * 15 + [32] * 15, rel=0.05)
    assert first["aspect_ratio"] == pytest.approx([1] * 30, rel=0.05)


@pytest.mark.parametrize(("strides", "factors"), [("16", [1]), ("8,32", [0.5, 2])])
def test_predictors_with_a_reach_start_alike_at_the_size_of_a_small_object(train_toy, shapes, toy, strides, factors):
    first = read_events(train_toy(values={"strides": strides, "epochs": 1}), "step")[0]["predictors"]
    small = np.percentile(compute_training_box_sizes(load_dataset(shapes)), 5, 0) * toy["image_size"]
    for side, length in zip(("width", "height"), small, strict=True):
        assert first[side] == pytest.approx(length * np.repeat(factors, 6), rel=0.03)


def test_runs_that_differ_only_in_inflation_see_the_same_batches_from_the_same_weights(train_toy):
    low, high = (read_events(train_toy(values={"inflation": value}, out=str(value)), "step") for value in (0, 3))
    assert [event["boxes"] for event in low] == [event["boxes"] for event in high]
    assert low[0]["predictors"]["scale"] == high[0]["predictors"]["scale"]
    assert low[-1]["predictors"]["scale"] != high[-1]["predictors"]["scale"]


def test_inflation_makes_predictors_specialise(tmp_path):
    data = generate_dataset(tmp_path / "shapes", images=100)
    spread = {}
    for inflation in (0, 3):
        values = {"backbone": TINY["backbone"], "image_size": 192, "width": 128, "batch_size": 16, "epochs": 25}
        summary = train(
            data, build_recipe("thesis", values | {"predictors": 4, "inflation": inflation}), tmp_path / str(inflation)
        )
        scales = [row["matched_scale"] for row in summary["predictors"]]
        spread[inflation] = max(scales) / min(scales)
    assert spread[0] < 1.4
    assert spread[3] > 2


def test_the_default_recipe_learns_to_detect(synthetic_directory, tmp_path):
    assert train(synthetic_directory, build_recipe("default", TINY | {"epochs": 15}), tmp_path)["ap50"] > 0.6


@pytest.mark.parametrize("data", ["chess", "bccd", "voc2007"])
def test_every_used_predictor_sizes_its_boxes_by_the_image(real_data, tmp_path, data):
    dataset = load_dataset(real_data / data)
    save_index(
        dataset.subset(np.random.default_rng(0).permutation(dataset.indices("train"))[:80]), tmp_path / "some.npz"
    )
    values = {"backbone": TINY["backbone"], "image_size": 160, "strides": "16", "trainable_blocks": 0}
    values |= {"batch_size": 4, "epochs": 10}
    predictors = train(tmp_path / "some.npz", build_recipe("default", values), tmp_path / "run")["predictors"]
    assert min(row["size_spread"] for row in predictors if row["match_ratio"] > 0.02) > 0.03


def test_a_model_stores_the_signatures_of_its_images_and_those_of_the_run_it_started_from(train_toy, shapes, tmp_path):
    other = generate_dataset(tmp_path / "other", images=20, seed=1)
    later = train_toy(values={"start_from": str(train_toy(out="earlier")), "epochs": 1}, data=other)
    for dataset in map(load_dataset, (shapes, other)):
        learned = find_duplicates(dataset.image_signatures, read_train_signatures(later))
        assert learned.nonzero()[0].tolist() == dataset.indices("train").tolist()


def test_only_the_last_blocks_of_the_backbone_learn(train_toy):
    frozen, tuned = (read_weights(train_toy(values={"trainable_blocks": n}, out=str(n))) for n in (0, 2))
    blocks = [int(name.split(".")[2]) for name in frozen if name.startswith("backbone.")]
    changed = {int(n.split(".")[2]) for n in frozen if n.startswith("backbone.") and not frozen[n].equal(tuned[n])}
    assert changed == {max(blocks) - 1, max(blocks)}


def test_early_stopping_keeps_the_best_epoch(train_toy, monkeypatch):
    monkeypatch.setattr("detector.training.schedule.MIN_PATIENCE_STEPS", 8)
    run = train_toy("thesis-full", {"epochs": None, "learning_rate": 0.05})
    *midway, last = read_events(run, "validation")
    best = min(midway, key=lambda event: event["loss"])
    assert best is midway[-3]
    assert read_card(run).step == best["step"]
    assert last["loss"] == pytest.approx(best["loss"])


def test_the_feature_cache_is_shared_capped_and_changes_nothing(train_toy, tmp_path, monkeypatch):
    def list_cached_files():
        return {file: file.stat().st_mtime_ns for file in (tmp_path / "cache/features").glob("*/*")}

    monkeypatch.setenv("IMMLAB_CACHE", str(tmp_path / "cache"))
    filling = train_toy("thesis", out="filling")
    files = list_cached_files()
    assert len(files) == 36
    assert have_same_weights(filling, train_toy("thesis", out="reading"))
    assert have_same_weights(filling, train_toy("thesis", {"feature_cache": False}, out="without"))
    assert list_cached_files() == files

    cap = sum(file.stat().st_size for file in files) / 2
    monkeypatch.setenv("IMMLAB_FEATURE_CACHE_GB", str(cap / 1e9))
    train_toy("thesis", {"image_size": 128}, out="other")
    assert not list_cached_files().keys() & files.keys()
    assert 0 < sum(file.stat().st_size for file in list_cached_files()) < 1.05 * cap


def test_a_run_starts_from_an_earlier_one_with_other_classes(train_toy, shapes, tmp_path):
    earlier = train_toy(out="earlier")
    data = shutil.copytree(shapes, tmp_path / "renamed")
    text = (data / "annotations.json").read_text()
    (data / "annotations.json").write_text(text.replace("ellipse", "zeppelin"))
    values = {"start_from": str(earlier), "backbone": "unused", "epochs": 1, "learning_rate": 1e-9}
    later = train_toy(values=values, data=data)
    before = read_weights(earlier)
    after = read_weights(later)
    rows = [read_card(run).classes.index("triangle") for run in (earlier, later)]
    np.testing.assert_allclose(after["head.box.0.weight"], before["head.box.0.weight"], atol=1e-6)
    np.testing.assert_allclose(after["head.score.0.weight"][rows[1]], before["head.score.0.weight"][rows[0]], atol=1e-6)
    assert "zeppelin" in read_card(later).classes
    with pytest.raises(InputError, match="width=16"):
        train_toy(values=values | {"width": 32}, out="wider")


def test_minutes_end_the_run_with_its_schedule_complete(train_toy):
    run = train_toy(values={"epochs": None, "minutes": 0.06})
    steps = read_events(run, "step")
    assert read_events(run, "start")[0]["steps"] is None
    assert [event["progress"] for event in steps] == sorted(event["progress"] for event in steps)
    assert read_summary(run)["steps"] == len(steps)


@pytest.mark.parametrize(("minutes", "sample_size"), [(None, 60), (5, 60), (1, 40), (0.5, 32)])
def test_a_short_budget_is_not_spent_on_validating(train_toy, tmp_path, minutes, sample_size):
    data = generate_dataset(tmp_path / "many", images=600)
    run = train_toy(values={"epochs": 1, "minutes": minutes, "image_size": 64, "batch_size": 48}, data=data)
    *earlier, last = (event["images"] for event in read_events(run, "validation"))
    assert (set(earlier), last) == ({sample_size}, 60)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("name", "values"), SYSTEMS)
def test_it_trains_on_a_gpu(train_toy, name, values):
    run = train_toy(name, values | {"device": "cuda"})
    assert read_events(run, "start")[0]["device"] != "cpu"
    assert read_summary(run)["max_iou"] > 0


def test_a_model_that_promises_more_than_it_holds_is_refused_before_it_is_built(train_toy):
    run = train_toy("thesis")
    card = read_card(run).model_copy(update={"classes": list(map(str, range(100_000)))})
    write_tensors(run / "model.safetensors", read_weights(run), card.model_dump_json())
    with pytest.raises(InputError, match="do not fit"):
        load_model(run)


def test_val_images_that_the_earlier_model_trained_on_are_not_scored(train_toy, shapes, tmp_path):
    dataset = load_dataset(shapes)
    val_images = dataset.indices("val")
    values = {"start_from": str(train_toy(out="earlier")), "epochs": 1}
    dataset.splits[dataset.indices("train")[:5]] = SPLITS.index("val")
    save_index(dataset, tmp_path / "resplit.npz")
    run = train_toy(values=values, data=tmp_path / "resplit.npz")
    assert read_summary(run)["validation_images"] == len(val_images)
    (notice,) = (event for event in read_events(run, "notice") if event["code"] == "learned_val_images")
    assert notice["message"].startswith("5 val")

    dataset.splits[val_images] = SPLITS.index("train")
    save_index(dataset, tmp_path / "all-learned.npz")
    with pytest.raises(InputError, match="patience needs validation images that the model has not trained on"):
        train_toy(values=values | {"patience": 1}, data=tmp_path / "all-learned.npz", out="patient")
