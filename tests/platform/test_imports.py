"""Importing runs that were trained by the command or from Python."""

import io
import itertools
import json
import os
import shutil
import sys

import pytest
from playwright.sync_api import expect

from detector.model_card import read_card
from detector.training.run import train
from tests.platform.journey import build_toy_recipe
from webapp.imports.run_sync import RunSyncPool
from webapp.jobs.attempts import requeue_expired_jobs
from webapp.runs.curves import load_curves
from webapp.runs.models import Run


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return build_toy_recipe(tmp_path_factory.mktemp("weights"), epochs=1)


@pytest.fixture(scope="module")
def trained_directory(synthetic_directory, recipe, tmp_path_factory):
    directory = tmp_path_factory.mktemp("outside") / "my run"
    train(synthetic_directory, recipe, directory)
    return directory


@pytest.fixture
def directory(trained_directory, tmp_path):
    return shutil.copytree(trained_directory, tmp_path / trained_directory.name)


def import_path(client, directory):
    return client.post("/api/runs/follow", {"path": str(directory)}, content_type="application/json")


def upload(client, *files):
    streams = [io.BytesIO(file.read_bytes()) for file in files]
    for stream, file in zip(streams, files, strict=True):
        stream.name = file.name
    return client.post("/api/runs/upload", {"files": streams})


def edit_events(directory, transform):
    events = transform([json.loads(line) for line in (directory / "events.jsonl").read_text().splitlines()])
    (directory / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))


@pytest.mark.parametrize("method", ["path", "files", "zip", "gztar"])
def test_a_finished_run_comes_with_its_curves_model_and_dataset(client, dataset, directory, method):
    if method == "path":
        response = import_path(client, directory)
    elif method == "files":
        response = upload(client, *directory.glob("[!.]*"))
    else:
        response = upload(
            client, directory.parent / shutil.make_archive(directory, method, directory.parent, directory.name)
        )
    summary = json.loads((directory / "summary.json").read_text())
    assert (response.json()["status"], response.json()["summary"]) == ("finished", summary)

    run = Run.objects.get()
    assert (run.dataset, run.source_directory, run.recipe["image_size"]) == (dataset, "", 64)
    assert load_curves(run).training.steps.tolist() == list(range(summary["steps"]))
    assert [file.name for file in run.directory.iterdir()] == ["model.safetensors"]
    assert run.directory.joinpath("model.safetensors").read_bytes() == (directory / "model.safetensors").read_bytes()
    assert client.get(f"/runs/{run.pk}").status_code == 200


def test_a_run_is_followed_through_a_stop_and_a_resume(client, synthetic_directory, recipe, tmp_path):
    run_directory = tmp_path / "run"
    sync_pool = RunSyncPool()
    states = []

    def record_state(event):
        if not Run.objects.exists():
            assert import_path(client, run_directory).json()["status"] == "running"
        sync_pool.sync_all()
        states.append(Run.objects.values_list("status", "last_seq").get())
        assert states[-1][1] >= event["seq"]

    train(
        synthetic_directory,
        recipe,
        run_directory,
        listener=record_state,
        should_stop=lambda: Run.objects.filter(progress=0).exists(),
    )
    run = Run.objects.get()
    assert (run.status, read_card(run.directory).step) == ("stopped", read_card(run_directory).step)
    assert [client.post(f"/api/runs/{run.pk}/{action}").status_code for action in ("stop", "resume")] == [409, 409]
    assert import_path(client, run_directory).status_code == 409

    summary = train(synthetic_directory, recipe, run_directory, listener=record_state, resume=True)
    run.refresh_from_db()
    assert [status for status, _ in itertools.groupby(status for status, _ in states)] == [
        *("running", "stopped", "running", "finished")
    ]
    assert (run.summary, run.source_directory, read_card(run.directory).step) == (summary, "", summary["steps"])
    assert load_curves(run).training.steps.tolist() == list(range(summary["steps"]))

    client.delete(f"/api/runs/{run.pk}")
    assert (run_directory / "model.safetensors").exists()


