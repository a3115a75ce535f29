"""The replay of label assignment, and the tab's title and notification, on synthetic event histories."""

import base64
import csv
import io

import numpy as np
from lxml import etree
from playwright.sync_api import expect

from detector.data.images import encode_jpeg
from tests.pages.history import create_noisy_run, record_events

JPEG = base64.b64encode(encode_jpeg(np.zeros((10, 16, 3), np.uint8))).decode()
PROBE = {"label": "<b>cat", "box": [4, 2, 12, 8], "view": [0, 0, 16, 10], "crop": [0, 0, 16, 10], "jpeg": JPEG}
RECORD_NOTIFICATIONS_SCRIPT = """window.notificationTitles = [];
    window.Notification = class extends EventTarget {
        static permission = "default";
        static async requestPermission() { localStorage.permission = this.permission = "granted"; }
        constructor(title) { super(); notificationTitles.push(title); }
    };
    Notification.permission = localStorage.permission ?? "default";"""


def make_assignment_event(step, inflated_probabilities):
    box = {
        "proposals": [[4, 2, 10, 8]] * 3,
        "ious": [0.75] * 3,
        "probabilities": [0.3, 0.3, 0.4],
        "inflated_probabilities": inflated_probabilities,
        "drawn": [2, 2],
    }
    return {"kind": "assignment", "step": step, "probes": [] if step else [PROBE], "boxes": [box]}


def test_a_step_that_a_resume_records_again_is_listed_once(client):
    events = [make_assignment_event(step, [value, 0, 1 - value]) for step, value in [(0, 0.5), (1, 0.5), (1, 0.25)]]
    run = record_events(create_noisy_run(2, 3), events)
    body = client.get(f"/runs/{run.pk}/assignments").json()
    assert [frame["boxes"][0]["inflated_probabilities"][0] for frame in body["frames"]] == [0.5, 0.25]
    assert client.get(f"/runs/{run.pk}/assignments?seq={body['seq']}").json() == {"seq": body["seq"]}


def test_a_run_without_a_recording_from_step_0_has_no_frames(client):
    run = record_events(create_noisy_run(9, 3), [make_assignment_event(9, [1, 0, 0])])
    assert client.get(f"/runs/{run.pk}/assignments").json()["frames"] == []


def test_the_replay_follows_the_run_and_the_map_and_exports(page):
    run = create_noisy_run(30, 3, status="running", name="R&D <run>")
    record_events(run, [make_assignment_event(0, [0.4, 0.3, 0.3]), make_assignment_event(9, [0.2, 0.6, 0.2])])
    page.goto(f"/runs/{run.pk}")
    figure = page.locator(".assignment-plot")
    expect(figure).to_contain_text("P1: 60%")
    record_events(run, [make_assignment_event(23, [0.05, 0.05, 0.9])])
    expect(figure).to_contain_text("P2: 90%")
    page.get_by_label("Step shown on the map").fill("3")
    expect(figure).to_contain_text("P0: 40%")
    page.get_by_label("Step of the label assignment").fill("1")
    expect(page.locator("#map output")).to_have_text("step 9")

    def download_file(card, file_format):
        page.locator(f"{card} summary").click()
        with page.expect_download() as download_info:
            page.locator(f"{card} [data-download={file_format}]").click()
        return download_info.value.path().read_bytes()

    for card, detail in [("#assignment", "step 9"), ("#map", "smoothing 0.85"), ("#scale", "smoothing 0.5")]:
        texts = list(etree.fromstring(download_file(card, "svg")).itertext())
        assert "P2" in texts
        assert any(text.startswith("R&D <run> · ") and detail in text for text in texts), texts
    rows = list(csv.DictReader(io.StringIO(download_file("#assignment", "csv").decode("utf-8-sig"))))
    assert len(rows) == 3 * 3
    assert (rows[-1]["class"], rows[-1]["inflated_probability"], rows[-1]["draws"]) == ("<b>cat", "0.9", "2")


def test_a_hidden_tab_shows_progress_in_its_title_and_notifies(page):
    run = create_noisy_run(3, 3, status="running")
    page.add_init_script(RECORD_NOTIFICATIONS_SCRIPT)
    page.goto("/account/notifications")
    page.get_by_label("Notify me when").check()
    page.wait_for_function("localStorage['immlab-notify'] === 'true'")
    page.add_init_script("Object.defineProperty(document, 'hidden', {value: true})")
    page.goto(f"/runs/{run.pk}")
    expect(page).to_have_title("50% · a run · immlab")
    run.update_fields(status="finished")
    expect(page).to_have_title("Finished · a run · immlab")
    assert page.evaluate("notificationTitles") == ["Run finished: a run"]
