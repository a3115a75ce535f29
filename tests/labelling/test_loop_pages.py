"""The labelling loop in Chromium: label, train, accept suggestions, review, export."""

import re
import zipfile

import pytest
from playwright.sync_api import expect

from detector.data.loading import load_dataset
from detector.run_directory import find_model_file
from tests.fixtures.data import TINY
from tests.labelling.browsing import drag_pointer, wait_for_saved_boxes
from tests.labelling.conftest import Api
from webapp.datasets.models import Dataset
from webapp.labelling import suggestions
from webapp.runs.models import Run
from webapp.runs.services import launch


def test_a_wrong_label_is_reported_corrected_and_restored(page, client, trained_run, run_jobs):
    api = Api(client, trained_run.dataset.pk)
    api.put(0)
    assert api.post("/review", model=trained_run.pk).json()["status"] == "queued"
    run_jobs()
    suspects = api.get("/review")["suspects"]
    at = next(at for at, suspect in enumerate(suspects) if (suspect["image"], suspect["kind"]) == (0, "missing_box"))
    kept = [suspect for suspect in suspects if suspect["kind"] == "missing_box"]

    page.goto(f"/datasets/{api.number}/review?kind=missing_box")
    card = page.locator(".suspect").nth(kept.index(suspects[at]))
    card.get_by_role("button", name="Accept").click()
    expect(card.get_by_role("status")).to_have_text("Accepted")
    assert api.get_boxes(0) == [(suspects[at]["suggested"], *suspects[at]["box"])]
    card.get_by_role("button", name="Undo").click()
    card.get_by_role("button", name="Dismiss").click()
    expect(card.get_by_role("status")).to_have_text("Dismissed")
    assert api.get_boxes(0) == [] and api.get("/review")["suspects"] == suspects[:at] + suspects[at + 1 :]


def test_images_are_labelled_trained_on_reviewed_and_exported(
    page, client, run_jobs, inline_rpc, synthetic_directory, tiny_run_directory, monkeypatch, tmp_path
):
    def launch_small(user, dataset, recipe, values, **more):
        return launch(
            user, dataset, "default", TINY | {"epochs": 1}, start_from=find_model_file(tiny_run_directory), **more
        )

    monkeypatch.setattr(suggestions, "launch", launch_small)
    truth = load_dataset(synthetic_directory)
    by_name = {truth.path(image).name: image for image in truth.indices("train")[:6]}
    page.goto("/datasets")
    page.set_input_files("input[type=file]", [truth.path(image) for image in by_name.values()])
    expect(page.get_by_role("heading", name="Importing")).to_be_visible()
    run_jobs()
    page.get_by_role("link", name="Label images").click()
    api = Api(client, Dataset.objects.get().pk)
    for name in truth.classes:
        page.get_by_label("Find or add a class").fill(name)
        page.keyboard.press("Enter")
        expect(page.locator("#classes [aria-pressed=true]")).to_contain_text(name)

    for image in api.get("/next?count=3")["images"]:
        expect(page.locator("#file")).to_have_text(api.get_labels(image)["image"])
        boxes, labels, _ = truth.truth(by_name[api.get_labels(image)["image"]])
        for box, label in zip(boxes.tolist(), labels, strict=True):
            page.keyboard.press(str(label + 1))
            drag_pointer(page, box[:2], box[2:])
            page.keyboard.press("Escape")
        assert [box[1:] for box in wait_for_saved_boxes(page, api, image)] == [
            pytest.approx(box, abs=0.5) for box in boxes.tolist()
        ]
        page.keyboard.press("Enter")
    expect(page.locator("#count")).to_have_text("3 of 6 images")

    page.keyboard.press("t")
    expect(page.locator("#training")).to_be_visible()
    expect(page.get_by_role("link", name="See the run")).to_be_visible()  # the server has queued the run
    run_jobs()
    run = Run.objects.get()
    assert (run.status, run.dataset_version) == ("finished", 2), run.error
    expect(page.locator("#model")).to_have_value(str(run.pk))
    for image in api.get("/next")["images"]:
        expect(page.locator("#file")).to_have_text(api.get_labels(image)["image"])
        expect(page.locator("#accept-text")).not_to_have_text("Looking…")
        page.get_by_label("Confidence").fill("0.05")
        expect(page.locator("#done-text")).to_have_text(re.compile(r"Accept \d+ and go on"))
        offered = int(page.locator("#done-text").inner_text().split()[1])
        assert not api.get_labels(image)["labelled"]
        page.locator("[data-do=done]").click()
        assert len(wait_for_saved_boxes(page, api, image)) == offered

    page.get_by_role("link", name="look for label errors").click()
    page.get_by_role("button", name="Look for errors").click()
    expect(page.get_by_text("is running on every labelled image")).to_be_visible()
    run_jobs()
    expect(page.get_by_role("button", name="Look again")).to_be_visible()

    page.get_by_role("link", name="Versions").click()
    page.get_by_role("button", name="Export version 2").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download a zip").click()
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    assert load_dataset(tmp_path).count_images_per_split() == {"train": 2, "val": 1}
