"""End-to-end workflows in Chromium and in Firefox, against a real server and its workers."""

import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.fixtures.data import TINY
from tests.pages.firefox import launch_firefox
from tests.platform.journey import build_toy_settings


def test_upload_train_watch_stop_resume_detect_and_delete(stack_page, stack, synthetic_directory, tmp_path):
    page = stack_page
    status_badge = page.locator("#run-head .badge")

    page.get_by_role("link", name="Datasets").click()
    page.set_input_files("#upload input", shutil.make_archive(str(tmp_path / "journey"), "zip", synthetic_directory))
    # Wait for the dataset's page, because the list has the same link for the datasets of earlier tests.
    expect(page.locator(".tile").first).to_be_visible()
    page.get_by_role("link", name="Train on it").first.click()

    expect(page.locator("#augmentation box-viewer").first).to_be_visible()
    page.get_by_text("Predictors and inflation").click()
    page.get_by_text("Advanced settings").click()
    for key, value in (TINY | {"epochs": 10_000, "image_size": 100}).items():
        page.get_by_label(key, exact=True).fill(str(value))
    page.get_by_label("Name").fill("<b>journey</b>")
    page.get_by_role("button", name="Launch").click()
    size_input = page.get_by_label("image_size")
    expect(size_input).to_be_focused()
    expect(page.locator(".field", has=size_input)).to_contain_text("multiple of 32, not '100'")
    page.problems.clear()  # Chromium logs the 422
    size_input.fill(str(TINY["image_size"]))
    page.get_by_role("button", name="Launch").click()

    expect(page.get_by_role("heading", level=1)).to_have_text("<b>journey</b>")
    steps_expression = "document.querySelector('#scale .plot')?.data?.[0].x"
    page.wait_for_function(f"() => {steps_expression}?.[0] === 0 && {steps_expression}.at(-1) > 20", timeout=180_000)
    expect(page.locator("#map [data-predictor]").first).to_be_visible()
    run_url = page.url.removeprefix(stack.url)

    page.get_by_role("button", name="Stop").click()
    expect(status_badge).to_have_text("Stopped")
    stop_step = stack.get(f"/api{run_url}")["step"]
    page.get_by_role("button", name="Resume").click()
    page.wait_for_function(f"() => {steps_expression}?.at(-1) > {stop_step + 5}", timeout=180_000)
    expect(status_badge).to_have_text("Running")

    page.get_by_label("This run", exact=True).get_by_role("link", name="Detect").click()
    page.set_input_files("#files", next(synthetic_directory.rglob("*.jpg")))
    page.locator("#controls").get_by_label("Minimum confidence").fill("0")
    expect(page.locator("#found [data-predictor]").first).to_be_visible()
    expect(page.locator("#viewer")).not_to_have_attribute("data-drawn", "0")

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_label("More for this run").click()
    page.locator("#run-head").get_by_role("button", name="Delete").click()
    expect(page.get_by_text("Deleted <b>journey</b> and its files.")).to_be_visible()
    assert stack.api.get(f"/api{run_url}").status_code == 404


def test_firefox_uploads_trains_watches_and_detects(stack, synthetic_directory, tmp_path):
    if not (executable := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not on PATH")
    with launch_firefox(executable, tmp_path / "profile") as tab:
        tab.goto(stack.sign_in_url)
        tab.click("nav a", "Datasets")
        tab.choose_file("#upload input", shutil.make_archive(str(tmp_path / "fox"), "zip", synthetic_directory))
        tab.find_element(".tile")

        settings = build_toy_settings(tmp_path) | {"recipe": "default", "epochs": 2}
        tab.goto(f"{stack.url}/runs/new?{urlencode(settings)}")
        tab.find_element("#augmentation box-viewer")
        tab.click("button", "Launch")
        tab.find_element("#scale .scatterlayer .trace")
        tab.find_element("#map [data-predictor]")

        tab.click("a", "Try it")
        detect_url = tab.wait_for_expression("location.pathname.endsWith('/detect') && location.href")["value"]
        tab.goto(f"{detect_url}?score=0")
        tab.choose_file("#files", next(synthetic_directory.rglob("*.jpg")))
        tab.find_element("#found [data-predictor]")
        tab.wait_for_expression("document.querySelector('#viewer').dataset.drawn > 0")
        assert tab.problems == []
