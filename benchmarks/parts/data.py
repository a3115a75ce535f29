"""Times label loading and scoring against pycocotools, and image validation against Ultralytics, in new processes.

The large sets are generated, with COCO's counts and no masks, which is the case that favours pycocotools. Seconds
leave out imports, except for scoring, where they are the whole command.
"""

import sys
from pathlib import Path

import msgspec
import numpy as np

from benchmarks import common
from detector.data.convert import write_dataset
from detector.data.loading import load_dataset

CLASS_COUNT = 80
BOXES_PER_IMAGE = 7.17
DETECTIONS_PER_IMAGE = 10
TIMING_SCRIPT = """{}
import re, sys, time
path = sys.argv[1]
start_time = time.perf_counter()
{}
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(f"{{time.perf_counter() - start_time:.2f}} s, {{peak >> 10}} MB")"""
IMMLAB_IMPORT = "from detector.data.loading import load_dataset"


def main(images: int = 120_000, scored: int = 5000, checked: str = "voc2007", ultralytics: bool = True) -> None:
    print_row = common.start_table("Job", "immlab", "Peer")
    with common.create_scratch_directory() as directory:
        labels, _ = _generate_coco(directory, images)
        immlab_time = _time_statement(IMMLAB_IMPORT, "load_dataset(path, need_images=False)", labels)
        peer_time = _time_statement("from pycocotools.coco import COCO", "COCO(path)", labels)
        print_row(f"Load the labels of {images:,} images", immlab_time, f"pycocotools {peer_time}")

        write_dataset(load_dataset(common.get_dataset_path(checked)), directory / "yolo", "yolo")
        first, second = (_time_statement(IMMLAB_IMPORT, "load_dataset(path)", directory / "yolo") for _ in range(2))
        peer_time = f"Ultralytics {common.run_peer('image_validation', directory):.2f} s" if ultralytics else ""
        print_row(f"Check the images of {checked}", f"{first}; the second time {second}", peer_time)

        labels, results = _generate_coco(directory, scored)
        (directory / "results.json").write_bytes(msgspec.json.encode(results))
        immlab_time = common.measure_seconds(
            lambda: common.run_immlab_json("evaluate", labels, "--detections", directory / "results.json")
        )
        peer_time = common.measure_seconds(lambda: common.compute_coco_ap(labels, results))
        print_row(
            f"Score {len(results):,} detections on {scored:,} images",
            f"{immlab_time:.2f} s",
            f"pycocotools {peer_time:.2f} s",
        )


def _time_statement(imports: str, statement: str, path: Path) -> str:
    return common.run_command(sys.executable, "-c", TIMING_SCRIPT.format(imports, statement), path).splitlines()[-1]


def _generate_coco(directory: Path, images: int) -> tuple[Path, list[dict[str, object]]]:
    """Write a COCO file. Return its path, and detections that are noisy copies of its boxes, scored by their noise."""
    rng = np.random.default_rng(0)
    box_count = round(images * BOXES_PER_IMAGE)
    sizes = np.exp(rng.normal(4.1, 0.9, (box_count, 1)) + rng.normal(0, 0.35, (box_count, 2))).clip(2, 470)
    boxes = np.hstack([rng.random((box_count, 2)) * ([640, 480] - sizes), sizes]).round(2)
    image_ids = rng.integers(1, images + 1, box_count).tolist()
    labels = rng.integers(1, CLASS_COUNT + 1, box_count).tolist()
    annotations = [
        {"id": n + 1, "image_id": image_ids[n], "category_id": labels[n], "bbox": b, "area": b[2] * b[3], "iscrowd": 0}
        for n, b in enumerate(boxes.tolist())
    ]
    document = {
        "info": {},
        "images": [{"id": i, "file_name": f"{i:012}.jpg", "width": 640, "height": 480} for i in range(1, images + 1)],
        "categories": [{"id": c, "name": f"class {c}"} for c in range(1, CLASS_COUNT + 1)],
        "annotations": annotations,
    }
    (directory / "instances_val.json").write_bytes(msgspec.json.encode(document))
    source_rows = rng.integers(box_count, size=images * DETECTIONS_PER_IMAGE)
    noise = rng.exponential(0.3, (len(source_rows), 1))
    noisy_boxes = np.abs(
        boxes[source_rows] + rng.normal(size=(len(source_rows), 4)) * noise * np.tile(sizes[source_rows], 2)
    ).round(2)
    detections = zip(source_rows.tolist(), noisy_boxes.tolist(), np.exp(-4 * noise[:, 0]).tolist(), strict=True)
    results = [{"image_id": image_ids[n], "category_id": labels[n], "bbox": b, "score": s} for n, b, s in detections]
    return directory / "instances_val.json", results
