"""Publishing, aliases, digests and detection-only tokens."""

import hashlib
import json
import shutil
import tarfile

import pytest
from django.test import Client

from detector.evaluation.threshold import set_default_threshold
from detector.run_directory import MODEL_FILE
from tests.detection.tools import copy_model
from tests.platform.test_access import iter_url_paths
from webapp.accounts.models import Token
from webapp.releases.models import Release
from webapp.runs.models import Run
from webapp.server.backup import create_backup


@pytest.fixture
def run(owner, tiny_run_directory):
    run = Run.objects.create(name="tiny", owner=owner, status="finished")
    run.directory.mkdir(parents=True)
    shutil.copy(tiny_run_directory / MODEL_FILE, run.directory)
    set_default_threshold(run.directory, 0.02)
    return run


@pytest.fixture
def detect(client, synthetic_directory, inline_rpc):
    def post_image(path, sender=client):
        with min(synthetic_directory.rglob("*.jpg")).open("rb") as image:
            return sender.post(f"/api/{path}/detect", {"image": image})

    return post_image


def publish(client, run, name="fish"):
    return client.post("/api/releases", {"run": run.pk, "name": name}, content_type="application/json")


def move_alias(client, version, alias="production"):
    return client.put(f"/api/releases/fish/aliases/{alias}", json.dumps({"version": version}), "application/json")


def test_a_release_survives_a_new_threshold_and_the_deletion_of_its_run(
    client, run, detect, django_capture_on_commit_callbacks
):
    expected = detect(f"runs/{run.pk}").json()
    assert expected["detections"]
    release = publish(client, run).json()
    assert (release["name"], release["version"], release["digest"]) == ("fish", 1, expected["digest"])
    for path in (f"runs/{run.pk}", "releases/fish:1"):
        assert hashlib.sha256(client.get(f"/api/{path}/model").getvalue()).hexdigest() == expected["digest"]

    set_default_threshold(run.directory, 1)
    changed = detect(f"runs/{run.pk}").json()
    assert changed["detections"] == []
    assert changed["digest"] != expected["digest"]
    with django_capture_on_commit_callbacks(execute=True):
        client.delete(f"/api/runs/{run.pk}")
    assert not run.directory.exists()
    assert detect("releases/fish:1").json() == expected
    assert "tiny (deleted)" in client.get("/releases/fish").text


def test_an_alias_moves_to_new_class_thresholds_and_back(client, run, detect):
    publish(client, run)
    first = detect("releases/fish:1").json()
    label = first["detections"][0]["label"]
    copy_model(run.directory, run.model_path, class_min_scores={label: 1})
    assert publish(client, run).json()["class_min_scores"] == {label: 1}
    assert detect("releases/fish:production").status_code == 404
    assert move_alias(client, 1).json()["previous_version"] is None
    move_alias(client, 2)
    # Repeating a request must not lose the version to move back to.
    assert move_alias(client, 2).json()["previous_version"] == 1
    second = detect("releases/fish:production").json()
    assert second["digest"] != first["digest"]
    assert label not in {detection["label"] for detection in second["detections"]}
    move_alias(client, 1)
    assert detect("releases/fish:production").json() == first
    assert [release["aliases"] for release in client.get("/api/releases/fish").json()] == [[], ["production"]]


def test_an_aliased_release_cannot_be_deleted_and_no_version_is_reused(client, run):
    publish(client, run)
    move_alias(client, 1)
    assert client.delete("/api/releases/fish:1").status_code == 409
    assert client.delete("/api/releases/fish/aliases/production").status_code == 204
    assert client.delete("/api/releases/fish:1").status_code == 204
    assert publish(client, run).json()["version"] == 2


def test_refused_requests_change_nothing(client, member_client, run, settings):
    publish(client, run)
    directories = set((settings.HOME / "releases").iterdir())
    assert {publish(client, run, name).status_code for name in ("", "a:b", "../a", "a b", "a\n", "a" * 65)} == {422}
    assert publish(client, Run.objects.create(name="no weights", status="finished")).status_code == 409
    assert move_alias(client, 2).status_code == move_alias(client, 1, alias="7").status_code == 422
    assert publish(member_client, run).status_code == move_alias(member_client, 1).status_code == 403
    assert member_client.delete("/api/releases/fish:1").status_code == 403
    assert [(release["version"], release["aliases"]) for release in client.get("/api/releases").json()] == [(1, [])]
    assert set((settings.HOME / "releases").iterdir()) == directories


def test_the_pages_publish_and_move_an_alias(client, member_client, run):
    assert "No releases yet" in client.get("/releases").text
    assert "name: must be" in client.post(f"/runs/{run.pk}/publish", {"name": "a b"}, follow=True).text
    for version in (1, 2):
        assert f"Published fish:{version}" in client.post(f"/runs/{run.pk}/publish", {"name": "fish"}, follow=True).text
        page = client.post("/releases/fish/aliases", {"alias": "production", "version": version}, follow=True).text
    assert "Back to 1" in page
    assert "Back to 1" not in member_client.get("/releases/fish").text
    assert "production → 2" in client.get("/releases").text


def test_a_backup_holds_the_release(transactional_db, client, run, tmp_path):
    digest = publish(client, run).json()["digest"]
    create_backup(tmp_path / "backup.tar.gz")
    with tarfile.open(tmp_path / "backup.tar.gz") as archive:
        content = archive.extractfile(f"releases/{Release.objects.get().key}/{MODEL_FILE}").read()
    assert hashlib.sha256(content).hexdigest() == digest


def test_a_detection_token_can_only_detect(client, anonymous, run, detect):
    publish(client, run)
    secret = client.post("/account/tokens", {"name": "camera", "detect_only": "on"}, follow=True).context["new_token"]
    assert Token.find(secret).detect_only
    camera = Client(headers={"Authorization": f"Bearer {secret}"})
    assert detect("releases/fish:1", camera).status_code == detect(f"runs/{run.pk}", camera).status_code == 200
    for path in set(iter_url_paths()) - {"/api/runs/1/detect", "/api/releases/1:1/detect"}:
        for method in ("GET", "POST", "PUT", "DELETE"):
            assert camera.generic(method, path).status_code == 403, f"{method} {path}"
    assert anonymous.get("/login/link", {"token": secret}).url == "/login"
