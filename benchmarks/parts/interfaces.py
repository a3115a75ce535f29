"""Times each feature through the page, the API, the command and Python. The model must share classes with the data.

Each interface gets its own copy of the dataset, so that none reads another's cached results.
"""

import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from playwright.sync_api import Page

from benchmarks import common
from benchmarks.clips import write_panning_clip
from benchmarks.server import Server, open_signed_in_page, start_server
from detector import Detector
from detector.data.convert import write_dataset
from detector.data.dataset import ignore_progress
from detector.data.loading import load_dataset
from detector.evaluation.evaluator import evaluate_model, run_model
from detector.evaluation.label_errors import find_label_issues
from detector.export.onnx_model import export_onnx
from detector.inference.video import annotate_video
from detector.recipe import build_recipe
from detector.run_directory import EVENTS_FILE, find_model_file
from detector.training.run import train

type Action = Callable[[], object] | None

INTERFACES = "Page", "API", "Command", "Python"
AWAIT_RESPONSES_SCRIPT = """(count) => {
  window.allResponses = new Promise((done) => new PerformanceObserver((list) => {
    count -= list.getEntries().filter(({ name }) => name.includes("/detect?")).length;
    if (count <= 0) done();
  }).observe({ type: "resource" }));
}"""

run_immlab = partial(common.run_command, *common.IMMLAB)


def main(model: str, dataset: str = "voc2007", images: int = 200) -> None:
    with start_server() as server, open_signed_in_page(server) as page, common.create_scratch_directory() as directory:
        for interface in INTERFACES:
            shutil.copytree(common.get_dataset_path(dataset), directory / interface)
        print_row = common.start_table("Seconds to", *INTERFACES)
        for task, *actions in Tasks(server, page, directory, find_model_file(model)).iter_tasks(images):
            print_row(task, *(f"{common.measure_seconds(action):.1f}" if action else "" for action in actions))


