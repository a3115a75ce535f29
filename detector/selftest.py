"""Checks and times training and detection on one device, with synthetic images and no download."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import timm
import torch
from safetensors.torch import save_file

from detector import Detector
from detector.data.synthetic import generate_dataset
from detector.device import resolve_device
from detector.errors import TrainingError
from detector.events import EventDict
from detector.recipe import NAMED_RECIPES, Recipe, build_recipe
from detector.recipe.matcher_names import BUILT_IN_MATCHERS
from detector.training.run import train

# No check starts after this time, and none takes much over a minute.
TIMEOUT_SECONDS = 390
MAIN_RUN_MINUTES = 1.0
OTHER_RUN_MINUTES = 0.4
DETECTED_IMAGE_COUNT = 32
MIN_AGREEMENT = 0.9

State = Literal["ok", "fault", "skipped"]


class CheckResult(NamedTuple):
    check: str
    state: State
    seconds: float
    detail: str


class CheckSkipped(Exception):
    """The machine lacks what the check needs."""


class SelfTest:
    """`values` override every recipe. The backbones have random weights, so the APs are low."""

    def __init__(self, device: str, directory: Path, values: Mapping[str, Any], images: int) -> None:
        self._device = device
        self._is_gpu = resolve_device(device) != "cpu"
        self._directory = directory
        self._values = dict(values)
        self._data_path = generate_dataset(directory / "shapes", images)

    def __iter__(self) -> Iterator[CheckResult]:
        checks: dict[str, Callable[[], str]] = {
            "train, stop and resume": self._check_resume,
            "detect": self._check_detection,
            "float32": partial(self._check_training, "default", precision="float32"),
            **{name: partial(self._check_training, name) for name in NAMED_RECIPES if name != "default"},
            "matchers": self._check_matchers,
            "two processes": self._check_two_processes,
        }
        deadline = time.monotonic() + TIMEOUT_SECONDS
        for name, check in checks.items():
            start_time = time.monotonic()
            state, detail = _run_check(check if start_time < deadline else _raise_timeout)
            yield CheckResult(name, state, round(time.monotonic() - start_time, 1), detail)

    def _build_recipe(self, name: str, **values: Any) -> Recipe:
        recipe = build_recipe(name, {"device": self._device, "minutes": OTHER_RUN_MINUTES} | self._values | values)
        paths = {key: self._write_random_weights(value) for key, value in recipe if key.endswith("backbone") and value}
        return recipe.model_copy(update=paths)

    def _write_random_weights(self, backbone: str) -> str:
        if Path(backbone).is_file():
            return backbone
        path = self._directory / f"{backbone}.safetensors"
        save_file(timm.create_model(backbone).state_dict(), path)
        return str(path)

    def _check_training(self, name: str, **values: Any) -> str:
        events: list[EventDict] = []
        run_directory = self._directory / "-".join([name, *map(str, values.values())])
        train(self._data_path, self._build_recipe(name, **values), run_directory, listener=events.append)
        return _describe_run(events)

    def _check_resume(self) -> str:
        events: list[EventDict] = []
        recipe = self._build_recipe("default", minutes=self._values.get("minutes", MAIN_RUN_MINUTES))
        run_training = partial(train, self._data_path, recipe, self._directory / "main", listener=events.append)
        run_training(should_stop=lambda: bool(events and events[-1]["step"]))
        run_training(resume=True)
        steps = [event for event in events if event["kind"] == "step"]
        if [event["step"] for event in steps] != list(range(len(steps))):
            raise TrainingError("steps were lost or repeated at the resume")
        initial_iou = statistics.mean(step["max_iou"] or 0 for step in steps[:5])
        final_iou = statistics.mean(step["max_iou"] or 0 for step in steps[-5:])
        if final_iou <= initial_iou:
            raise TrainingError(f"the model does not learn: Max IoU went from {initial_iou:.2f} to {final_iou:.2f}")
        return _describe_run(events)

    def _check_matchers(self) -> str:
        names = [name for name in BUILT_IN_MATCHERS if name != "imm"]
        for name in names:
            self._check_training("default", matcher=name, epochs=1)
        return f"one epoch each with {', '.join(names)}"

    def _check_two_processes(self) -> str:
        if not self._is_gpu or torch.cuda.device_count() < 2:
            raise CheckSkipped("needs two GPUs")
        return self._check_training("default", device="cuda", processes=2, minutes=MAIN_RUN_MINUTES)

    def _check_detection(self) -> str:
        paths = sorted((self._data_path / "images").iterdir())[:DETECTED_IMAGE_COUNT]
        load_detector = partial(Detector.load, self._directory / "main", runtime="pytorch")
        detector = load_detector(device=self._device)
        reference = load_detector(device="cpu")
        agreement_count = 0
        durations = []
        for path in paths:
            start_time = time.perf_counter()
            top_boxes = detector.detect(path, 0).arrays.boxes[:1]
            durations.append(time.perf_counter() - start_time)
            # Any reference box may match, because two boxes with nearly equal scores can swap ranks.
            expected_boxes = reference.detect(path, 0).arrays.boxes
            agreement_count += any((np.abs(expected_boxes - box) < 2).all(1).any() for box in top_boxes)
        detail = f"the best box is within 2 pixels of the CPU's on {agreement_count} of {len(paths)} images"
        if agreement_count < MIN_AGREEMENT * len(paths):
            raise TrainingError(detail)
        return f"{1000 * statistics.median(durations):.1f} ms an image; {detail}"


def _raise_timeout() -> str:
    raise TrainingError(f"the earlier checks took over {TIMEOUT_SECONDS} s")


def _run_check(check: Callable[[], str]) -> tuple[State, str]:
    try:
        return "ok", check()
    except CheckSkipped as reason:
        return "skipped", str(reason)
    except Exception as error:
        return "fault", f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"


def _describe_run(events: list[EventDict]) -> str:
    last_events = {event["kind"]: event for event in events}
    start = last_events["start"]
    summary = last_events["end"]["summary"]
    speed = statistics.median(event["images_per_second"] for event in events if event["kind"] == "step")
    work = f"{summary['steps']:,} steps of {start['batch_size']} x {start['image_size']} px"
    mode = ", without CUDA graphs" if any(event.get("code") == "eager_step" for event in events) else ""
    return f"{speed:,.0f} images/s on {start['device']}{mode}; {work}; AP50 {summary['ap50']:.2f}"
