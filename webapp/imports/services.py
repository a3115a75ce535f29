"""Imports a run that was trained by the command or from Python."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from django.contrib.auth.models import User
from django.core.files.uploadedfile import UploadedFile
from django.utils import timezone

from detector.errors import InputError
from detector.run_directory import EVENTS_FILE, MODEL_FILE, RECIPE_FILE
from detector.storage import remove
from webapp.core.access import resolve_server_path
from webapp.core.errors import Conflict
from webapp.imports.run_sync import UPLOAD_DIRECTORY, RunSync
from webapp.jobs.models import Status
from webapp.runs.models import Run
from webapp.runs.services import MAX_NAME_LENGTH, clean_name

IMPORTED_FILES = (EVENTS_FILE, RECIPE_FILE, MODEL_FILE)


def import_path(user: User, path: str, name: str = "") -> Run:
    """Import the run directory at `path` on the server, and keep synchronising it while it trains."""
    directory = resolve_server_path(user, path)
    if directory.name in IMPORTED_FILES:
        directory = directory.parent
    if existing_run := Run.objects.filter(source_directory=str(directory)).first():
        raise Conflict(f"{directory} is already being followed, as {existing_run.name}.")
    with _create_run(user, name or directory.name[:MAX_NAME_LENGTH]) as run:
        _start_sync(run, directory)
    return run


def import_upload(user: User, files: Sequence[UploadedFile], name: str = "") -> Run:
    """Import the `files` of a run directory, or one archive of it."""
    if not files:
        raise InputError("Choose the files of a run directory, or an archive of it.")
    title = str(files[0].name) if len(files) == 1 else "The upload"
    stem = title.partition(".")[0][:MAX_NAME_LENGTH] if len(files) == 1 else ""
    with _create_run(user, name or stem or "Uploaded run") as run:
        directory = run.directory.resolve() / UPLOAD_DIRECTORY
        try:
            _start_sync(run, _unpack_upload(files, directory))
        except InputError as error:
            # The user knows the upload by its name, not by its path on the server.
            raise InputError(re.sub(rf"{re.escape(str(directory))}(/files)?", lambda _: title, str(error))) from None
    return run


@contextmanager
def _create_run(user: User, name: str) -> Iterator[Run]:
    """Yield an unsaved run. If the block raises, its row and its directory are deleted."""
    run = Run(owner=user, name=clean_name(name), imported=True, status=Status.RUNNING, started_at=timezone.now())
    run.directory.mkdir(parents=True)
    try:
        yield run
    except BaseException:
        run.get_queryset().delete()
        remove(run.directory)
        raise


def _start_sync(run: Run, source_directory: Path) -> None:
    """Read two batches of events, so that this request reports a fault in a short run. A worker reads the rest."""
    run.source_directory = str(source_directory)
    run_sync = RunSync(run)
    vars(run).update(run_sync.read_recipe_fields())
    run.save()
    if run_sync.sync(run):
        run_sync.sync(run)


def _unpack_upload(files: Sequence[UploadedFile], directory: Path) -> Path:
    """Write `files` under `directory`, and return the run directory among them."""
    from detector.data.files import archives

    directory.mkdir()
    for upload in files:
        name = Path(str(upload.name)).name
        is_archive = len(files) == 1 and name.lower().endswith(archives.SUFFIXES)
        if is_archive or name in IMPORTED_FILES:
            with (directory / name).open("wb") as file:
                shutil.copyfileobj(upload, file)
        if is_archive:
            archives.unpack_archives([directory / name], directory / "files", lambda *_: None)
    event_logs = list(directory.rglob(EVENTS_FILE))
    if len(event_logs) > 1:
        raise InputError(f"{directory}: holds {len(event_logs)} runs; send one at a time")
    return event_logs[0].parent if event_logs else directory
