"""Training and detection on one GPU, beside COCO-trained YOLO11n with Ultralytics' defaults: 640 px and 100 epochs.

Seconds run from the start of the process to the end of training. Training throughput is the median over the run,
without validation. Detection is timed on a directory, after a warm-up; the peer gets float16 and its better batch size.
"""

import itertools
import shutil
import statistics
import time
from pathlib import Path
from typing import Annotated

from typer import Option

from benchmarks import common
from benchmarks.yolo_peer import train_yolo
from detector import Detector
from detector.recipe import parse_assignments

DETECTED_IMAGE_COUNT = 1000


def main(
    datasets: list[str],
    weights: Annotated[Path, Option(help="The peer's yolo11n.pt.")],
    values: Annotated[str, Option(help='"KEY=VALUE ..." for immlab.')] = "image_size=640 tile=0",
    peer_epochs: int = 100,
    device: str = "cuda:0",
) -> None:
    print_row = common.start_table("Data", "System", "Seconds", "AP", "AP50", "Training images/s", "Detection images/s")
    for name in datasets:
        data_path = common.get_dataset_path(name)
        with common.create_scratch_directory() as directory:
            paths = _copy_val_images(name, directory / "images")
            run_directory = directory / "run"
            start_time = time.perf_counter()
            summary = common.train_model(data_path, run_directory, device=device, **parse_assignments(values.split()))
            seconds = time.perf_counter() - start_time
            train_rate = statistics.median(step["images_per_second"] for step in common.read_step_events(run_directory))
            detect_rate = _measure_detection_rate(Detector.load(run_directory, device=device), paths)
            print_row(
                name, "immlab", round(seconds), summary["ap"], summary["ap50"], round(train_rate), round(detect_rate)
            )
            options = {"epochs": peer_epochs, "device": device}
            peer = train_yolo(data_path, weights, options, image_directory=directory / "images")
            rates = round(peer.train_images_per_second), round(peer.detect_images_per_second or 0)
            print_row(name, "YOLO11n", round(peer.total_seconds), peer.ap, peer.ap50, *rates)


def _copy_val_images(name: str, directory: Path) -> list[Path]:
    directory.mkdir()
    sources = itertools.islice(itertools.cycle(common.list_val_files(name, DETECTED_IMAGE_COUNT)), DETECTED_IMAGE_COUNT)
    return [shutil.copyfile(source, directory / f"{index}{source.suffix}") for index, source in enumerate(sources)]


def _measure_detection_rate(detector: Detector, paths: list[Path]) -> float:
    return max(len(paths) / common.measure_seconds(lambda: list(detector.detect_many(paths))) for _ in range(2))
