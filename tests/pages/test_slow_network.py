"""User input that precedes a page's scripts or a response is not lost."""

import re
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from django.contrib.messages import success
from playwright.sync_api import expect

from tests.data.builders import make_image, make_zip
from tests.helpers import wait_until
from tests.pages.history import create_noisy_run, make_run

RESPONSE_DELAY_SECONDS = 4  # longer than the 3 s refresh interval of the run header


@contextmanager
def delay_script(page, script, url):
    """Open `url`, and delay the response for `script` until the `with` block exits."""
    pending_routes = []
    page.route(f"**/js/{script}", lambda route: pending_routes.append(route))
    page.goto(url, wait_until="commit")
    wait_until(lambda: page.wait_for_timeout(1) or pending_routes, what=f"the request for {script}")
    yield
    (route,) = pending_routes
    route.continue_()


def test_an_archive_chosen_early_is_uploaded(page):
    archive = {"name": "pets.zip", "mimeType": "application/zip", "buffer": make_zip({"a.jpg": make_image(1)})}
    with delay_script(page, "datasets/upload.js", "/datasets"):
        page.set_input_files("#upload input", archive)
    expect(page.get_by_role("heading", name="Importing")).to_be_visible()


@pytest.mark.usefixtures("inline_rpc")
def test_an_image_chosen_early_is_detected(page, trained_run, synthetic_directory):
    image_path = next(synthetic_directory.rglob("*.jpg"))
    with delay_script(page, "detect/detect.js", f"/runs/{trained_run.pk}/detect?score=0.01"):
        page.set_input_files("#files", image_path)
    expect(page.locator("#found [data-predictor]").first).to_be_visible()
    expect(page.locator("#result-name")).to_have_text(image_path.name)


def test_a_search_typed_during_a_pending_search_runs_after_it_without_an_offline_notice(page):
    for name in ("cats", "cows"):
        make_run(name=name)
    page.goto("/runs")
    pending_routes = []
    page.route("**/runs?q=c&*", lambda route: pending_routes.append(route))
    page.get_by_label("Search runs").fill("c")
    wait_until(lambda: page.wait_for_timeout(1) or pending_routes, what="the first search")
    page.get_by_label("Search runs").fill("cow")
    page.get_by_label("Search runs").press("Enter")
    assert page.locator("#offline").is_hidden()
    pending_routes[0].continue_()
    expect(page.locator("#runs tbody tr")).to_have_text([re.compile("cows")])


def add_message_after_delay(request, message):
    time.sleep(RESPONSE_DELAY_SECONDS)
    success(request, message)


@pytest.mark.parametrize("tab", ["", "/detect"])
def test_a_periodic_refresh_does_not_abort_the_response_to_a_deletion(page, monkeypatch, tab):
    monkeypatch.setattr("webapp.runs.views.messages.success", add_message_after_delay)
    run = create_noisy_run(3, 3, name="cats", status="stopped")
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"/runs/{run.pk}{tab}")
    page.get_by_label("More for this run").click()
    page.locator("#run-head").get_by_role("button", name="Delete").click()
    expect(page.get_by_text("Deleted cats and its files.")).to_be_visible()


def test_every_script_blocks_rendering_so_that_no_control_appears_without_its_listener():
    templates = (Path(__file__).parents[2] / "templates").rglob("*.html")
    tags = [
        tag for file in templates for tag in re.findall(r"<script (?:defer|type=\"module\")[^>]*>", file.read_text())
    ]
    assert len(tags) > 10
    assert [tag for tag in tags if 'blocking="render"' not in tag] == []
