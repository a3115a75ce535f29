"""Uploaded predictions as runs, and the verdict on two runs."""

import io
import json
import re
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from playwright.sync_api import expect

from detector.events import ResumeEvent, StepEvent
from webapp.datasets import editing
from webapp.evaluations.predictions import load_predictions
from webapp.runs.events import store_events
from webapp.runs.models import Run


def build_csv(dataset, splits=("val",), missed_class=None):
    """Return the ground truth of `splits` as predictions, without the objects of `missed_class`."""
    content = dataset.load()
    lines = ["image,class,xmin,ymin,xmax,ymax,score"]
    for image in (image for split in splits for image in content.indices(split)):
        for box, label, _ in zip(*content.truth(image), strict=True):
            if content.classes[label] != missed_class:
                lines.append(f"{content.files[image]},{content.classes[label]},{','.join(map(str, box))},0.9")
    return "\n".join(lines).encode()


@pytest.fixture
def upload(client, dataset):
    def post(content, file_name="theirs.csv", **fields):
        file = SimpleUploadedFile(file_name, content)
        return client.post(f"/api/datasets/{dataset.pk}/predictions", {"file": file} | fields)

    return post


def post_json(client, url, **body):
    return client.post(url, body, content_type="application/json")


def test_predictions_become_a_finished_run_whose_pages_offer_nothing_that_needs_weights(client, dataset, upload):
    run = upload(build_csv(dataset), name="<b>theirs</b>").json()
    assert (run["status"], run["has_model"], run["is_predictions"]) == ("finished", False, True)
    assert run["summary"] == {"ap": 1, "ap50": 1}
    url = f"/runs/{run['id']}"
    for page in ("", "/predictors", "/detect", "/inspect", "/use"):
        assert client.get(url + page).url == f"{url}/evaluate"
    needs_weights = rf"{url}/(predictors|detect|inspect|use|curves)|(clone|start_from)={run['id']}|Make it the default"
    for page in (f"{url}/evaluate", f"{url}/errors", f"{url}/errors?view=objects", "/runs"):
        response = client.get(page)
        assert response.status_code == 200
        assert "&lt;b&gt;theirs" in response.text
        assert not re.search(needs_weights, re.sub(r"(?s)<script.*?</script>", "", response.text))
    for page in ("/detect", "/runs/new", f"/datasets/{dataset.pk}/label"):
        response = client.get(page, follow=True)
        assert (response.status_code, "&lt;b&gt;theirs" in response.text) == (200, False)
    evaluation_url = f"/api/evaluations/{client.get(f'/api{url}/evaluations').json()[0]['id']}"
    assert client.post(f"/api{url}/detect", {"image": SimpleUploadedFile("a.jpg", b"0")}).status_code == 409
    assert client.post(f"{evaluation_url}/threshold").status_code == 409
    assert client.get(f"{evaluation_url}/predictors").status_code == 409
    assert "val only" in post_json(client, f"/api{url}/evaluations", split="train").json()["detail"]


def test_an_archive_of_coco_results_scores_as_the_table_that_it_was_downloaded_from(client, dataset, upload):
    first = upload(build_csv(dataset, missed_class=dataset.load().classes[0])).json()
    evaluation = Run.objects.get(pk=first["id"]).evaluations.get()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("out/results.json", client.get(f"/api/evaluations/{evaluation.pk}/detections").content)
    second = upload(archive.getvalue(), "baseline.zip").json()
    assert (second["name"], second["summary"]) == ("baseline", first["summary"])
    assert 0 < first["summary"]["ap"] < 1


def test_invalid_predictions_name_the_upload_and_leave_nothing_behind(client, anonymous, dataset, upload):
    directory = Run().directory.parent
    entries = set(directory.glob("*"))
    response = upload(build_csv(dataset) + b"\nother.jpg,box,1,1,5,5,0.5")
    assert response.status_code == 422
    assert re.fullmatch(r"theirs.csv: line \d+: the image 'other.jpg' is not in the dataset", response.json()["detail"])
    form_response = client.post(f"/datasets/{dataset.pk}/predictions", {"file": SimpleUploadedFile("a.json", b"[1]")})
    assert (form_response.status_code, "a.json: not COCO results" in form_response.text) == (422, True)
    assert (Run.objects.count(), set(directory.glob("*"))) == (0, entries)
    assert anonymous.post(f"/api/datasets/{dataset.pk}/predictions").status_code == 401


