from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import OperationalError, connection
from django.utils import timezone

from detector.errors import InputError
from detector.events import ResumeEvent
from webapp.core import disk
from webapp.jobs.attempts import Interrupted, claim, find_next_job, requeue_expired_jobs
from webapp.runs import services
from webapp.runs.events import store_events
from webapp.runs.models import Run
from worker.jobs import run_attempt
from worker.registry import JOB_TASKS


def expire_lease(job):
    job.get_queryset().update(renewed_at=timezone.now() - timedelta(minutes=15))
    requeue_expired_jobs()
    job.refresh_from_db()


def test_only_one_concurrent_claim_succeeds(transactional_db, run, worker):
    def try_claim(_):
        try:
            return claim(run, worker)
        finally:
            connection.close()

    with ThreadPoolExecutor(8) as pool:
        assert sum(attempt is not None for attempt in pool.map(try_claim, range(8))) == 1
    assert Run.objects.get().attempts == 1


def test_a_duplicate_message_has_no_effect(run, worker):
    attempt = claim(run, worker)
    assert find_next_job(worker) is None
    attempt.finish()
    assert find_next_job(worker) is None
    assert claim(run, worker) is None


def test_a_valid_lease_is_not_requeued(run, worker):
    claim(run, worker)
    requeue_expired_jobs()
    assert Run.objects.get().status == "running"


def test_a_worker_that_lost_its_lease_can_write_nothing(run, worker):
    stale_attempt = claim(run, worker)
    expire_lease(run)
    claim(run, worker).save(step=7)

    with pytest.raises(Interrupted):
        stale_attempt.save(step=99)
    with pytest.raises(Interrupted), stale_attempt.open_transaction():
        run.get_queryset().update(step=99)
    stale_attempt.finish()
    stale_attempt.fail("late")
    stale_attempt.requeue()

    run.refresh_from_db()
    assert (run.status, run.step, run.error) == ("running", 7, "")


def test_a_requeued_job_keeps_its_queue_position(owner, ready, run, worker):
    claim(run, worker)
    later = services.launch(owner, ready)
    expire_lease(run)
    assert (run.status, run.get_queue_position(), later.get_queue_position()) == ("queued", 1, 2)
    assert find_next_job(worker) == run


def test_attempts_are_capped(run, worker, settings):
    settings.MAX_ATTEMPTS = 3
    for status in ("queued", "queued", "failed"):
        claim(run, worker)
        expire_lease(run)
        assert run.status == status
    assert run.error == "Its worker stopped responding. Gave up after 3 attempts."


@pytest.mark.parametrize(("checkpoints", "status"), [((10, 20, 30, 40), "queued"), ((10, 10, 10), "failed")])
def test_only_attempts_without_progress_count(run, worker, settings, checkpoints, status):
    settings.MAX_ATTEMPTS = 3
    for seq, step in enumerate(checkpoints, 1):
        job = claim(run, worker).job
        store_events(job, [ResumeEvent(seq=seq, step=step, kept=seq - 1)])
        expire_lease(run)
    assert run.status == status


def test_a_stop_outlives_the_worker(run, worker):
    claim(run, worker)
    run.stop()
    expire_lease(run)
    assert run.status == "stopped"


def test_an_orderly_shutdown_costs_no_attempt(run, worker):
    claim(run, worker).requeue()
    run.refresh_from_db()
    assert (run.status, run.attempts) == ("queued", 0)


def test_resuming_cancels_a_pending_stop(owner, run, worker):
    attempt = claim(run, worker)
    services.stop(owner, run)
    attempt.renew_lease()
    assert attempt.stopping
    services.resume(owner, run)
    attempt.requeue()
    assert Run.objects.get().status == "queued"


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (InputError("a.xml: no\0 boxes"), "a.xml: no boxes"),
        (OSError(28, "No space left on device", "/data/x"), "/data/x: No space left on device"),
        (KeyError("k"), "Unexpected KeyError: 'k'. The worker's output has the details."),
    ],
)
def test_a_failed_job_shows_its_cause(run, worker, monkeypatch, error, message):
    def run_task(attempt):
        raise error

    monkeypatch.setitem(JOB_TASKS, Run, run_task)
    run_attempt(claim(run, worker))
    run.refresh_from_db()
    assert (run.status, run.error) == ("failed", message)


def test_a_full_disk_releases_the_reserve_to_record_the_failure(run, worker, monkeypatch, settings):
    def run_task(attempt):
        monkeypatch.setattr(disk, "_get_free_bytes", lambda: 0)
        raise OperationalError("disk I/O error")

    disk.ensure_reserve_file()
    assert (settings.HOME / "tmp/reserve").exists()
    monkeypatch.setitem(JOB_TASKS, Run, run_task)
    run_attempt(claim(run, worker))
    assert "the disk is full" in Run.objects.get(status="failed").error
    assert not (settings.HOME / "tmp/reserve").exists()


def test_files_written_after_a_deletion_are_freed_too(run, worker, monkeypatch):
    def run_task(attempt):
        attempt.job.get_queryset().delete()
        attempt.job.directory.mkdir(parents=True)
        attempt.report_progress(0.5)

    monkeypatch.setitem(JOB_TASKS, Run, run_task)
    run_attempt(claim(run, worker))
    assert not run.directory.exists()


def test_a_run_says_why_no_worker_takes_it(owner, ready, worker):
    run = services.launch(owner, ready, values={"device": "cuda", "processes": 2})
    assert "No train worker has 2 GPUs" in run.waiting_reason()
    assert find_next_job(worker) is None

    worker.gpus = 2
    worker.save()
    assert (run.waiting_reason(), find_next_job(worker)) == ("", run)

    ready.status = "running"
    ready.save()
    assert (run.waiting_reason(), find_next_job(worker)) == ("Its dataset is still being imported.", None)

    worker.seen_at = timezone.now() - timedelta(minutes=15)
    worker.save()
    assert "No train worker is running" in run.waiting_reason()


def test_the_workers_page_shows_jobs_and_dead_workers(client, run, worker):
    run.get_queryset().update(name="<b>mine</b>")
    claim(run, worker)
    assert "&lt;b&gt;mine&lt;/b&gt;" in client.get("/workers").text
    assert client.get("/api/workers").json()["workers"][0]["jobs"][0]["id"] == run.pk

    worker.seen_at = timezone.now() - timedelta(minutes=15)
    worker.save()
    assert "Not responding" in client.get("/workers").text


def test_an_unclaimable_run_does_not_occupy_a_queue_position(owner, ready, worker):
    runs = [services.launch(owner, ready, values={"device": device}) for device in ("cuda", "cpu", "cuda", "cpu")]
    assert [run.get_queue_position() for run in runs[1::2]] == [1, 2]
    worker.gpus = 1
    worker.save()
    assert [run.get_queue_position() for run in runs] == [1, 2, 3, 4]


@pytest.mark.parametrize(("gpus", "can_claim"), [(0, True), (1, False), (2, True)])
def test_two_processes_on_auto_go_to_a_worker_with_two_gpus_or_none(owner, ready, worker, gpus, can_claim):
    run = services.launch(owner, ready, values={"processes": 2})
    worker.gpus = gpus
    worker.save()
    assert (find_next_job(worker) == run, "2 GPUs" in run.waiting_reason()) == (can_claim, not can_claim)
