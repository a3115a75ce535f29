import pytest

from detector.events import event_from_dict
from detector.recipe import build_recipe
from tests.fixtures.data import create_finished_run
from webapp.detection.models import Video
from webapp.runs.events import store_events
from webapp.runs.models import Run


def post(client, path, **body):
    return client.post(path, body, content_type="application/json")


def test_a_launched_run_is_queued_with_its_recipe(client, ready):
    run = post(client, "/api/runs", dataset=ready.pk, recipe="thesis", set={"inflation": 0}).json()
    assert (run["status"], run["step"], run["summary"], run["queue_position"]) == ("queued", 0, None, 1)
    assert (run["recipe"]["predictors"], run["recipe"]["inflation"], run["owner"]) == (9, 0, "owner")
    assert client.get(f"/api/runs/{run['id']}").json() == run
    assert [item["id"] for item in client.get("/api/runs?status=queued").json()["runs"]] == [run["id"]]


@pytest.mark.parametrize(
    ("body", "key"),
    [
        ({"set": {"predictors": 0}}, "predictors"),
        ({"set": {"predictor": 3}}, "predictor"),
        ({"set": {"backbone": "/no/such.safetensors"}}, "backbone"),
        ({"recipe": "/etc/hostname"}, "recipe"),
        ({"dataset": 2**63}, "dataset"),
        ({"start_from": 999}, "start_from"),
        ({"name": "x" * 201}, "name"),
        ({"tags": ["x" * 41]}, "tags"),
    ],
)
def test_an_invalid_launch_names_the_field_and_creates_nothing(client, ready, body, key):
    response = post(client, "/api/runs", **{"dataset": ready.pk} | body)
    assert (response.status_code, list(response.json()["problems"])) == (422, [key])
    assert not Run.objects.exists()


def test_a_queued_run_stops_and_resumes(client, run):
    assert post(client, f"/api/runs/{run.pk}/stop").json()["status"] == "stopped"
    assert post(client, f"/api/runs/{run.pk}/resume").json()["status"] == "queued"


def test_a_finished_run_or_one_without_data_does_not_resume(client, run, ready):
    run.get_queryset().update(status="finished")
    assert post(client, f"/api/runs/{run.pk}/stop").json()["status"] == "finished"
    assert post(client, f"/api/runs/{run.pk}/resume").status_code == 409
    run.get_queryset().update(status="stopped")
    ready.delete()
    assert "dataset has been deleted" in post(client, f"/api/runs/{run.pk}/resume").json()["detail"]


def test_names_and_tags_are_normalised(client, run):
    body = {"name": " a\n\0b ", "tags": ["x", " x", "", "y"]}
    edited = client.patch(f"/api/runs/{run.pk}", body, content_type="application/json").json()
    assert (edited["name"], edited["tags"]) == ("a b", ["x", "y"])


def test_deleting_a_run_frees_its_files(client, run, django_capture_on_commit_callbacks):
    run.directory.mkdir(parents=True)
    run.log_path.write_text("log")
    with django_capture_on_commit_callbacks(execute=True):
        assert client.delete(f"/api/runs/{run.pk}").status_code == 204
    assert not run.directory.exists()
    assert client.get(f"/api/runs/{run.pk}").status_code == 404


def test_events_come_in_pages_after_a_cursor(client, run):
    events = [{"seq": n, "step": n, "time": 1.5, "kind": "notice", "code": "c", "message": "é"} for n in range(1, 6)]
    store_events(run, list(map(event_from_dict, events)))
    assert client.get(f"/api/runs/{run.pk}/events?after=1&limit=2").json() == {"events": events[1:3], "more": True}
    assert client.get(f"/api/runs/{run.pk}/events?after=3").json() == {"events": events[3:], "more": False}


def test_a_run_keeps_its_own_copy_of_the_weights_it_starts_from(client, ready, run):
    assert post(client, "/api/runs", dataset=ready.pk, start_from=run.pk).status_code == 422
    run.directory.mkdir(parents=True)
    (run.directory / "model.safetensors").write_bytes(b"weights")
    new = Run.objects.get(pk=post(client, "/api/runs", dataset=ready.pk, start_from=run.pk).json()["id"])
    assert new.recipe["start_from"] == str(new.directory / "start.safetensors")
    assert (new.directory / "start.safetensors").read_bytes() == b"weights"


