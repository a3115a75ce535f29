"""Implements `immlab worker`. Celery's threads run the jobs, and the main thread renews their leases."""

import logging
import os
import socket
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.db.models.functions import Now

from webapp.accounts.owner import get_token_file
from webapp.core import database, disk
from webapp.core.processes import ShutdownFlag, SupervisedProcess, watch_parent_exit
from webapp.imports.run_sync import RunSyncPool
from webapp.jobs import attempts, broker, machine
from webapp.jobs.attempts import Attempt
from webapp.jobs.models import Queue, Worker, new_key
from webapp.notifications.dispatcher import Dispatcher
from webapp.runs import purging
from worker.jobs import run_attempt
from worker.registry import load_tasks

log = logging.getLogger(__name__)

CONCURRENCY = {Queue.TRAIN.value: 1, Queue.INTERACTIVE.value: 3}
JOB_NICENESS = 5
POLL_INTERVAL_SECONDS = 0.2
HEARTBEAT_INTERVAL_SECONDS = 1.5
FOLLOW_SECONDS = 0.4
SHUTDOWN_TIMEOUT_SECONDS = {Queue.TRAIN.value: 35, Queue.INTERACTIVE.value: 3}


class WorkerService:
    def __init__(self, worker: Worker, gpus: list[machine.Gpu], shutdown: ShutdownFlag) -> None:
        self.worker = worker
        self.gpus = gpus
        self.shutdown = shutdown
        self.attempts: set[Attempt[Any]] = set()
        self._next_heartbeat_time = 0.0

    def run_queued_jobs(self) -> None:
        """Run queued jobs, oldest first, whichever job the Celery message was sent for."""
        # Give pages and detection priority. On Linux this affects only this thread and the processes that it starts.
        os.nice(max(0, JOB_NICENESS - os.nice(0)))
        try:
            while not self.shutdown.is_requested and (job := attempts.find_next_job(self.worker)):
                if attempt := attempts.claim(job, self.worker):
                    self.attempts.add(attempt)
                    try:
                        run_attempt(attempt)
                    finally:
                        self.attempts.discard(attempt)
        except DatabaseError as error:
            log.warning("The database cannot be used: %s", error)
        finally:
            connection.close()

    def poll(self) -> None:
        try:
            for attempt in self.attempts.copy():
                attempt.stopping |= self.shutdown.is_requested
                attempt.renew_lease()
            if time.monotonic() > self._next_heartbeat_time and not self.shutdown.is_requested:
                self._next_heartbeat_time = time.monotonic() + min(
                    HEARTBEAT_INTERVAL_SECONDS, settings.LEASE_SECONDS / 4
                )
                self._send_heartbeat()
        except DatabaseError as error:
            log.warning("The database cannot be used: %s", error)
            connection.close()
            for attempt in self.attempts.copy():
                attempt.stop_if_lease_expired()
            time.sleep(1)
        time.sleep(POLL_INTERVAL_SECONDS)

    def shut_down(self) -> None:
        self.shutdown.request()
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS[self.worker.queue]
        while self.attempts and time.monotonic() < deadline:
            self.poll()
        with suppress(DatabaseError):
            for attempt in self.attempts.copy():
                attempt.requeue()
            Worker.objects.filter(name=self.worker.name).delete()

    def _send_heartbeat(self) -> None:
        self.worker.usage |= machine.measure_usage(self.gpus)
        self.worker.seen_at = Now()
        self.worker.save()
        disk.ensure_reserve_file()
        attempts.requeue_expired_jobs()
        if self.worker.queue == Queue.INTERACTIVE:
            purging.purge_batch()
        # A message is lost if its worker or the broker dies, so an idle worker republishes for any claimable job.
        if len(self.attempts) < CONCURRENCY[self.worker.queue] and attempts.find_next_job(self.worker):
            broker.notify_worker(self.worker.queue)


