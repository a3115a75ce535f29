import csv
import io
import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from playwright.sync_api import expect

from detector.inference.video import collect_tracks
from tests.detection.test_tracking import track_frames
from webapp.detection.digests import get_model_digest
from webapp.detection.models import Video
from webapp.detection.services import find_model

pytestmark = pytest.mark.usefixtures("inline_rpc")

FORMULA_CLASS = "=<b>crab</b>"


def store_crossing_tracks(video):
    """Replace the video's tracks: in 400 x 200 pixels, a fish moves right past x = 100 and a crab stays at x = 300."""
    tracks = collect_tracks(track_frames([[(50 + 12 * n, 50, 0.9, 0), (300, 50, 0.8, 1)] for n in range(8)]))
    tracks.classes[1] = FORMULA_CLASS
    tracks.save(video.tracks_path)


@pytest.fixture
def add_video(client, trained_run, clip):
    def add(query):
        upload = SimpleUploadedFile("clip.mp4", clip.read_bytes())
        return Video.objects.get(
            pk=client.post(f"/api/runs/{trained_run.pk}/videos?{query}", {"video": upload}).json()["id"]
        )

    return add


def test_the_api_counts_the_tracks_of_its_json(client, member_client, add_video, run_jobs):
    video = add_video("track=true&min_score=0.1")
    url = f"/api/videos/{video.pk}"
    assert client.get(f"{url}/counts").status_code == 409
    run_jobs()
    frames = json.loads(video.json_path.read_bytes())
    ids = {detection["track_id"] for frame in frames for detection in frame["detections"]} - {None}
    state = client.get(url).json()
    counts = client.get(f"{url}/counts").json()
    assert sum(state["object_counts"].values()) == len(ids) > 0
    assert (counts["objects"], counts["crossings"]) == (state["object_counts"], None)
    assert {track["track_id"] for track in counts["tracks"]} == ids
    assert state["digest"] == get_model_digest(find_model(video.run_id).file)

    store_crossing_tracks(video)
    crossings = client.get(f"{url}/counts?line=100,0,100,200").json()["crossings"]
    assert crossings == {"fish": {"forward": 1, "backward": 0}, FORMULA_CLASS: {"forward": 0, "backward": 0}}
    rows = list(csv.DictReader(io.StringIO(client.get(f"{url}/tracks.csv?line=100,200,100,0").text)))
    assert [(row["label"], row["backward"]) for row in rows] == [("fish", "1"), (f"'{FORMULA_CLASS}", "0")]
    assert client.get(f"{url}/counts?line=1,2").status_code == 422
    page_url = f"/detect/videos/{video.pk}/counts"
    assert "must be four numbers" in client.get(f"{page_url}?line=1,2").text
    assert {member_client.get(path).status_code for path in (f"{url}/counts", f"{url}/tracks.csv", page_url)} == {404}


def test_a_video_without_tracks_has_no_counts(client, add_video, run_jobs):
    untracked = add_video("min_score=0.1")
    empty = add_video("track=true&min_score=1")
    run_jobs()
    assert b"track_id" not in untracked.json_path.read_bytes()
    assert "without tracking" in client.get(f"/api/videos/{untracked.pk}/counts").json()["detail"]
    assert client.get(f"/api/videos/{empty.pk}/counts?line=0,0,9,9").json()["crossings"] == {}
    assert "No object was detected" in client.get(f"/detect/videos/{empty.pk}/counts?line=0,0,9,9").text


def test_a_drawn_line_is_counted_and_a_chart_seeks_the_video(page, trained_run, clip, run_jobs):
    page.goto(f"/runs/{trained_run.pk}/detect")
    page.set_input_files("#files", clip)
    expect(page.locator("#videos .badge")).to_have_text("Queued")
    run_jobs()
    store_crossing_tracks(Video.objects.get())
    page.locator("#videos").get_by_role("link", name="Counts").click()

    page.get_by_role("button", name="Draw a line").click()
    frame = page.locator("#line-overlay").bounding_box()
    x = frame["x"] + frame["width"] / 4
    page.mouse.move(x, frame["y"] + 3)
    page.mouse.down()
    page.mouse.move(x, frame["y"] + frame["height"] - 3)
    page.mouse.up()
    expect(page.locator("#totals th")).to_have_text(["Class", "Objects", "Rightward", "Leftward"])
    expect(page.locator("#totals td")).to_have_text(["fish", "1", "1", "0", FORMULA_CLASS, "1", "0", "0"])
    page.wait_for_url("**/counts?line=100*")

    plot = page.locator("#crossings .nsewdrag")
    plot.scroll_into_view_if_needed()
    area = plot.bounding_box()
    page.mouse.move(area["x"] + area["width"] * 5 / 7, area["y"] + area["height"] / 2)
    expect(page.locator("#crossings .hovertext").first).to_be_visible()
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#player")).to_have_js_property("currentTime", 0.5)
