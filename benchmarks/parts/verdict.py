"""The time that the verdict on two sets of simulated detections takes. The target at 5,000 images is 3 seconds."""

import time

import numpy as np

from benchmarks import common
from benchmarks.simulation import simulate_dataset, simulate_detections
from detector.evaluation.comparison import compare_detections

BOXES_PER_IMAGE = 10
FALSE_DETECTIONS_PER_IMAGE = 80  # with two detections of each object, an image has about 100
THRESHOLDS = (0.4, 0.4)  # an evaluation has stored its best one


def main(images: int = 5000, classes: int = 80, rounds: int = 3) -> None:
    print_row = common.start_table("Images", "Boxes", "Detections of each side", "Seconds", "CPU seconds")
    for image_count in (images // 10, images):
        generator = np.random.default_rng(0)
        dataset = simulate_dataset(generator, image_count, BOXES_PER_IMAGE * image_count, classes)
        first = simulate_detections(generator, dataset, 0.06, FALSE_DETECTIONS_PER_IMAGE)
        second = simulate_detections(generator, dataset, 0.055, FALSE_DETECTIONS_PER_IMAGE)
        timings = []
        for _ in range(rounds):
            start_times = time.perf_counter(), time.process_time()
            compare_detections(first, second, dataset.group_ids, THRESHOLDS)
            timings.append(np.subtract((time.perf_counter(), time.process_time()), start_times))
        counts = (f"{count:,}" for count in (image_count, len(dataset.boxes), len(first.detections)))
        print_row(*counts, *np.median(timings, axis=0).tolist())
