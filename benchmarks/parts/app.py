"""Measures the app's overhead on training and detection, and the response times of its pages and API."""

from functools import partial
from pathlib import Path
from statistics import median

import PIL.Image
from playwright.sync_api import Page

from benchmarks import common
from benchmarks.server import Server, open_signed_in_page, start_server
from detector import Detector

# Times from the file input's change event until the image and its boxes are painted.
OVERLAY_TIMER_SCRIPT = """() => {
  const frame = () => new Promise(requestAnimationFrame);
  window.elapsed = new Promise((done) => document.addEventListener("change", async ({ timeStamp }) => {
    const viewer = document.getElementById("viewer");
    const before = viewer.scene.src;
    do await frame(); while (!viewer.scene.src || viewer.scene.src === before || !viewer.querySelector("img").complete);
    await new Promise((painted) => setTimeout(painted));
    done(performance.now() - timeStamp);
  }, { capture: true, once: true }));
}"""

PAGES = {
    "List of datasets": "/datasets",
    "Gallery": "/datasets/{data}",
    "Launch page": "/runs/new",
    "List of runs": "/runs",
    "Live page": "/runs/{run}",
    "Evaluation": "/runs/{run}/evaluate",
    "Error browser": "/runs/{run}/errors",
    "Inspect": "/runs/{run}/inspect",
    "Comparison": "/studies/compare?runs=1,{run}",
}
ROUTES = {
    "A dataset's statistics": "/api/datasets/{data}/statistics",
    "An image's labels": "/api/datasets/{data}/images/0/labels",
    "A run": "/api/runs/{run}",
    "All of its events": "/api/runs/{run}/events",
    "An evaluation's report": "/api/evaluations/{evaluation}/report",
    "Its images, worst first": "/api/evaluations/{evaluation}/images",
}


def main(dataset: str = "bccd", epochs: int = 3, images: int = 15) -> None:
    data_path = common.get_dataset_path(dataset)
    with start_server() as server, open_signed_in_page(server) as page, common.create_scratch_directory() as directory:
        dataset_id = server.add_dataset(data_path)
        launch = partial(server.post, "/api/runs", dataset=dataset_id, set={"epochs": epochs})
        print_row = common.start_table("Training through", "Seconds", "Against the command")
        baseline_seconds = common.train_model(data_path, directory / "run", epochs=epochs)["seconds"]
        print_row("the command", f"{baseline_seconds:.1f}", "")
        for interface in ("the app", "the app, with its live page open"):
            run = launch()["id"]
            page.goto("about:blank" if interface == "the app" else f"/runs/{run}")
            seconds = server.wait_for_job(f"/api/runs/{run}", 2)["summary"]["seconds"]
            print_row(interface, f"{seconds:.1f}", f"{seconds / baseline_seconds - 1:+.1%}")

        image_paths = sorted(data_path.rglob("*.jpg"))[:images]
        for image_path in image_paths:
            PIL.Image.open(image_path).resize((4032, 3024)).save(directory / image_path.name, quality=95)
        page.goto(f"/runs/{run}/detect")
        page.wait_for_selector("#model-state:not(:has(.spinner))")
        detect_functions = Detector.load(directory / "run").detect, partial(server.detect, run)
        print_row = common.start_table("Image", "In Python, ms", "Through the API", "From upload to overlay")
        for name, files in {
            dataset: image_paths,
            "12 megapixels": [directory / image_path.name for image_path in image_paths],
        }.items():
            median_times = [
                median(1000 * common.measure_seconds(partial(detect, file)) for file in files)
                for detect in detect_functions
            ]
            print_row(name, *map(round, median_times), round(median(_measure_overlay_ms(page, file) for file in files)))

        evaluation = server.post(f"/api/runs/{run}/evaluations")["id"]
        server.wait_for_job(f"/api/evaluations/{evaluation}")
        _print_request_times(server, page, data=dataset_id, run=run, evaluation=evaluation)


def _print_request_times(server: Server, page: Page, **ids: int) -> None:
    print_row = common.start_table("Page or request", "Server response, ms", "Loaded in Chromium, ms")
    for name, path_template in (PAGES | ROUTES).items():
        path = path_template.format(**ids)
        response_ms = common.measure_median_ms(
            lambda path=path: server.api.get(path, follow_redirects=True).raise_for_status()
        )
        print_row(
            name,
            round(response_ms),
            round(common.measure_median_ms(partial(page.goto, path), 3)) if name in PAGES else "",
        )


def _measure_overlay_ms(page: Page, file: Path) -> float:
    page.evaluate(OVERLAY_TIMER_SCRIPT)
    page.set_input_files("#files", file)
    return float(page.evaluate("window.elapsed"))
