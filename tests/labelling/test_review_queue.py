"""The review queue follows edits. Detections are constructed, so no model is needed."""

import re
from dataclasses import replace

import pytest

from detector.data.index import save_index
from detector.evaluation import label_errors, label_evidence
from detector.evaluation.store import save_evalset
from tests.evaluation.cases import make_dataset, make_evalset
from tests.evaluation.test_review import BOXES, build_scenes, plant_errors
from tests.labelling.conftest import Api
from webapp.datasets.models import Dataset
from webapp.labelling import analysis
from webapp.labelling.models import Review

PLANTED = [(1, "wrong_class"), (2, "missing_box"), (3, "loose_box"), (4, "box_on_nothing")]


@pytest.fixture(params=["shards", "single file of an earlier release"])
def reviewed(request, client, owner, monkeypatch):
    monkeypatch.setattr(label_evidence, "CHUNK_IMAGE_COUNT", 4)
    ground_truth, detections = build_scenes()
    plant_errors(ground_truth)
    content = make_dataset(*ground_truth)
    dataset = Dataset.objects.create(name="scenes", owner=owner, status="finished", image_count=len(content))
    dataset.directory.mkdir(parents=True)
    save_index(replace(content, root=dataset.directory), dataset.index_path)
    review = Review.objects.create(dataset=dataset, status="finished")
    if request.param == "shards":
        analysis.save_detections(review, [make_evalset(ground_truth, detections)])
    else:
        review.directory.mkdir(parents=True)
        save_evalset(make_evalset(ground_truth, detections), review.directory / "detections.npz")
    return Api(client, dataset.pk)


def list_issues(api):
    return sorted((issue["image"], issue["kind"]) for issue in api.get("/review")["suspects"])


def test_only_the_changed_image_is_judged_again(reviewed, monkeypatch):
    assert list_issues(reviewed) == PLANTED
    judged_images = []

    def record_images(evalset):
        judged_images.extend(evalset.images.tolist())
        return label_evidence.measure_evidence(evalset)

    monkeypatch.setattr(label_errors, "measure_evidence", record_images)
    reviewed.put(1, ("cat", *BOXES[0]), *reviewed.get_boxes(1)[1:])
    assert list_issues(reviewed) == PLANTED[1:]
    reviewed.put(20, *reviewed.get_boxes(20)[1:])
    assert list_issues(reviewed) == [*PLANTED[1:], (20, "missing_box")]
    reviewed.put(3, *reviewed.get_boxes(3), confirmed=False)
    assert list_issues(reviewed) == [PLANTED[1], PLANTED[3], (20, "missing_box")]
    assert judged_images == [1, 20]

    before_restart = reviewed.get("/review")
    analysis._load_cache_entry.cache_clear()
    assert reviewed.get("/review") == before_restart


def test_a_renamed_class_keeps_its_issues(reviewed):
    reviewed.get("/review")
    reviewed.post("/classes/rename", name="dog", to="wolf")
    assert list_issues(reviewed) == PLANTED
    assert {issue["suggested"] for issue in reviewed.get("/review")["suspects"]} == {"cat", "wolf", None}


def test_a_worker_handles_a_change_to_many_images(reviewed, run_jobs, monkeypatch):
    reviewed.get("/review")
    monkeypatch.setattr(analysis, "MAX_INLINE_IMAGES", 2)
    reviewed.post("/classes/rename", name="dog", to="cat")
    assert reviewed.get("/review")["status"] == "queued"
    run_jobs()
    assert list_issues(reviewed) == PLANTED[1:]


@pytest.mark.parametrize("model", ["builtin:voc", "999"], ids=["listed", "unlisted"])
def test_the_menu_selects_the_model_that_reviewed(reviewed, model):
    Review.objects.update(model=model, model_name="reviewer")
    page = reviewed.client.get(f"/datasets/{reviewed.number}/review").text
    assert re.findall(r'<option value="([^"]*)"\s+selected', page) == [model]
