"""The CPU time of monitoring in a real run, against that of the steps, and how many planted label errors it lists."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import common
from detector.data.dataset import Dataset
from detector.data.index import SUFFIX, save_index
from detector.data.loading import load_dataset
from detector.events import EventDict
from detector.recipe import build_recipe
from detector.training import image_losses
from detector.training.activity_timer import ActivityTimer
from detector.training.cuda_graph import GraphedTrainStep
from detector.training.hard_images import HardImagesHook
from detector.training.hardware_hook import HardwareHook
from detector.training.run import train
from detector.training.train_step import TrainStep

TIMED_FUNCTIONS = {
    "Loss of each image": (image_losses, ["split_class_loss", "split_box_losses", "compute_loss_per_object"]),
    "Hard images": (HardImagesHook, ["after_step", "flush"]),
    "Hardware": (HardwareHook, ["flush"]),
    "Activity timer": (ActivityTimer, ["_switch_activity"]),
}
ERROR_KINDS = ("wrong class", "shifted boxes", "missing boxes")
ERRORS_PER_KIND = 2


def plant_label_errors(dataset: Dataset, seed: int) -> tuple[Dataset, dict[int, str]]:
    """Corrupt all boxes of a few random training images, and return the kind of error by image index."""
    train_images = dataset.indices("train")
    candidates = np.random.default_rng(seed).permutation(train_images[np.diff(dataset.offsets)[train_images] > 0])
    kinds = ERROR_KINDS if len(dataset.classes) > 1 else ERROR_KINDS[1:]
    errors = dict(zip(candidates.tolist(), kinds * ERRORS_PER_KIND, strict=False))
    box_images = dataset.compute_box_images()
    box_errors = np.array([errors.get(image, "") for image in box_images.tolist()])
    labels = np.where(box_errors == "wrong class", (dataset.labels + 1) % len(dataset.classes), dataset.labels)
    shifts = np.tile(dataset.compute_box_sizes() / 2, 2) * (box_errors == "shifted boxes")[:, None]
    boxes = np.minimum(dataset.boxes + shifts, np.tile(dataset.sizes[box_images], 2)).astype(np.float32)
    kept = box_errors != "missing boxes"
    offsets = np.concatenate([[0], np.bincount(box_images[kept], minlength=len(dataset)).cumsum()])
    columns = {"boxes": boxes, "labels": labels, "flags": dataset.flags, "areas": dataset.areas}
    kept_columns: dict[str, Any] = {name: column[kept] for name, column in columns.items()}
    return replace(dataset, offsets=offsets, **kept_columns), errors


def main(dataset: str = "bccd", epochs: int = 4, image_size: int = 256, device: str = "cpu", seed: int = 0) -> None:
    """Times are of the main thread. A GPU replays the loss of each image in its graph, which this does not time."""
    nanoseconds = Counter[str]()

    def time_calls(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call_function(*arguments: Any) -> Any:
            start_time = time.thread_time_ns()
            result = function(*arguments)
            nanoseconds[part] += time.thread_time_ns() - start_time
            return result

        return call_function

    corrupted, errors = plant_label_errors(load_dataset(common.get_dataset_path(dataset)), seed)
    recipe = build_recipe(values={"epochs": epochs, "image_size": image_size, "device": device, "seed": seed})
    step_function = (TrainStep if device == "cpu" else GraphedTrainStep, ["__call__"])
    events: list[EventDict] = []
    with common.create_scratch_directory() as directory, contextlib.ExitStack() as stack:
        for part, (owner, names) in (TIMED_FUNCTIONS | {"Step": step_function}).items():
            for name in names:
                stack.enter_context(mock.patch.object(owner, name, time_calls(part, getattr(owner, name))))
        save_index(corrupted, directory / f"index{SUFFIX}")
        train(directory / f"index{SUFFIX}", recipe, directory / "run", listener=events.append)

    step_count = events[-1]["summary"]["steps"]
    nanoseconds["All monitoring"] = sum(nanoseconds[part] for part in TIMED_FUNCTIONS)
    print_row = common.start_table("Part", "CPU ms per step", "Of a step")
    for part in ("Step", *TIMED_FUNCTIONS, "All monitoring"):
        print_row(part, nanoseconds[part] / step_count / 1e6, f"{nanoseconds[part] / nanoseconds['Step']:.2%}")

    hard_images = [event for event in events if event["kind"] == "hard_images"][-1]["images"]
    ranks = {entry["image"]: rank for rank, entry in enumerate(hard_images, 1)}
    print_row = common.start_table("Planted error", "File", f"Rank among {len(corrupted.indices('train'))} images")
    for image, kind in errors.items():
        print_row(kind, corrupted.files[image], ranks.get(image, "not listed"))