def test_predictions_find_a_label_error_and_follow_a_renamed_class(client, owner, dataset, upload, run_jobs):
    run = upload(build_csv(dataset, ("train", "val"))).json()
    content = dataset.load()
    image = next(image for image in content.indices("val").tolist() if len(content.truth(image).boxes) > 1)
    labels_url = f"/api/datasets/{dataset.pk}/images/{image}/labels"
    boxes = [{key: box[key] for key in ("label", "box")} for box in client.get(labels_url).json()["boxes"]]
    client.put(labels_url, {"boxes": boxes[1:]}, content_type="application/json")
    editing.rename_class(owner, dataset, content.classes[0], "renamed")

    assert "Uploaded predictions" in client.get(f"/datasets/{dataset.pk}/review").text
    client.post(f"/datasets/{dataset.pk}/review/start", {"model": run["id"]})
    run_jobs()
    card = client.get(f"/datasets/{dataset.pk}/review").context["cards"][0]
    assert (card["image"], card["kind"]) == (image, "missing_box")

    client.post(f"/runs/{run['id']}/evaluate/{dataset.pk}/val?version=newest")
    run_jobs()
    report = Run.objects.get(pk=run["id"]).evaluations.get(dataset_version=2).load_report()
    assert (report["classes"]["renamed"]["recall"], report["errors"]["missed"]) == (1, 0)
    assert sum(report["errors"].values()) == 1


def test_the_verdict_scores_a_run_first_and_its_counts_open_as_many_crops(
    client, dataset, trained_run, upload, run_jobs, inline_rpc
):
    missed_class = dataset.load().classes[0]
    other = upload(build_csv(dataset, missed_class=missed_class)).json()["id"]
    url = f"/studies/compare?runs={trained_run.pk},{other}"
    assert "Scoring both runs" in client.get(url).text
    assert post_json(client, "/api/comparison/verdict", a=trained_run.pk, b=other).json()["status"] == "running"
    run_jobs()
    result = post_json(client, "/api/comparison/verdict", a=trained_run.pk, b=other).json()
    reports = [client.get(f"/api/evaluations/{pk}/report").json() for pk in result["evaluations"]]
    assert result["ap_difference"] == pytest.approx(reports[1]["ap"] - reports[0]["ap"])
    assert result["per_class"][missed_class] == pytest.approx(-reports[0]["per_class"][missed_class])
    page = client.get(url)
    assert result["sentence"] in page.text
    assert result["gained"] > 0
    for change in ("gained", "lost"):
        assert client.get(page.context["verdict"][f"{change}_url"]).context["page"].paginator.count == result[change]
    client.post("/studies/compare/latency/{}/{}".format(*result["evaluations"]))
    costs = client.get(url).context["verdict"]["costs"]["sides"][0]
    assert costs["epochs"] == pytest.approx(trained_run.recipe["epochs"], abs=0.2)
    assert costs["milliseconds"] > 0


def test_curves_take_time_without_pauses_or_epoch_as_x(client, owner):
    run = Run.objects.create(name="resumed", owner=owner, status="stopped")

    def make_step(seq, step, time):
        return StepEvent(seq=seq, step=step, time=time, epoch=step / 4, predictors={}, losses={"total": 1})

    resume = ResumeEvent(seq=3, step=1, time=5000, kept=2)
    store_events(run, [make_step(1, 0, 100), make_step(2, 1, 103), resume, make_step(4, 2, 5004)])
    for axis, expected in {"step": [0, 1, 2], "time": [0, 3, 7], "epoch": [0, 0.25, 0.5]}.items():
        figures = json.loads(client.get("/studies/compare", {"runs": run.pk, "x": axis, "known": ""}).content)[
            "figures"
        ]
        assert figures["losses"]["lines"][0]["x"] == expected


def test_added_predictions_are_compared_in_the_browser(page, dataset, upload, tmp_path):
    missed_class = dataset.load().classes[0]
    baseline = upload(build_csv(dataset, missed_class=missed_class)).json()["id"]
    (tmp_path / "perfect.csv").write_bytes(build_csv(dataset))
    page.goto(dataset.get_absolute_url())
    page.get_by_role("link", name="Add predictions").click()
    page.get_by_label("Predictions").set_input_files(tmp_path / "perfect.csv")
    page.get_by_role("button", name="Add predictions").click()
    expect(page.locator("h1")).to_have_text("perfect")
    page.goto(f"/studies/compare?runs={baseline},{baseline + 1}")
    expect(page.locator("#sentence")).to_contain_text(re.compile(f"perfect leads .* the class {missed_class}"))
    page.locator("#gained a").click()
    expect(page.locator(".crop").first).to_be_visible()


def test_a_later_class_merge_does_not_change_predictions_on_their_own_version(owner, dataset, upload):
    run = Run.objects.get(pk=upload(build_csv(dataset, ("train", "val"))).json()["id"])
    content = dataset.load()
    expected = load_predictions(run, content, content.indices("train")).detections.labels
    editing.rename_class(owner, dataset, content.classes[0], content.classes[1])
    actual = load_predictions(Run.objects.get(pk=run.pk), content, content.indices("train")).detections.labels
    assert 0 in expected
    assert actual.tolist() == expected.tolist()
