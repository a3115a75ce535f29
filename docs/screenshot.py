"""Remakes docs/images from a real run on the synthetic set: python -m docs.screenshot"""

import io
import shutil
from pathlib import Path

import PIL.Image
from playwright.sync_api import Page

from benchmarks.common import create_scratch_directory
from benchmarks.server import Server, open_signed_in_page, start_server
from detector.data.synthetic import generate_dataset
from tests.helpers import wait_until

IMAGES = Path(__file__).with_name("images")
RUN = {"name": "Six predictors, no anchors", "set": {"image_size": 320, "strides": [16], "epochs": 16}}
TAKEN_AT = 0.85  # of training
SETTLING_MS = 1500


def save(page: Page, name: str, shown: str) -> None:
    page.wait_for_selector(shown)
    page.wait_for_timeout(SETTLING_MS)
    picture, file = PIL.Image.open(io.BytesIO(page.screenshot())), IMAGES / f"{name}.png"
    picture.convert("RGB").quantize(256, PIL.Image.Quantize.MAXCOVERAGE, kmeans=2).save(file, optimize=True)
    print(f"{file}: {file.stat().st_size // 1000} kB")


def capture_pages(server: Server, page: Page, directory: Path) -> None:
    run = server.post("/api/runs", dataset=server.post("/api/datasets/synthetic")["id"], **RUN)["id"]
    wait_until(lambda: (server.get(f"/api/runs/{run}")["progress"] or 0) >= TAKEN_AT, 3600)
    page.goto(f"/runs/{run}")
    save(page, "live-run", "#match_ratio .scatterlayer .trace")
    server.wait_for_job(f"/api/runs/{run}")

    photos = shutil.move(generate_dataset(directory / "more", 12, seed=1) / "images", directory / "New photos")
    page.goto(f"/datasets/{server.add_dataset(photos)}/label?model={run}")
    save(page, "label", "#done-text:has-text('Accept')")

    server.wait_for_job(f"/api/evaluations/{server.post(f'/api/runs/{run}/evaluations')['id']}")
    page.goto(f"/runs/{run}/errors")
    save(page, "errors", "main img")

    page.goto(f"/runs/{run}/detect")
    page.set_input_files("#files", sorted(photos.iterdir())[:4])
    save(page, "detect", "#viewer img")


if __name__ == "__main__":
    with (
        start_server() as server,
        create_scratch_directory() as directory,
        open_signed_in_page(server, viewport={"width": 1360, "height": 900}) as page,
    ):
        capture_pages(server, page, directory)
