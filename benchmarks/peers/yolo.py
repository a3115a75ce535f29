"""Fine-tunes COCO-trained YOLO weights with Ultralytics, then detects on the val split.

job.json has `weights`, the dataset's `root`, `train_options` that replace Ultralytics' defaults, and optionally an
`image_directory` on which to time detection.
"""

import json
import os
import statistics
import time
from pathlib import Path

import torch
from ultralytics import YOLO

job = json.loads(Path("job.json").read_text())
val = json.loads(Path("coco/val.json").read_text())
options = job["train_options"]
epoch_start_times = []
images_per_second = []


def enable_all_cores(trainer):
    """Undo Ultralytics' default of leaving one core idle."""
    if trainer.device.type == "cpu":
        torch.set_num_threads(len(os.sched_getaffinity(0)))


def record_epoch(trainer):
    images_per_second.append(len(trainer.train_loader.dataset) / (time.perf_counter() - epoch_start_times[-1]))


def time_directory(batch_size):
    start_time = time.perf_counter()
    results = model.predict(job["image_directory"], batch=batch_size, quantize=16, stream=True, verbose=False)
    image_count = sum(1 for result in results if result.boxes.data.cpu() is not None)
    return image_count / (time.perf_counter() - start_time)


model = YOLO(job["weights"])
model.add_callback("on_train_start", enable_all_cores)
model.add_callback("on_train_epoch_start", lambda trainer: epoch_start_times.append(time.perf_counter()))
model.add_callback("on_train_epoch_end", record_epoch)
start_time = time.time()
model.train(data=str(Path("yolo/data.yaml").absolute()), plots=False, project=str(Path.cwd()), **options)
output = {"train_start_time": start_time, "train_end_time": time.time(), "results": []}
output["train_images_per_second"] = statistics.median(images_per_second)
for image in val["images"]:
    path = Path(job["root"], image["file_name"])
    (result,) = model.predict(path, imgsz=options.get("imgsz", 640), conf=0.001, verbose=False)
    for x1, y1, x2, y2, score, label in result.boxes.data.tolist():
        ids = {"image_id": image["id"], "category_id": val["categories"][int(label)]["id"]}
        output["results"].append(ids | {"bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
if "image_directory" in job:
    output["detect_images_per_second"] = max(time_directory(batch_size) for batch_size in (1, 32, 32))
Path("result.json").write_text(json.dumps(output))
