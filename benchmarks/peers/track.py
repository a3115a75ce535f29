"""Times Ultralytics' `track` on a video, with its default tracker and with ByteTrack, on all cores.

job.json has `weights`, `clip`, the input `size` and `rounds`. The output is the wall-clock and CPU milliseconds.
"""

import json
import os
import statistics
import time
from pathlib import Path

import torch
from ultralytics import YOLO

job = json.loads(Path("job.json").read_text())


def measure_milliseconds(model, options):
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    for result in model.track(job["clip"], imgsz=job["size"], device="cpu", stream=True, verbose=False, **options):
        len(result.boxes)
    return 1000 * (time.perf_counter() - start_time), 1000 * (time.process_time() - start_cpu_time)


timings = {}
for name, options in (("default tracker", {}), ("ByteTrack", {"tracker": "bytetrack.yaml"})):
    model = YOLO(job["weights"])
    measure_milliseconds(model, options)
    # Ultralytics leaves one core idle, which it decides at its first call.
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    rounds = [measure_milliseconds(model, options) for _ in range(job["rounds"])]
    timings[f"{Path(job['weights']).stem}, `track`, {name}"] = list(map(statistics.median, zip(*rounds, strict=True)))
Path("result.json").write_text(json.dumps(timings))
