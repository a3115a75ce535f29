"""Times Ultralytics' dataset validation: the loop of `cache_labels`, without its progress bar and cache file."""

import time
from multiprocessing.pool import ThreadPool
from pathlib import Path

from ultralytics.data.utils import img2label_paths, verify_image_label
from ultralytics.utils import NUM_THREADS

start_time = time.perf_counter()
images = sorted(map(str, Path("yolo/images").absolute().glob("*/*")))
jobs = [(*pair, "", False, 1000, 0, 0, False) for pair in zip(images, img2label_paths(images), strict=True)]
with ThreadPool(NUM_THREADS) as pool:
    errors = [result[-1] for result in pool.imap(verify_image_label, jobs) if result[0] is None]
assert not errors, errors[0]
Path("result.json").write_text(str(time.perf_counter() - start_time))