def main(queue: str, device: str, *, supervised: bool) -> NoReturn:
    shutdown = ShutdownFlag()
    if supervised:
        watch_parent_exit(shutdown.request)
    gpus, problem = machine.select_gpus(device)
    if problem and queue == Queue.TRAIN:
        log.warning("%s", problem)
    worker = _build_worker_row(queue, gpus, problem)
    _wait_for_server(shutdown)
    inference_server = (
        SupervisedProcess("worker.inference_server", worker.address) if queue == Queue.INTERACTIVE else None
    )
    load_tasks()
    broker.prepare(Queue.values)
    broker.delete_delivered_messages()
    Worker.objects.filter(Worker.build_expired_filter()).delete()
    service = WorkerService(worker, gpus, shutdown)
    consumer = _start_consumer(service)
    if queue == Queue.INTERACTIVE:
        threading.Thread(target=_follow_imported_runs, daemon=True).start()
        threading.Thread(target=Dispatcher().run_forever, daemon=True).start()
    if not supervised:
        log.info("%s takes %s jobs on %s", worker.name, queue, worker.device)
    while not shutdown.is_requested and consumer.is_alive():
        service.poll()
        if inference_server:
            inference_server.restart_if_exited()
    exit_status = 0 if shutdown.is_requested else 1
    service.shut_down()
    if inference_server:
        inference_server.request_exit()
        inference_server.join(5)
    # Celery's threads cannot be interrupted, and hold nothing that the database does not.
    os._exit(exit_status)


def _build_worker_row(queue: str, gpus: list[machine.Gpu], gpu_problem: str) -> Worker:
    host = socket.gethostname()
    key = new_key()
    # The home directory's path may exceed the length limit of a Unix socket address.
    address = Path(tempfile.gettempdir(), f"immlab-{key}.sock")
    return Worker(
        name=f"{queue}-{key[:6]}@{host}",
        queue=queue,
        host=host,
        pid=os.getpid(),
        device=machine.describe_hardware(gpus),
        gpus=len(gpus),
        usage={"gpu_problem": gpu_problem},
        address=str(address) if queue == Queue.INTERACTIVE and not settings.REDIS_URL else "",
    )


def _wait_for_server(shutdown: ShutdownFlag) -> None:
    """Wait until the server has migrated the database. A worker never changes the schema."""

    def is_server_ready() -> bool:
        # Without the server's token file, this is not the shared home directory, and every job would fail.
        return database.is_current() and get_token_file().exists()

    if not is_server_ready():
        log.info("Waiting for an immlab serve that uses %s and the %s", settings.HOME, database.describe_database())
    while not is_server_ready():
        if shutdown.is_requested:
            raise SystemExit
        time.sleep(1)


def _follow_imported_runs() -> NoReturn:
    """Run on a separate thread, because a job would occupy a slot for as long as the imported run trains."""
    sync_pool = RunSyncPool()
    while True:
        try:
            sync_pool.sync_all()
        except Exception as error:
            log.warning("Imported runs cannot be followed: %s", error, exc_info=not isinstance(error, DatabaseError))
            connection.close()
            time.sleep(5)
        time.sleep(FOLLOW_SECONDS)


def _start_consumer(service: WorkerService) -> threading.Thread:
    if not settings.REDIS_URL:
        from kombu.transport.sqlalchemy import Transport

        # The default is one second. The transport option of this name is passed on to SQLAlchemy, which rejects it.
        Transport.polling_interval = 0.2
    app = broker.get_celery_app()

    @app.task(name=broker.TASK)
    def run_queued_jobs() -> None:
        service.run_queued_jobs()

    # Use threads, because a forked child can neither start data loaders nor use CUDA.
    consumer = app.WorkController(
        hostname=service.worker.name,
        queues=[service.worker.queue],
        pool_cls="threads",
        concurrency=CONCURRENCY[service.worker.queue],
        use_eventloop=False,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    thread = threading.Thread(target=consumer.start, daemon=True)
    thread.start()
    return thread
