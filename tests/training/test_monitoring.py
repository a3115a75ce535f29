"""What training reports beside its losses: per-class AP, hard images, and the use of time and hardware."""

import json
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from detector.data.inputs.tiles import build_tiled_dataset
from detector.data.loading import load_dataset
from detector.events import HardwareEvent
from detector.recipe import build_recipe
from detector.training import hardware_hook
from detector.training.hard_images import ImageLossTable, map_to_source_images, select_hard_images
from detector.training.hardware_hook import DataWaitDetector
from detector.training.loaders import TrainLoader
from detector.training.run import train
from tests.fixtures.data import TINY
from tests.training.conftest import read_events
from tests.training.test_resume import stop_at_call
from tests.training.test_train_step import build_batch, build_train_step


def edit_annotations(source_directory, output_directory, edit_by_image):
    """Copy a synthetic dataset, and replace each annotation of an image index by `edit(annotation)`, or drop it."""
    shutil.copytree(source_directory, output_directory)
    path = output_directory / "annotations.json"
    document = json.loads(path.read_text())
    edits = {document["images"][index]["id"]: edit for index, edit in edit_by_image.items()}
    annotations = (edits.get(entry["image_id"], dict)(entry) for entry in document["annotations"])
    path.write_text(json.dumps(document | {"annotations": list(filter(None, annotations))}))
    return output_directory


def change_class(annotation):
    return annotation | {"category_id": annotation["category_id"] % 3 + 1}


def shrink_box(annotation):
    x, y, width, height = annotation["bbox"]
    return annotation | {"bbox": [x, y, width / 2, height / 2]}


def drop_box(annotation):
    return None


@pytest.mark.slow
def test_planted_label_errors_are_among_the_hard_images(synthetic_directory, tmp_path):
    train_images = load_dataset(synthetic_directory).indices("train").tolist()
    edits = dict(zip(train_images[::10], [change_class, shrink_box, drop_box] * 2, strict=False))
    data = edit_annotations(synthetic_directory, tmp_path / "data", edits)
    dataset = load_dataset(data)
    planted = edits.keys() & set(dataset.indices("train").tolist())
    train(data, build_recipe("default", TINY | {"epochs": 24, "image_size": 96}), tmp_path / "run")
    hard_images = read_events(tmp_path / "run", "hard_images")[-1]["images"]
    assert [entry["file"] for entry in hard_images] == [dataset.files[entry["image"]] for entry in hard_images]
    assert len(hard_images) == 12
    assert len(planted) >= 5
    assert planted <= {entry["image"] for entry in hard_images}


@pytest.mark.parametrize("name", ["default", "thesis"])
def test_image_losses_weighted_by_their_objects_average_to_the_total(name):
    metrics = build_train_step(name, {})(build_batch(box_counts=(4, 0, 3)), 0, 0.9)
    # An image without objects counts as one.
    total = metrics.image_losses.sum(1) @ torch.tensor([4.0, 1, 3]) / 7
    assert total.item() == pytest.approx(metrics.values[0].item(), rel=1e-4)


def test_a_falling_loss_does_not_rank_images_by_when_they_were_seen():
    table = ImageLossTable(2000, {})
    losses = np.geomspace(8, 1, 2000)[:, None] * [1, 0.01, 5]
    losses[1900, 1] *= 3
    for images in np.arange(2000).reshape(-1, 8):
        table.add_batch(images, losses[images])
    table.add_batch(np.arange(2), np.full((2, 3), np.nan))
    assert divmod(table.compute_losses().argmax(), 3) == (1900, 1)


def test_a_tiled_image_is_listed_once_with_its_hardest_tile(shapes):
    source = load_dataset(shapes)
    tiled = build_tiled_dataset(source, 128, 96)
    losses = np.zeros(len(tiled), np.float32)
    losses[tiled.indices("train")] = np.random.default_rng(0).uniform(1, 9, len(tiled.indices("train")))
    hard_images = select_hard_images(
        np.column_stack([losses > 0, losses, losses > 0]), tiled, tiled.source_indices, source.files
    )
    max_losses = [losses[tiled.source_indices == index].max(initial=0) for index in range(len(source))]
    assert len(tiled) > 2 * len(source)
    assert [entry["image"] for entry in hard_images] == np.argsort(max_losses)[:-13:-1].tolist()
    assert hard_images[0]["part"] == "background"
    assert hard_images[0]["tile"] == tiled.regions[losses.argmax()].tolist()


