"""Unique counts on 720p pans over val images with known objects, and speed beside Ultralytics' `track`."""

import heapq
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from typer import Option

from benchmarks import common
from benchmarks.clips import FRAME_RATE, HEIGHT, WIDTH
from detector import Detector
from detector.data.dataset import Dataset
from detector.data.images import decode_image
from detector.data.loading import load_dataset
from detector.data.preprocess import resize
from detector.evaluation.threshold import set_default_threshold
from detector.inference.video import collect_tracks, detect_video
from detector.run_directory import find_model_file
from detector.video.reader import Frame
from detector.video.writer import write_video

# The blank margin around each image keeps the objects that its border cuts apart from those of the next image.
GAP_PX = 160
MAX_CALIBRATION_IMAGES = 300
SPEED_IMAGE_COUNT = 3


def write_strip_clip(image_paths: list[Path], clip_path: Path, step_px: int) -> None:
    """Write a downward pan of `step_px` a frame over the stacked images. Each object enters and leaves the frame.

    Each image fills the frame's width, so that the model sees the objects of a landscape image at their usual scale.
    """
    panels = []
    for path in image_paths:
        pixels = decode_image(path).pixels
        panel = resize(pixels, WIDTH, round(pixels.shape[0] * WIDTH / pixels.shape[1]))
        panels.append(cv2.copyMakeBorder(panel, 0, GAP_PX, 0, 0, cv2.BORDER_CONSTANT, value=cv2.mean(panel)))
    blank_frame = panels[0][-1:].repeat(HEIGHT, 0)
    strip = np.vstack([blank_frame, *panels, blank_frame])
    with write_video(clip_path, Fraction(FRAME_RATE)) as writer:
        for index, top in enumerate(range(0, len(strip) - HEIGHT, step_px)):
            writer.write(Frame(index / FRAME_RATE, strip[top : top + HEIGHT]))


def count_ground_truth(data: Dataset, indices: Iterable[int]) -> Counter[str]:
    return Counter(data.classes[label] for index in indices for label in data.truth(index).labels)


def load_counting_detector(model: str, data: Dataset, directory: Path) -> Detector:
    """Return a copy of `model` whose threshold for each class makes its total over the train split correct."""
    model_path = Path(shutil.copy(find_model_file(model), directory))
    detector = Detector.load(model_path, device="cpu")
    indices = data.indices("train")[:MAX_CALIBRATION_IMAGES]
    scores = defaultdict[str, list[float]](list)
    for result in detector.detect_many([data.path(index) for index in indices], 0.05):
        for detection in result:
            scores[detection.label].append(detection.score)
    counts = count_ground_truth(data, indices)
    thresholds = {name: min(heapq.nlargest(counts[name], scores[name])) for name in counts.keys() & scores.keys()}
    set_default_threshold(model_path, detector.card.min_score, thresholds)
    return Detector.load(model_path, device="cpu")


def main(
    model: str,
    dataset: str = "bccd",
    images: int = 40,
    first: Annotated[int, Option(help="The position in the val split of the first image.")] = 0,
    step: Annotated[int, Option(help="The speed of the pan, in pixels a frame.")] = 30,
    calibrate: Annotated[bool, Option(help="Choose each class's threshold for counting, on the train split.")] = True,
    peer_weights: Annotated[Path | None, Option(help="YOLO weights. With them, measure speed, not counts.")] = None,
    rounds: int = 3,
) -> None:
    data = load_dataset(common.get_dataset_path(dataset))
    indices = data.indices("val")[first : first + (SPEED_IMAGE_COUNT if peer_weights else images)]
    image_paths = [data.path(index) for index in indices]
    with common.create_scratch_directory() as directory:
        clip_path = directory / "clip.mp4"
        write_strip_clip(image_paths, clip_path, step)
        if peer_weights:
            print_speeds(Detector.load(model, device="cpu"), clip_path, peer_weights.resolve(), rounds)
            return
        detector = load_counting_detector(model, data, directory) if calibrate else Detector.load(model, device="cpu")
        tracked = Counter(collect_tracks(detect_video(detector, clip_path, track=True)).count_objects())
        stills = Counter(detection.label for result in detector.detect_many(image_paths) for detection in result)
    expected = count_ground_truth(data, indices)
    print_row = common.start_table("Class", "Ground truth", "Detections in the images", "Tracks", "Error of tracks")
    rows = [(name, expected[name], stills[name], tracked[name]) for name in sorted(expected | tracked)]
    for name, *counts in [*rows, ("All", expected.total(), stills.total(), tracked.total())]:
        print_row(name, *counts, f"{counts[2] / counts[0] - 1:+.1%}" if counts[0] else "")


def print_speeds(detector: Detector, clip_path: Path, weights_path: Path, rounds: int) -> None:
    """Time decoding, detection and tracking in both systems, at the same input size. Neither writes a video."""
    frame_count = sum(1 for _ in detect_video(detector, clip_path, track=True))
    job = {"weights": weights_path, "clip": clip_path, "size": detector.card.image_size, "rounds": rounds}
    timings = common.run_peer("track", clip_path.parent, **job)
    for name, track in (("immlab, tracking", True), ("immlab, detection alone", False)):
        start_cpu_time = time.process_time()
        milliseconds = common.measure_median_ms(
            lambda track=track: list(detect_video(detector, clip_path, track=track)), rounds
        )
        timings[name] = milliseconds, 1000 * (time.process_time() - start_cpu_time) / (rounds + 1)
    for column, heading in enumerate(("ms a frame of 720p video", "CPU ms a frame")):
        common.print_speed_table(heading, {name: totals[column] / frame_count for name, totals in timings.items()})
