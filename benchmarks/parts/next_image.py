"""Times Enter in the editor until Chromium draws the next image with its suggestions. The target is 150 ms.

The images are hard links to a small dataset, of which the model was trained on 20. Each is shown for `pause` seconds,
during which the next is prefetched.
"""

import shutil
import statistics
from typing import Annotated

import numpy as np
from typer import Option

from benchmarks import common
from benchmarks.server import open_signed_in_page, start_server
from detector.data.convert import write_dataset
from detector.data.loading import load_dataset
from detector.recipe import parse_assignments

LABELLED_COUNT = 20
IS_READY_SCRIPT = """(previousFile) => document.getElementById("file").textContent !== previousFile
    && document.querySelector("box-viewer img").complete
    && !document.getElementById("accept-text").textContent.startsWith("Looking")"""
NEXT_IMAGE_SCRIPT = f"""async () => {{
    const previousFile = document.getElementById("file").textContent;
    const startTime = performance.now();
    document.querySelector("box-viewer").dispatchEvent(new KeyboardEvent("keydown", {{key: "Enter", bubbles: true}}));
    do await new Promise(requestAnimationFrame); while (!({IS_READY_SCRIPT})(previousFile));
    await document.querySelector("box-viewer img").decode();
    await new Promise(requestAnimationFrame);
    return performance.now() - startTime;
}}"""


def main(
    dataset: str = "bccd",
    sizes: str = "1000,100000",
    rounds: int = 20,
    pause: float = 1,
    recipe: str = "accurate",
    values: Annotated[str, Option(help='"KEY=VALUE ...", for the model that suggests.')] = "epochs=40",
) -> None:
    data = load_dataset(common.get_dataset_path(dataset))
    print_row = common.start_table("Images", "Median, ms", "Slowest, ms", "With no pause, median ms")
    with start_server() as server, common.create_scratch_directory() as directory, open_signed_in_page(server) as page:
        write_dataset(
            data.subset(np.linspace(0, len(data) - 1, LABELLED_COUNT, dtype=np.intp)), directory / "subset", "coco"
        )
        subset_id = server.add_dataset(directory / "subset")
        launch = {"dataset": subset_id, "recipe": recipe, "set": parse_assignments(values.split())}
        run = server.wait_for_job(f"/api/runs/{server.post('/api/runs', **launch)['id']}")["id"]
        originals = [shutil.copyfile(data.path(image), directory / f"{image}.jpg") for image in range(len(data))]
        for size in map(int, sizes.split(",")):
            image_directory = directory / f"images-{size}"
            image_directory.mkdir()
            for index in range(size):
                (image_directory / f"{index}.jpg").hardlink_to(originals[index % len(originals)])
            page.goto(f"/datasets/{server.add_dataset(image_directory)}/label?model={run}")
            page.wait_for_function(IS_READY_SCRIPT, arg="Image")
            paused_ms = []
            for _ in range(rounds):
                page.wait_for_timeout(1000 * pause)
                paused_ms.append(page.evaluate(NEXT_IMAGE_SCRIPT))
            unpaused_ms = [page.evaluate(NEXT_IMAGE_SCRIPT) for _ in range(rounds)]
            print_row(
                f"{size:,}",
                *(f"{ms:.0f}" for ms in (statistics.median(paused_ms), max(paused_ms), statistics.median(unpaused_ms))),
            )
