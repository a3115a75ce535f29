import sqlite3
from contextlib import closing

from tests.fixtures.data import TINY
from tests.helpers import wait_until
from tests.pages.history import create_noisy_run, make_run
from tests.platform.journey import write_damaged_backbone
from webapp.runs import purging
from webapp.runs.models import DeletedRun, Event


def test_a_deleted_runs_events_are_deleted_in_batches_and_no_others_are(client, monkeypatch):
    monkeypatch.setattr(purging, "BATCH_SIZE", 10)
    long_run, kept_run, short_run = (create_noisy_run(steps, 3) for steps in (24, 6, 2))
    for run in (long_run, short_run):
        assert client.delete(f"/api/runs/{run.pk}").status_code == 204
        assert client.get(f"/api/runs/{run.pk}/events").status_code == 404
    event_counts = [Event.objects.count()]
    while DeletedRun.objects.exists():
        purging.purge_batch()
        event_counts.append(Event.objects.count())
    assert event_counts == [35, 25, 15, 7]
    assert kept_run.events.count() == 7


def test_a_run_that_gets_a_deleted_ones_id_has_its_own_events_only(db):
    old = create_noisy_run(5, 3)
    run_id = old.pk
    old.delete()
    assert not make_run(pk=run_id).events.exists()
    assert not DeletedRun.objects.exists()


def test_a_worker_removes_the_events_of_a_deleted_run(stack, synthetic_directory, tmp_path):
    run = stack.launch(stack.add_dataset(synthetic_directory), TINY | write_damaged_backbone(tmp_path))
    run_id = stack.wait(run, "failed")["id"]

    def count_events():
        with closing(sqlite3.connect(stack.home / "immlab.sqlite3")) as database:
            return database.execute("select count(*) from runs_event where run_id = ?", [run_id]).fetchone()[0]

    assert count_events()
    stack.api.delete(run)
    wait_until(lambda: not count_events(), what="the events to be deleted")