def test_a_killed_run_shows_as_stopped_and_is_not_mixed_with_the_next_in_its_directory(client, directory):
    edit_events(directory, lambda events: events[:-3])
    import_path(client, directory)
    requeue_expired_jobs()
    assert Run.objects.get().status == "running"
    os.utime(directory / "events.jsonl", (0, 0))
    RunSyncPool().sync_all()
    before = Run.objects.get(status="stopped")

    edit_events(directory, lambda events: [event | {"time": 1.0} for event in events] + [events[-1] | {"seq": 999}])
    RunSyncPool().sync_all()
    run = Run.objects.get()
    assert (run.last_seq, run.source_directory, "now holds another run" in run.error) == (before.last_seq, "", True)


def make_event_corrupter(kind, **fields):
    return lambda directory: edit_events(
        directory, lambda events: [e | fields if e["kind"] == kind else e for e in events]
    )


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda directory: (directory / "events.jsonl").unlink(), "The upload: holds no events.jsonl"),
        (lambda directory: (directory / "recipe.json").write_text('{"predictors": 0}'), "recipe.json: predictors"),
        (lambda directory: (directory / "model.safetensors").write_text("x"), "not a whole safetensors file"),
        (lambda directory: (directory / "events.jsonl").write_text("hello\n"), "not an event"),
        (make_event_corrupter("step", losses={"=1+1": 1}), "$.losses"),
        (make_event_corrupter("step", seq=5), "not an event"),
        (make_event_corrupter("end", summary={"ap50": "high"}), "$.summary.ap50"),
        (make_event_corrupter("start", version=99), "newer immlab"),
    ],
)
def test_a_damaged_run_is_rejected_and_leaves_nothing(client, directory, settings, corrupt, expected_message):
    before = set(settings.HOME.glob("runs/*"))
    corrupt(directory)
    response = upload(client, *directory.glob("[!.]*"))
    assert (response.status_code, str(settings.HOME) in response.text) == (422, False)
    assert expected_message in response.json()["detail"]
    assert (Run.objects.count(), set(settings.HOME.glob("runs/*")) - before) == (0, set())


def test_a_member_reads_only_inside_the_data_roots(member_client, directory, trained_directory, settings):
    assert "only an admin" in import_path(member_client, directory).json()["detail"]
    settings.DATA_ROOTS = [directory]
    (directory / "model.safetensors").unlink()
    (directory / "model.safetensors").symlink_to(trained_directory / "model.safetensors")
    assert "is a link" in import_path(member_client, directory).json()["detail"]


def test_the_page_of_a_run_that_was_imported_follows_it(stack, stack_page, directory):
    full_log = (directory / "events.jsonl").read_bytes()
    edit_events(directory, lambda events: events[:-6])
    stack_page.goto("/runs/import")
    stack_page.get_by_label("Run directory").fill(str(directory))
    stack_page.get_by_role("button", name="Follow").click()
    expect(stack_page.get_by_role("heading", name="my run")).to_be_visible()
    expect(stack_page.locator("#run-head")).to_contain_text("Following")
    (directory / "events.jsonl").write_bytes(full_log)
    expect(stack_page.locator("#run-head .status")).to_have_text("Finished")


def test_a_run_with_a_matcher_of_its_own_imports_no_code(client, directory, tmp_path, monkeypatch):
    (tmp_path / "somebodys_code.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    document = json.loads((directory / "recipe.json").read_text())
    (directory / "recipe.json").write_text(json.dumps(document | {"matcher": "somebodys_code:Matcher"}))
    run = import_path(client, directory).json()
    assert run["recipe"]["matcher"] == "somebodys_code:Matcher"
    for page in (f"/runs/{run['id']}", "/runs", f"/runs/new?clone={run['id']}"):
        assert client.get(page).status_code == 200
    assert "somebodys_code" not in sys.modules
