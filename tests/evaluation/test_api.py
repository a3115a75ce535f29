import json
import shutil

import numpy as np
import pytest

from detector import Detector
from detector.evaluation.threshold import set_default_threshold
from detector.model_card import read_card
from tests.evaluation.cases import run_pycocotools
from webapp.evaluations.models import Evaluation


def post_evaluation(client, run, **body):
    return client.post(f"/api/runs/{run.pk}/evaluations", body, content_type="application/json")


def test_an_evaluation_is_queued_once_and_then_reports_every_metric(client, trained_run, run_jobs):
    queued = post_evaluation(client, trained_run).json()
    url = f"/api/evaluations/{queued['id']}"
    assert (queued["status"], queued["split"]) == ("queued", "val")
    assert client.get(f"{url}/report").status_code == 409
    run_jobs()
    second_response = post_evaluation(client, trained_run).json()
    report = client.get(f"{url}/report").json()
    assert (second_response["id"], second_response["status"], second_response["ap50"]) == (
        queued["id"],
        "finished",
        report["ap50"],
    )
    assert report["ap50"] > 0
    assert report["best"]["threshold"] == pytest.approx(read_card(trained_run.directory).min_score, abs=0.05)
    assert client.get(f"{url}/report?iou=0.1").json()["voc_ap"] > report["voc_ap"]

    listing = client.get(f"{url}/images").json()
    errors = [image["counts"][0]["fp"] + image["counts"][0]["fn"] for image in listing["images"]]
    assert (listing["count"], errors) == (report["images"], sorted(errors, reverse=True))
    assert listing["totals"][0]["errors"] == report["errors"]
    predictors = client.get(f"{url}/predictors").json()["predictors"]
    assert sum(predictor["wins"] for predictor in predictors) == listing["totals"][0]["tp"]
    assert sum(predictor["detections"] - predictor["wins"] for predictor in predictors) == listing["totals"][0]["fp"]


def test_each_confusion_cell_opens_as_many_boxes_as_it_counts(client, evaluation):
    for cell in evaluation.load_report()["confusion"]:
        for kind, count in cell["kinds"].items():
            query = {key: cell[key] for key in ("actual", "detected") if cell[key]}
            query |= {} if cell["actual"] else {"error": kind}
            listing = client.get(f"/api/evaluations/{evaluation.pk}/images", query).json()
            assert sum(image["counts"][0]["hits"] for image in listing["images"]) == count


def test_pycocotools_gives_the_same_ap_on_the_downloads_which_hold_what_default_detection_finds(client, evaluation):
    labels, results = (
        client.get(f"/api/evaluations/{evaluation.pk}/{name}").json() for name in ("labels", "detections")
    )
    assert run_pycocotools(labels, results).stats[0] == pytest.approx(evaluation.ap, abs=1e-9)
    best = Detector.load(evaluation.run.directory).detect(
        evaluation.load_dataset_version().root / results[0]["file_name"], 0.01
    )
    assert results[0]["bbox"][:2] == pytest.approx(best.detections[0].box[:2], abs=1e-3)


def test_the_scores_outlive_their_dataset(client, evaluation, django_capture_on_commit_callbacks):
    name = evaluation.dataset.name
    before = evaluation.build_url("evaluation")
    unfinished = post_evaluation(client, evaluation.run, split="train").json()["id"]
    with django_capture_on_commit_callbacks(execute=True):
        assert client.delete(f"/api/datasets/{evaluation.dataset_id}").status_code == 204
    assert client.get(f"/api/evaluations/{unfinished}").status_code == 404
    evaluation.refresh_from_db()
    assert client.get(f"/api/evaluations/{evaluation.pk}/report").json()["ap"] == evaluation.ap > 0
    for url in (before, evaluation.build_url("evaluation"), f"/runs/{evaluation.run_id}/evaluate"):
        page = client.get(url).text
        assert f'id="ap">{evaluation.ap:.3f}' in page
        assert f"{name} has been deleted" in page
    assert "The images are gone" in client.get(evaluation.build_url("errors")).text
    assert client.get(f"/api/evaluations/{evaluation.pk}/images").status_code == 409