class Tasks:
    def __init__(self, server: Server, page: Page, directory: Path, model: Path) -> None:
        self.server = server
        self.page = page
        self.directory = directory
        self.model = model
        self.run = server.api.post("/api/models", files={"model": model.read_bytes()}).raise_for_status().json()["id"]
        # Convert the model now. That happens once per model, and is excluded from the timings.
        server.get(f"/api/runs/{self.run}/detector")
        Detector.load(model)

    def iter_tasks(self, images: int) -> Iterator[tuple[str, Action, Action, Action, Action]]:
        """Yield each task's name and its action for each interface. Run the actions before requesting the next task."""
        server = self.server
        page = self.page
        model = self.model
        run = self.run
        page_data, api_data, command_data, python_data = (self.directory / interface for interface in INTERFACES)
        page.goto("/datasets")
        yield (
            "Import the dataset",
            partial(self._import_on_page, page_data),
            partial(server.add_dataset, api_data),
            partial(run_immlab, "check", command_data),
            partial(load_dataset, python_data),
        )
        data = load_dataset(python_data)
        page_dataset_id = 1
        api_dataset_id = 2
        yield (
            "Export it for YOLO",
            None,
            partial(server.download, f"/api/datasets/{api_dataset_id}/export?to=yolo"),
            partial(run_immlab, "convert", command_data, "--to", "yolo", "--out", self.directory / "yolo"),
            partial(write_dataset, data, self.directory / "yolo-python", "yolo"),
        )
        val = data.indices("val")
        labelled = data.labelled.nonzero()[0]
        yield (
            f"Evaluate {len(val):,} images",
            partial(self._open_page, f"/runs/{run}/evaluate?dataset={page_dataset_id}", "#threshold"),
            lambda: self._run_job(f"/api/runs/{run}/evaluations", "/api/evaluations", json={"dataset": api_dataset_id}),
            partial(run_immlab, "evaluate", command_data, "--model", model),
            partial(evaluate_model, model, data, val, ignore_progress),
        )
        page.goto(f"/datasets/{page_dataset_id}/review")
        review = f"/api/datasets/{api_dataset_id}/review"
        yield (
            f"Review the labels of {len(labelled):,}",
            self._run_review_on_page,
            lambda: (server.post(review, model=run), server.wait_for_job(review)),
            partial(run_immlab, "review", command_data, "--model", model),
            lambda: find_label_issues(data, run_model(model, data, labelled, ignore_progress)),
        )
        image_paths = list(map(data.path, labelled[:images]))
        self._open_page(f"/runs/{run}/detect", "#model-state:not(:has(.spinner))")
        yield (
            f"Detect in {len(image_paths)}",
            partial(self._detect_on_page, image_paths),
            lambda: [server.detect(run, image_path) for image_path in image_paths],
            partial(run_immlab, "detect", model, *image_paths),
            lambda: list(Detector.load(model).detect_many(image_paths)),
        )
        clip = write_panning_clip(image_paths, self.directory / "clip.mp4")
        yield (
            f"Annotate {len(image_paths)} frames of 720p",
            lambda: (page.set_input_files("#files", clip), page.wait_for_selector("#videos video")),
            lambda: self._run_job(f"/api/runs/{run}/videos", "/api/videos", files={"video": clip.read_bytes()}),
            partial(run_immlab, "detect", model, clip, "--out", self.directory / "annotated"),
            lambda: list(
                annotate_video(Detector.load(model), clip, self.directory / "out.mp4", self.directory / "out.json")
            ),
        )
        yield (
            "Export to ONNX",
            None,
            partial(server.download, f"/api/runs/{run}/onnx"),
            partial(run_immlab, "export", model, "--out", self.directory / "model.onnx"),
            partial(export_onnx, model),
        )
        yield (
            "Reach a run's first step",
            None,
            partial(self._train_to_first_step_by_api, api_dataset_id),
            partial(self._train_to_first_step_by_command, command_data),
            partial(self._train_to_first_step_in_python, python_data),
        )

    def _open_page(self, url: str, ready_selector: str) -> None:
        self.page.goto(url)
        self.page.wait_for_selector(ready_selector)

    def _run_job(self, create_path: str, jobs_path: str, **body: object) -> None:
        job = self.server.api.post(create_path, **body).raise_for_status().json()
        self.server.wait_for_job(f"{jobs_path}/{job['id']}")

    def _import_on_page(self, data: Path) -> None:
        self.page.fill("#path", str(data))
        self.page.press("#path", "Enter")
        self.page.wait_for_selector(".tile")

    def _run_review_on_page(self) -> None:
        self.page.select_option(".review-start select", str(self.run))
        self.page.click(".review-start button")
        self.page.wait_for_selector("text=Look again")

    def _detect_on_page(self, image_paths: list[Path]) -> None:
        self.page.evaluate(AWAIT_RESPONSES_SCRIPT, len(image_paths))
        self.page.set_input_files("#files", image_paths)
        self.page.evaluate("window.allResponses")

    def _train_to_first_step_by_api(self, dataset: int) -> None:
        run = f"/api/runs/{self.server.post('/api/runs', dataset=dataset)['id']}"
        _wait_until(lambda: any(event["kind"] == "step" for event in self.server.get(f"{run}/events")["events"]))
        self.server.api.delete(run).raise_for_status()

    def _train_to_first_step_by_command(self, data: Path) -> None:
        run = self.directory / "run"
        with subprocess.Popen([*common.IMMLAB, "train", data, "--out", run], stderr=subprocess.DEVNULL) as process:
            _wait_until(lambda: process.poll() is not None or _has_stepped(run))
            process.kill()

    def _train_to_first_step_in_python(self, data: Path) -> None:
        run = self.directory / "run-python"
        train(data, build_recipe(), run, should_stop=partial(_has_stepped, run))


def _has_stepped(run: Path) -> bool:
    return (run / EVENTS_FILE).exists() and b'"kind":"step"' in (run / EVENTS_FILE).read_bytes()


def _wait_until(condition: Callable[[], bool]) -> None:
    while not condition():
        time.sleep(0.1)
