"""Synchronises an imported run with the directory that its training writes. That directory is only read, as data."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.db import DataError, IntegrityError, transaction
from django.utils import timezone

from detector.errors import DetectorError, InputError
from detector.event_log import EventTail
from detector.events import EVENTS_VERSION, EndEvent, ErrorEvent, Event, StartEvent, StoppedEvent
from detector.model_card import ModelCard, read_card
from detector.recipe import read_recipe
from detector.run_directory import EVENTS_FILE, MODEL_FILE, RECIPE_FILE
from detector.storage import remove, replace_atomically
from webapp.core.errors import describe_error
from webapp.datasets.models import Version
from webapp.detection.services import MAX_MODEL_BYTES, find_nearest_recipe
from webapp.imports.event_validation import validate_event
from webapp.jobs.models import Status
from webapp.runs.curves import read_events
from webapp.runs.events import store_events
from webapp.runs.models import Run

# Probing the run's lock would reveal a killed process sooner, but could keep a resume from starting.
INACTIVITY_TIMEOUT_SECONDS = 120
UPLOAD_DIRECTORY = "upload"


class RunSync:
    def __init__(self, run: Run) -> None:
        self.source_directory = Path(run.source_directory)
        self.is_upload = self.source_directory.is_relative_to(run.directory.resolve())
        self.tail = EventTail(self.source_directory / EVENTS_FILE)

    def sync(self, run: Run) -> bool:
        """Store the next batch of events and the latest model, and return whether there were any events.

        Raises InputError if the directory no longer holds this run.
        """
        self._require_file(EVENTS_FILE)
        if events := self.tail.read():
            self._store_events(run, events)
        # After the events, so that the model is at least as new as they say.
        self._copy_model(run)
        if not events:
            self._update_status(run)
        return bool(events)

    def read_recipe_fields(self) -> dict[str, Any]:
        recipe = read_recipe(self._require_file(RECIPE_FILE)).model_dump(mode="json")
        return {"recipe": recipe, "recipe_name": find_nearest_recipe(recipe)}

    def _require_file(self, name: str) -> Path:
        file = self.source_directory / name
        if not file.is_file():
            raise InputError(f"{self.source_directory}: holds no {name}, so it is not a run directory")
        if file.resolve() != file:  # its target may be a path that the run's owner may not read
            raise InputError(f"{file}: is a link, and only regular files are read")
        return file

    def _make_invalid_event_error(self, cause: object) -> InputError:
        return InputError(f"{self.tail.path}: a line is not an event as immlab writes them ({cause})")

    def _store_events(self, run: Run, events: list[Event]) -> None:
        start_events = [event for event in events if isinstance(event, StartEvent)]
        if any(event.version != EVENTS_VERSION for event in start_events):
            raise InputError(f"{self.tail.path}: comes from a newer immlab; upgrade to read it")
        try:
            for event in events:
                validate_event(event)
            with transaction.atomic():
                # Every interactive worker synchronises, and the row lock lets only the first one store.
                run.refresh_from_db(from_queryset=Run.objects.select_for_update())
                first = events[0]
                if first.seq <= run.last_seq and not run.events.filter(seq=first.seq, time=first.time):
                    raise InputError(f"{self.source_directory}: now holds another run")
                if start_events:  # until the start event, a new attempt may change the recipe
                    run.update_fields(**self.read_recipe_fields())
                store_events(run, events)
        except (ValueError, TypeError, DataError, IntegrityError) as error:
            raise self._make_invalid_event_error(error) from None

    def _copy_model(self, run: Run) -> None:
        if not (self.source_directory / MODEL_FILE).exists():
            return
        source = self._require_file(MODEL_FILE)
        if run.has_model and run.model_path.stat().st_mtime >= source.stat().st_mtime:
            return
        if source.stat().st_size > MAX_MODEL_BYTES:
            raise InputError(f"{source}: a model file may hold at most {MAX_MODEL_BYTES >> 30} GB")
        card = read_card(source)
        source_stat = source.stat()
        if not run.has_model:
            _link_dataset(run, card)
        with replace_atomically(run.model_path) as temporary_path:
            shutil.copyfile(source, temporary_path)
            # Use the time from before the copy, so that a checkpoint written meanwhile counts as newer.
            os.utime(temporary_path, ns=(source_stat.st_atime_ns, source_stat.st_mtime_ns))

    def _update_status(self, run: Run) -> None:
        """Set the status that the end of the log implies. Unless that is finished, training may yet be resumed."""
        if self.is_upload and self.tail.error:
            raise self._make_invalid_event_error(self.tail.error)
        error = ""
        match next(read_events(run.events.filter(seq=run.last_seq)), None):
            case EndEvent():
                status = Status.FINISHED
            case ErrorEvent(message=error):
                status = Status.FAILED
            case StoppedEvent():
                status = Status.STOPPED
            case _:
                is_inactive = time.time() - self.tail.path.stat().st_mtime > INACTIVITY_TIMEOUT_SECONDS
                status = Status.STOPPED if self.is_upload or is_inactive else Status.RUNNING
        if status != run.status:
            if status == Status.RUNNING:
                run.update_fields(status=status, error="", ended_at=None)
            else:
                run.update_fields(status=status, error=error, ended_at=timezone.now(), message="")
        if status == Status.FINISHED:
            run.update_fields(progress=1)
        if status == Status.FINISHED or self.is_upload:
            _stop_sync(run)


class RunSyncPool:
    """Holds a worker's read position in each run that is being synchronised."""

    def __init__(self) -> None:
        self._syncs_by_key: dict[str, RunSync] = {}

    def sync_all(self) -> None:
        runs = list(Run.objects.exclude(source_directory=""))
        # A position is kept only after success, so that events that were read but not stored are read again.
        previous_syncs = self._syncs_by_key
        self._syncs_by_key = {}
        for run in runs:
            run_sync = previous_syncs.get(run.key) or RunSync(run)
            try:
                while run_sync.sync(run):
                    pass
                self._syncs_by_key[run.key] = run_sync
            except InputError as error:
                _fail_sync(run, str(error))
            except (OSError, Run.DoesNotExist) as error:  # a full disk, an unmounted volume, a deleted run
                if run.error != (message := describe_error(error)):
                    run.update_fields(error=message)


def _fail_sync(run: Run, cause: str) -> None:
    # Another worker may have reached the end of the log, and removed the upload.
    if run.get_queryset().exclude(source_directory="").exists():
        status_fields = {"status": Status.FAILED, "ended_at": timezone.now()} if run.is_active else {}
        run.update_fields(error=f"It is no longer followed. {cause}", message="", **status_fields)
        _stop_sync(run)


def _stop_sync(run: Run) -> None:
    run.update_fields(source_directory="")
    remove(run.directory / UPLOAD_DIRECTORY)


def _link_dataset(run: Run, card: ModelCard) -> None:
    """Link the dataset version that has the model's fingerprint, if any, so that previews and evaluation work."""
    for version in Version.objects.filter(class_count=len(card.classes)).select_related("dataset"):
        dataset = version.dataset
        with suppress(DetectorError):
            if dataset.load(version.number).compute_fingerprint() == card.dataset:
                run.update_fields(dataset=dataset, dataset_name=dataset.name, dataset_version=version.number)
                return
