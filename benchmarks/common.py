"""Helpers for the benchmark parts: dataset paths, subprocesses, timers and Markdown tables."""

import contextlib
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detector.data.loading import load_dataset
from detector.run_directory import EVENTS_FILE, SUMMARY_FILE

IMMLAB = (sys.executable, "-m", "webapp.cli")


def start_table(*headings: str) -> Callable[..., None]:
    """Print the header of a Markdown table, and return the function that prints a row."""

    def print_row(*cells: object) -> None:
        print("|", " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)

    print()
    print_row(*headings)
    print("|---" * len(headings) + "|")
    return print_row


def print_speed_table(heading: str, milliseconds: dict[str, float]) -> None:
    """Print each system's time in milliseconds, and its speed relative to the first system."""
    print_row = start_table("System", heading, "Speed")
    for name, elapsed_ms in milliseconds.items():
        print_row(name, f"{elapsed_ms:.1f}", f"{next(iter(milliseconds.values())) / elapsed_ms:.2f}x")


def measure_seconds(action: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    action()
    return time.perf_counter() - start_time


def measure_median_ms(action: Callable[[], object], rounds: int = 15) -> float:
    """Return the median time of `rounds` calls in milliseconds, after one warm-up call."""
    action()
    return 1000 * statistics.median(measure_seconds(action) for _ in range(rounds))


def get_required_variable(name: str) -> str:
    return os.environ.get(name) or sys.exit(f"Set {name}, as docs/benchmarks.md describes.")


def get_dataset_path(name: str) -> Path:
    """Resolve `name` as a path if it contains a slash, and otherwise as a directory under IMMLAB_TEST_DATA."""
    return Path(name if "/" in name else f"{get_required_variable('IMMLAB_TEST_DATA')}/{name}").resolve()


def list_val_files(name: str, count: int) -> list[Path]:
    dataset = load_dataset(get_dataset_path(name))
    return [dataset.path(image) for image in dataset.indices("val")[:count]]


@contextlib.contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a temporary directory, and point IMMLAB_CACHE at an empty cache. Downloaded weights are unaffected."""
    previous_cache = os.environ.get("IMMLAB_CACHE", "")
    with tempfile.TemporaryDirectory() as directory:
        os.environ["IMMLAB_CACHE"] = f"{directory}/cache"
        try:
            yield Path(directory)
        finally:
            os.environ["IMMLAB_CACHE"] = previous_cache


def run_command(*command: object, **options: Any) -> str:
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if process.returncode:
        sys.exit(process.stderr[-3000:])
    return process.stdout


def run_immlab_json(*arguments: object) -> Any:
    """Run `immlab` with --json, and return its decoded standard output."""
    return msgspec.json.decode(run_command(*IMMLAB, *arguments, "--json"))


def train_model(data_path: Path, run_directory: Path, recipe: str = "default", **values: object) -> dict[str, Any]:
    """Run `immlab train` with the recipe overrides `values`, and return the run's summary."""
    settings = [word for key, value in values.items() for word in ("--set", f"{key}={value}")]
    run_command(*IMMLAB, "train", data_path, "--out", run_directory, "--recipe", recipe, *settings)
    return msgspec.json.decode((run_directory / SUMMARY_FILE).read_bytes())


def read_step_events(run_directory: Path) -> list[dict[str, Any]]:
    events = msgspec.json.Decoder().decode_lines((run_directory / EVENTS_FILE).read_bytes())
    return [event for event in events if event["kind"] == "step"]


def run_peer(script: str, directory: Path, **job: object) -> Any:
    """Run peers/`script`.py with IMMLAB_PEER_PYTHON. It reads `job.json` and writes `result.json` in `directory`."""
    (directory / "job.json").write_bytes(msgspec.json.encode(job, enc_hook=str))
    offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(directory)}
    # The allocator settings that immlab uses, so that both systems run under the same conditions.
    allocator_settings = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    file = Path(__file__).with_name("peers") / f"{script}.py"
    run_command(
        get_required_variable("IMMLAB_PEER_PYTHON"),
        "-P",
        file,
        cwd=directory,
        env=allocator_settings | os.environ | offline,
    )
    return msgspec.json.decode((directory / "result.json").read_bytes())


def compute_coco_ap(annotations_path: Path, results: list[dict[str, Any]]) -> tuple[float, float]:
    """Return AP and AP50, computed by pycocotools."""
    if not results:
        return 0.0, 0.0
    with contextlib.redirect_stdout(io.StringIO()):
        ground_truth = COCO(annotations_path)
        evaluation = COCOeval(ground_truth, ground_truth.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return float(evaluation.stats[0]), float(evaluation.stats[1])
