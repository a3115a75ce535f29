"""AP on the whole val split after some minutes of training from an empty cache, beside YOLO11n at the same minutes.

immlab's seconds are those of the whole command, and the peer's those of its training alone. With --weights, the peer
is trained in each of three configurations, and its best is the one to compare with.
"""

import time
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from benchmarks import common
from benchmarks.yolo_peer import train_yolo
from detector.data.index import save_index
from detector.data.loading import load_dataset
from detector.recipe import parse_assignments

# Pairs of the image size and the number of frozen layers. The first 10 layers are the backbone.
PEER_CONFIGURATIONS = ((384, 0), (512, 10), (800, 10))
# For short runs: an update after every batch, a short warm-up, images in memory and no validation during training.
PEER_OPTIONS = {
    "device": "cpu",
    "batch": 8,
    "nbs": 8,
    "optimizer": "AdamW",
    "lr0": 0.002,
    "warmup_epochs": 0.3,
    "warmup_bias_lr": 0.0,
    "mosaic": 0,
    "scale": 0.25,
    "cache": "ram",
    "val": False,
}


def main(
    datasets: list[str],
    minutes: Annotated[list[float] | None, Option(help="Repeat for more. 1 by default.")] = None,
    recipe: Annotated[list[str] | None, Option(help='"NAME [KEY=VALUE]...", or "none". Repeat for more.')] = None,
    weights: Annotated[Path | None, Option(help="The peer's COCO-trained yolo11n.pt.")] = None,
    images: Annotated[int, Option(help="Train on this many images, sampled with a fixed seed. All by default.")] = 0,
    keep: Annotated[Path | None, Option(help="A directory for the runs.")] = None,
) -> None:
    print_row = common.start_table("Data", "Training images", "Minutes", "System", "Seconds", "AP", "AP50")
    systems = [] if recipe == ["none"] else recipe or ["default"]
    for name, budget in product(datasets, minutes or [1]):
        with common.create_scratch_directory() as directory:
            data_path = common.get_dataset_path(name)
            if images:
                data_path = _write_subset_index(data_path, images, directory / "index.npz")
            case = Path(name).name, len(load_dataset(data_path).indices("train")), f"{budget:g}"
            for system in systems:
                run_directory = (keep or directory) / "-".join(map(str, (*case, *system.split()))).replace("/", "-")
                print_row(*case, f"`{system}`", *_train_and_score(data_path, run_directory, system, budget))
            for image_size, frozen_count in PEER_CONFIGURATIONS if weights else ():
                options = PEER_OPTIONS | {"time": budget / 60, "imgsz": image_size, "freeze": frozen_count}
                peer = train_yolo(data_path, weights, options)
                label = f"YOLO11n, {image_size} px, {frozen_count} layers frozen"
                print_row(*case, label, round(peer.train_seconds), peer.ap, peer.ap50)


def _write_subset_index(data_path: Path, image_count: int, index_path: Path) -> Path:
    """Write an index in which the other training images are unlabelled, so that only a teacher reads them."""
    dataset = load_dataset(data_path)
    labelled = dataset.labelled.copy()
    labelled[np.random.default_rng(0).permutation(dataset.indices("train"))[image_count:]] = False
    save_index(replace(dataset, labelled=labelled), index_path)
    return index_path


def _train_and_score(data_path: Path, run_directory: Path, system: str, minutes: float) -> tuple[int, float, float]:
    recipe, *values = system.split()
    with common.create_scratch_directory():
        start_time = time.perf_counter()
        common.train_model(data_path, run_directory, recipe, minutes=minutes, **parse_assignments(values))
        seconds = round(time.perf_counter() - start_time)
        scores = common.run_immlab_json("evaluate", data_path, "--model", run_directory, "--split", "val")
    return seconds, scores["ap"], scores["ap50"]