def test_only_its_owner_or_an_admin_changes_a_run(client, member_client, ready, run):
    path = f"/api/runs/{run.pk}"
    assert member_client.get(path).status_code == 200
    responses = [
        post(member_client, f"{path}/stop"),
        post(member_client, f"{path}/resume"),
        member_client.patch(path, {"name": "x"}, content_type="application/json"),
        member_client.delete(path),
    ]
    assert [response.status_code for response in responses] == [403] * 4
    assert Run.objects.get().status == "queued"

    own_url = f"/api/runs/{post(member_client, '/api/runs', dataset=ready.pk).json()['id']}"
    assert post(member_client, f"{own_url}/stop").status_code == 200
    assert client.delete(own_url).status_code == 204


@pytest.mark.parametrize("key", ["backbone", "start_from"])
def test_a_member_names_server_files_inside_the_roots_only(client, member_client, ready, settings, tmp_path, key):
    root = tmp_path / "root"
    outside = tmp_path / "outside.safetensors"
    root.mkdir()
    outside.touch()
    (root / "inside.safetensors").touch()
    (root / "link.safetensors").symlink_to(outside)
    settings.DATA_ROOTS = [root]

    def launch(user_client, path):
        return post(user_client, "/api/runs", dataset=ready.pk, set={key: str(path)})

    assert launch(member_client, root / "inside.safetensors").status_code == 200
    assert launch(client, outside).status_code == 200
    indirect_paths = (root / "link.safetensors", root / ".." / outside.name, f"local-dir:{tmp_path}")
    for path in (outside, tmp_path / "missing", *indirect_paths):
        assert "only an admin" in launch(member_client, path).json()["problems"][key]


def test_the_api_and_the_page_show_what_auto_resolved_to(client, trained_run):
    width = trained_run.model_card.recipe.width
    body = client.get(f"/api/runs/{trained_run.pk}").json()
    assert (body["recipe"]["width"], body["resolved_recipe"]["width"]) == (None, width)
    page = client.get(f"/runs/{trained_run.pk}")
    assert f"auto → {width}" in page.text
    assert {row.key: row.text for row in page.context["settings"]}["teacher"] == "none"


def test_a_run_that_starts_from_another_network_names_that_network(client, owner, dataset, accurate_run_directory):
    source = create_finished_run(accurate_run_directory, build_recipe("accurate"), owner, dataset)
    network = source.model_card.network
    run = post(client, "/api/runs", dataset=dataset.pk, recipe="default", start_from=source.pk).json()
    resolved = run["resolved_recipe"]
    assert (resolved["backbone"], resolved["detail_backbone"]) == (network.backbone_name, network.detail_name)
    assert "default" not in run["name"]
    for url in ("/runs", f"/runs/{run['id']}"):
        assert f"default settings on {network.backbone_name}" in client.get(url).text


def test_a_recipe_that_does_not_fit_the_start_model_is_rejected_at_launch(client, trained_run):
    response = post(client, "/api/runs", dataset=trained_run.dataset_id, recipe="accurate", start_from=trained_run.pk)
    assert (response.status_code, list(response.json()["problems"])) == (422, ["start_from"])
    assert Run.objects.count() == 1


def test_deleting_a_run_keeps_the_videos_of_other_users(
    client, member_client, owner, member, run, run_jobs, django_capture_on_commit_callbacks
):
    own_video = run.videos.create(owner=owner, name="own.mp4", status="finished")
    finished_video = run.videos.create(owner=member, name="finished.mp4", status="finished")
    queued_video = run.videos.create(owner=member, name="queued.mp4")
    for video in (own_video, finished_video):
        video.directory.mkdir(parents=True)
        video.annotated_path.write_bytes(b"frames")
    with django_capture_on_commit_callbacks(execute=True):
        assert client.delete(f"/api/runs/{run.pk}").status_code == 204
    assert set(Video.objects.all()) == {finished_video, queued_video}
    assert not own_video.directory.exists()
    assert member_client.get(f"/api/videos/{finished_video.pk}/annotated").getvalue() == b"frames"
    page = member_client.get("/detect").text
    assert all(text in page for text in ("Videos of deleted runs", "finished.mp4", run.name))
    run_jobs()
    assert f"Its run, {run.name}, was deleted" in member_client.get(f"/api/videos/{queued_video.pk}").json()["error"]
