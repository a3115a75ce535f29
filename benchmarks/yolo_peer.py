"""Trains the YOLO peer on a dataset, and scores its detections with immlab's evaluator."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from benchmarks import common
from detector.data.convert import write_dataset
from detector.data.loading import load_dataset


class PeerResult(NamedTuple):
    total_seconds: float  # from the start of the process to the end of training
    train_seconds: float  # without the imports
    train_images_per_second: float  # the median over the epochs, without validation
    detect_images_per_second: float | None
    ap: float
    ap50: float


def train_yolo(data_path: Path, weights_path: Path, train_options: dict[str, Any], **job: object) -> PeerResult:
    dataset = load_dataset(data_path)
    with common.create_scratch_directory() as directory:
        write_dataset(dataset, directory / "coco", images=False)
        write_dataset(dataset, directory / "yolo", "yolo")
        start_time = time.time()
        job |= {"root": dataset.root, "weights": weights_path.resolve(), "train_options": train_options}
        output = common.run_peer("yolo", directory, **job)
        results_path = directory / "results.json"
        results_path.write_bytes(msgspec.json.encode(output["results"]))
        scores = {"ap": 0.0, "ap50": 0.0}
        if output["results"]:
            scores = common.run_immlab_json("evaluate", data_path, "--split", "val", "--detections", results_path)
    return PeerResult(
        total_seconds=output["train_end_time"] - start_time,
        train_seconds=output["train_end_time"] - output["train_start_time"],
        train_images_per_second=output["train_images_per_second"],
        detect_images_per_second=output.get("detect_images_per_second"),
        ap=scores["ap"],
        ap50=scores["ap50"],
    )
