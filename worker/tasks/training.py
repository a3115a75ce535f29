"""Supervises `immlab train` as a child process, and copies its events into the database."""

import signal
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from detector.errors import InputError, TrainingError
from detector.event_log import EventTail
from detector.events import ErrorEvent, Event, StepEvent, StoppedEvent
from detector.recipe import serialize_recipe
from detector.run_directory import EVENTS_FILE, LOCK_FILE, RECIPE_FILE, SUMMARY_FILE
from detector.storage import write_atomically
from webapp.cli.train import STOPPED_EXIT_CODE
from webapp.core.processes import extract_last_error, kill_tree, start_module
from webapp.jobs.attempts import Attempt, Interrupted
from webapp.jobs.models import Status
from webapp.runs.events import get_summary_fields, store_events
from webapp.runs.models import MODEL_COPY_FILES, Run
from worker.jobs import Crashed
from worker.registry import register_job_task

LAUNCH_FILE = "launch.json"
POLL_SECONDS = 0.2
STOP_TIMEOUT_SECONDS = 25  # from SIGTERM, on which training writes a checkpoint, until it is killed
OUTPUT_TAIL_LINES = 200


@register_job_task(Run)
def train(attempt: Attempt[Run]) -> None:
    Supervisor(attempt).run()


class Supervisor:
    def __init__(self, attempt: Attempt[Run]) -> None:
        self.attempt = attempt
        self.job = attempt.job
        self.tail = EventTail(self.job.directory / EVENTS_FILE)
        self.output_tail: deque[bytes] = deque(maxlen=OUTPUT_TAIL_LINES)
        self.last_event: Event | None = None  # of this attempt
        self.has_stepped = False  # in this attempt
        self.is_terminating = False

    def run(self) -> None:
        index_path = self._get_dataset_index()
        self._prepare_run_directory()
        arguments = [
            str(index_path),
            "--out",
            str(self.job.directory),
            "--recipe",
            str(self.job.directory / LAUNCH_FILE),
        ]
        command = ["train", *arguments, "--resume", "--supervised", "--name", f"{self.job.pk} {self.job.name}"]
        process = start_module("webapp.cli", *command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output_thread = threading.Thread(target=self._log_output, args=[process], daemon=True)
        output_thread.start()
        try:
            self._monitor_process(process)
        finally:
            kill_tree(process)
            output_thread.join(5)
        self._copy_events()
        self._handle_exit(process.returncode)

    def _get_dataset_index(self) -> Path:
        dataset = self.job.dataset
        if dataset is None:
            raise InputError(f"Its dataset, {self.job.dataset_name}, has been deleted.")
        if dataset.status != Status.FINISHED:
            raise InputError(f"Its dataset, {dataset.name}, was not imported. {dataset.error}".strip())
        return dataset.get_verified_index_path(self.job.dataset_version)

    def _prepare_run_directory(self) -> None:
        self.attempt.save(message="Starting", seconds_left=None)
        self.job.directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.job.directory / LOCK_FILE)
        # A frozen worker loses its lease while its child keeps training. That child must exit before another starts.
        while not lock.is_locked:
            try:
                lock.acquire(timeout=POLL_SECONDS)
            except Timeout:
                self.attempt.report_progress(self.job.progress, "Waiting for its last training process to end")
        try:
            self._copy_events()
            self.tail.reserve(self.job.last_seq, self.job.step)
            self._write_recipe()
        finally:
            lock.release()
        self.last_event = None
        self.has_stepped = False

    def _write_recipe(self) -> None:
        """Write the recipe to launch with.

        If IMMLAB_HOME has moved, the run's copies of other models have new paths. The run's stored recipe is then
        rewritten too, or the resume would be refused as a change of recipe.
        """
        copy_paths = {key: str(file) for key in MODEL_COPY_FILES if (file := self.job.get_model_copy(key))}
        has_moved = not copy_paths.items() <= self.job.recipe.items()
        document = msgspec.json.encode(serialize_recipe(self.job.get_recipe().model_copy(update=copy_paths)))
        write_atomically(self.job.directory / LAUNCH_FILE, document)
        if has_moved:
            write_atomically(self.job.directory / RECIPE_FILE, document)

    def _monitor_process(self, process: subprocess.Popen[bytes]) -> None:
        deadline = float("inf")
        while process.poll() is None and time.monotonic() < deadline:
            if self.attempt.lost:
                raise Interrupted
            if not self.is_terminating and self.attempt.stopping:
                self.is_terminating = True
                deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
                process.terminate()
            self._copy_events()
            if self.is_terminating and not self._has_unsaved_steps():
                return
            time.sleep(POLL_SECONDS / 4 if self.is_terminating else POLL_SECONDS)

    def _has_unsaved_steps(self) -> bool:
        """Before its first step the process is only loading, and after its `stopped` event it is only exiting."""
        return self.has_stepped and not isinstance(self.last_event, StoppedEvent)

    def _copy_events(self) -> None:
        while events := self.tail.read():
            if new_events := [event for event in events if event.seq > self.job.last_seq]:
                with self.attempt.open_transaction():
                    store_events(self.job, new_events)
                self.last_event = new_events[-1]
                self.has_stepped |= any(isinstance(event, StepEvent) for event in new_events)

    def _log_output(self, process: subprocess.Popen[bytes]) -> None:
        """Copy the child's output from its pipe, so that the cause of a failure is known even on a full disk."""
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                self.output_tail.append(line)
                with suppress(OSError), self.job.log_path.open("ab") as log:
                    log.write(line)

    def _handle_exit(self, exit_code: int) -> None:
        # The summary file marks a run as finished, however the process ended after writing it.
        summary_path = self.job.directory / SUMMARY_FILE
        if summary_path.exists():
            self.attempt.save(**get_summary_fields(msgspec.json.decode(summary_path.read_bytes())))
            return
        if self.is_terminating:
            raise Interrupted
        if exit_code < 0 or exit_code == STOPPED_EXIT_CODE:
            signal_number = -exit_code if exit_code < 0 else int(signal.SIGTERM)
            hint = ", perhaps for lack of memory" if signal_number == signal.SIGKILL else ""
            raise Crashed(f"The training process was ended by signal {signal_number}{hint}.")
        if isinstance(self.last_event, ErrorEvent):
            raise TrainingError(self.last_event.message)
        # When one of several processes is killed, the command exits as for an ordinary failure.
        error_class = Crashed if self.job.get_recipe().processes > 1 else TrainingError
        output = b"".join(self.output_tail).decode(errors="replace")
        raise error_class(extract_last_error(output) or f"Training ended with status {exit_code}.")