def test_a_run_is_scored_on_the_labels_that_it_trained_with_until_the_newest_are_asked_for(client, evaluation):
    url = f"/api/datasets/{evaluation.dataset_id}/images/{evaluation.load_evalset().images[0]}/labels"
    assert "Score on the newest" not in client.get(evaluation.build_url("evaluation")).text
    assert client.put(url, {"boxes": []}, content_type="application/json").status_code == 200
    assert post_evaluation(client, evaluation.run).json()["id"] == evaluation.pk
    assert "Score on the newest" in client.get(evaluation.build_url("evaluation")).text
    response = client.post(f"/runs/{evaluation.run_id}/evaluate/{evaluation.dataset_id}/val?version=newest")
    newer = Evaluation.objects.latest("pk")
    assert (newer.dataset_version, response["HX-Redirect"]) == (2, newer.build_url("evaluation"))
    assert len(newer.load_dataset_version().boxes) < len(evaluation.load_dataset_version().boxes)


def test_a_report_of_an_earlier_version_is_matched_again(evaluation):
    report = evaluation.load_report()
    evaluation.report_path.write_text(json.dumps(report | {"version": 1, "errors": {}, "confusion": []}))
    assert evaluation.load_report() == report


def test_a_side_by_side_url_outlives_the_other_run(client, evaluation):
    assert "The run to compare with has been deleted" in client.get(evaluation.build_url("errors", versus=404)).text


def test_two_evaluations_rank_images_by_their_difference(client, evaluation):
    url = f"/api/evaluations/{evaluation.pk}/images?versus={evaluation.pk}&versus_score=0.01&order="

    def list_differences(order):
        counts = [image["counts"] for image in client.get(url + order).json()["images"]]
        return [b["fp"] + b["fn"] - a["fp"] - a["fn"] for a, b in counts]

    assert list_differences("worse") == sorted(list_differences("worse")) == list_differences("better")[::-1]
    assert len(set(list_differences("worse"))) > 1


def test_a_newer_checkpoint_replaces_its_evaluation_and_deleting_the_run_frees_it(
    client, evaluation, django_capture_on_commit_callbacks, run_jobs
):
    evaluation.get_queryset().update(step=1)
    with django_capture_on_commit_callbacks(execute=True):
        newer = Evaluation.objects.get(pk=post_evaluation(client, evaluation.run).json()["id"])
    assert (newer.status, evaluation.directory.exists()) == ("queued", False)
    newer.directory.mkdir()
    with django_capture_on_commit_callbacks(execute=True):
        evaluation.run.delete()
    assert not newer.directory.exists()


def test_the_best_threshold_or_any_other_becomes_the_default_for_detection(client, member_client, evaluation):
    directory = evaluation.run.directory
    url = f"/api/evaluations/{evaluation.pk}/threshold"
    image_file = evaluation.dataset.load().path(int(evaluation.load_evalset().images[0]))
    before = Detector.load(directory, runtime="pytorch").detect(image_file, evaluation.threshold).arrays
    set_default_threshold(directory, 0.999)
    assert member_client.post(url).status_code == 403
    assert client.post(url).status_code == 200
    after = Detector.load(directory, runtime="pytorch").detect(image_file).arrays
    assert read_card(directory).min_score == evaluation.threshold
    assert np.array_equal(before.boxes, after.boxes)
    assert [client.post(f"{url}?score={score}").status_code for score in (0.37, 1.5, "nan")] == [200, 422, 422]
    assert read_card(directory).min_score == 0.37


def test_requests_that_cannot_be_met_say_why(client, evaluation):
    run = evaluation.run
    url = f"/api/evaluations/{evaluation.pk}/images"
    assert "the test split has no images" in post_evaluation(client, run, split="test").json()["detail"]
    assert "no class called 'zebra'" in client.get(url, {"label": "zebra"}).json()["detail"]
    assert client.get(f"{url}/{evaluation.dataset.load().indices('train')[0]}").status_code == 404
    assert client.get(url, {"iou": "nan"}).status_code == 422
    run.get_queryset().update(dataset=None)
    assert "no dataset of its own" in post_evaluation(client, run).json()["detail"]
    assert b'id="ap"' in client.get(f"/runs/{run.pk}/evaluate").content  # it falls back to where it was evaluated
    shutil.rmtree(run.directory)
    assert post_evaluation(client, run, dataset=evaluation.dataset_id).status_code == 409
    assert b"has no model yet" in client.get(f"/runs/{run.pk}/errors").content


def test_a_failed_evaluation_shows_its_cause_and_can_be_tried_again(client, trained_run, run_jobs):
    post_evaluation(client, trained_run)
    model = trained_run.directory / "model.safetensors"
    model.rename(model.with_suffix(".away"))
    run_jobs()
    model.with_suffix(".away").rename(model)
    assert b"holds no model.safetensors" in client.get(f"/runs/{trained_run.pk}/evaluate").content
    assert post_evaluation(client, trained_run).json()["status"] == "queued"
