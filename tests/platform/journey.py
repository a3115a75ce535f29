"""End-to-end checks through the API, for installations that have no browser test."""

import html
import re

from detector.recipe import build_recipe
from tests.fixtures.data import TINY

SHORT = TINY | {"epochs": 1, "image_size": 96}


def build_toy_settings(directory):
    """Return recipe values for a tiny network with random weights, whose file is written to `directory`."""
    import timm
    from safetensors.torch import save_file

    backbone = directory / "test_efficientnet.safetensors"
    save_file(timm.create_model("test_efficientnet").state_dict(), backbone)
    return {"backbone": str(backbone), "width": 16, "image_size": 64, "batch_size": 4, "predictors": 2, "device": "cpu"}


def write_damaged_backbone(directory):
    """Return recipe values that pass validation at launch, but whose backbone file fails to load."""
    (directory / "test_efficientnet.safetensors").write_text("no weights")
    return {"backbone": str(directory / "test_efficientnet.safetensors")}


def build_toy_recipe(directory, **values):
    return build_recipe("default", build_toy_settings(directory) | values)


def assert_finished_and_detects(stack, run, image_directory):
    finished = stack.wait(run, "finished")
    steps = [event["step"] for event in stack.fetch_events(run) if event["kind"] == "step"]
    assert steps == list(range(finished["summary"]["steps"]))
    image = next(image_directory.rglob("*.jpg")).read_bytes()
    response = stack.api.post(f"{run}/detect", files={"image": image}, params={"min_score": 0.001})
    assert response.is_success, response.text
    assert set(response.json()) >= {"image", "width", "height", "detections"}
    return finished


def assert_pages_open(stack, *start_paths):
    """Crawl links, scripts and styles from `start_paths`, one URL for each pattern, and return the patterns."""
    status_by_pattern = {}
    pending_paths = list(start_paths)
    while pending_paths:
        path = pending_paths.pop()
        pattern = re.sub(r"=[^&]*|\d+", "", path)
        # An export takes seconds, and has tests of its own.
        if pattern not in status_by_pattern and not re.search("/onnx|/openvino", pattern):
            response = stack.api.get(path, follow_redirects=True)
            status_by_pattern[pattern] = response.status_code
            assert response.is_success, f"{path}: {response.status_code}\n{stack.log.read_text()[-3000:]}"
            if "html" in response.headers["Content-Type"]:
                pending_paths += map(html.unescape, re.findall(r'(?:href|src)="(/[^"#]*)', response.text))
    return set(status_by_pattern)
