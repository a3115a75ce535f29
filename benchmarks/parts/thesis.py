"""The thesis's 20 runs, then the three anchor matchers on the same network, as studies in a real server.

Each core gets a training worker with one thread. With --home, `immlab serve` can show the studies afterwards.
"""

import os
from pathlib import Path

from benchmarks import common
from benchmarks.server import start_server

# Every matcher is scored with the suppression of the default recipe.
SHARED_VALUES = {"backbone": "mobilenetv3_large_100.ra_in1k", "nms_iou": 0.55}
ANCHOR_GRID = {"anchors": ["kmeans", "faster-rcnn"], "matcher": ["argmax", "bipartite", "box-center"]}


def main(dataset: str = "voc2007", home: Path | None = None) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    with start_server(home, extra_workers=(os.process_cpu_count() or 1) - 1) as server:
        common_values = {"dataset": server.add_dataset(common.get_dataset_path(dataset)), "set": SHARED_VALUES}
        thesis = server.post("/api/studies/thesis", **common_values)
        anchored = server.post("/api/studies", recipe="thesis", grid=ANCHOR_GRID, **common_values)
        for study in (thesis, anchored):
            runs = [
                run["values"] | run["metrics"] for run in server.wait_for_job(f"/api/studies/{study['id']}", 5)["runs"]
            ]
            print_row = common.start_table(*runs[0])
            for run in runs:
                print_row(*run.values())