def test_pseudo_labelled_copies_map_to_the_images_that_the_user_labelled(shapes):
    source = load_dataset(shapes)
    unlabelled, first, second = source.indices("train")[:3]
    source = replace(source, labelled=np.arange(len(source)) != unlabelled)
    dataset = source.concatenate(source.subset(np.array([second, unlabelled, first])))
    assert map_to_source_images(dataset, source)[-3:].tolist() == [second, -1, first]


def test_a_resumed_run_reports_the_same_hard_images(train_toy):
    expected = read_events(train_toy(out="uninterrupted"), "hard_images")[-1]["images"]
    assert read_events(train_toy(should_stop=stop_at_call(9)))[-1]["step"] > 0
    assert read_events(train_toy(resume=True), "hard_images")[-1]["images"] == expected


def test_validation_reports_each_class_and_previews_images_with_objects(train_toy, synthetic_directory, tmp_path):
    val_images = load_dataset(synthetic_directory).indices("val").tolist()
    data = edit_annotations(synthetic_directory, tmp_path / "data", dict.fromkeys(val_images[::2], drop_box))
    dataset = load_dataset(data)
    event = read_events(train_toy(data=data, values={"epochs": 1}), "validation")[-1]
    box_counts = np.diff(dataset.offsets)
    assert not box_counts[dataset.indices("val")].all()
    assert [box_counts[preview["image"]] > 0 for preview in event["previews"]] == [True] * 4
    assert list(event["per_class"]) == dataset.classes


def test_per_class_ap_averages_to_ap(tiny_run_directory):
    event = read_events(tiny_run_directory, "validation")[-1]
    assert event["ap"] > 0
    assert np.mean(list(event["per_class"].values())) == pytest.approx(event["ap"], abs=1e-4)


def test_time_is_attributed_and_a_slow_loader_is_reported_once(train_toy, monkeypatch):
    iter_batches = TrainLoader.iter_batches

    def iter_batches_slowly(*arguments):
        for batch in iter_batches(*arguments):
            time.sleep(0.1)
            yield batch

    monkeypatch.setattr(TrainLoader, "iter_batches", iter_batches_slowly)
    monkeypatch.setattr(hardware_hook, "REPORT_SECONDS", 0)
    monkeypatch.setattr(hardware_hook, "DATA_WAIT_WINDOW_SECONDS", 0.1)
    monkeypatch.setattr(hardware_hook, "MAX_DATA_WAIT_FRACTION", 0.001)
    run = train_toy()
    events = read_events(run, "hardware")
    seconds = {name: sum(event["seconds"][name] for event in events) for name in events[0]["seconds"]}
    assert seconds["data"] >= 0.1 * len(read_events(run, "step"))
    assert min(seconds["step"], seconds["validation"], seconds["checkpoint"]) > 0
    assert sum(seconds.values()) == pytest.approx(events[-1]["time"] - read_events(run, "start")[0]["time"], abs=0.5)
    assert 0 < max(event["cpu_load"] for event in events) <= 1
    assert all(event["memory"] > 100 << 20 and event["gpu_load"] is None for event in events)
    assert [event["code"] for event in read_events(run, "notice")].count("data_wait") == 1


@pytest.mark.parametrize(
    ("data_seconds", "gpu_load", "is_reported"), [(7, None, True), (7, 0.3, True), (7, 0.9, False), (4, None, False)]
)
def test_waiting_is_reported_only_while_the_device_is_mostly_idle(data_seconds, gpu_load, is_reported):
    detector = DataWaitDetector()
    event = HardwareEvent(seconds={"data": data_seconds, "step": 10 - data_seconds, "validation": 9}, gpu_load=gpu_load)
    assert [detector.check_event(event) for _ in range(3)] == [False, False, is_reported]
