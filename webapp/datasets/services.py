"""The operations on datasets that the pages and the API share."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from django.contrib.auth.models import User
from django.core.files.storage import FileSystemStorage
from django.core.files.uploadedfile import UploadedFile
from django.db import transaction

from detector.data.files import download
from detector.data.images import IMAGE_SUFFIXES
from detector.video.suffixes import VIDEO_SUFFIXES
from webapp.core import disk
from webapp.core.access import require_modify_permission, resolve_server_path
from webapp.core.errors import Conflict
from webapp.core.text import collapse_whitespace
from webapp.core.uploads import get_upload_directory
from webapp.datasets import editing, versions
from webapp.datasets.models import MAX_NAME_LENGTH, Dataset, DatasetUpdateJob, ImportJob, Source
from webapp.jobs.models import ACTIVE_STATUSES, Status

SYNTHETIC_NAME = "Synthetic shapes"
MAX_FILE_NAME_BYTES = 200  # file systems allow 255
MAX_LISTED_RUNS = 5
_EXTENSION = re.compile(r"(\.tar)?\.\w{1,4}$", re.IGNORECASE)


def add_path(user: User, path_text: str, name: str = "") -> Dataset:
    path = resolve_server_path(user, path_text)
    default_name = path.name if path.is_dir() else _EXTENSION.sub("", path.name)
    if path.is_file() and path.suffix.lower() in (".json", ".xml", ".yaml", ".yml", ".txt", ".data"):
        default_name = f"{path.parent.name}/{default_name}"  # such files have generic names, like "annotations"
    return _enqueue_import(Dataset(owner=user, source=Source.PATH, location=str(path)), name, default_name)


def add_upload(user: User, uploads: Sequence[UploadedFile], name: str = "", frame_seconds: float = 1) -> Dataset:
    dataset = Dataset(owner=user, frame_seconds=frame_seconds)
    default_name = _EXTENSION.sub("", uploads[0].name or "") if len(uploads) == 1 else "Photos"
    with _store_uploads(dataset, uploads):
        return _enqueue_import(dataset, name, default_name)


def add_download(user: User, key: str) -> Dataset:
    title = download.get_publication(key).title
    return _enqueue_import(Dataset(owner=user, source=Source.DOWNLOAD, location=key), "", title)


def add_synthetic(user: User) -> Dataset:
    """Return the synthetic dataset, and queue its generation if it does not exist. Its content is always the same."""
    existing = Dataset.objects.filter(source=Source.SYNTHETIC, status__in=(*ACTIVE_STATUSES, Status.FINISHED)).first()
    return existing or _enqueue_import(Dataset(owner=user, source=Source.SYNTHETIC), "", SYNTHETIC_NAME)


def add_files(
    user: User, dataset: Dataset, uploads: Sequence[UploadedFile], frame_seconds: float = 1
) -> DatasetUpdateJob:
    """Queue a job that adds uploaded images, videos, label files or archives to `dataset`."""
    require_modify_permission(user, dataset)
    job = DatasetUpdateJob(owner=user, dataset=dataset, frame_seconds=frame_seconds)
    with _store_uploads(job, uploads):
        return _enqueue_update(job)


def reread_directory(user: User, dataset: Dataset, new_path: str = "") -> DatasetUpdateJob:
    """Queue a job that reads the dataset's directory again, at `new_path` if it has moved."""
    require_modify_permission(user, dataset)
    if not dataset.is_on_server:
        raise Conflict(f"{dataset.name} was not read from a path on the server.")
    location = str(resolve_server_path(user, new_path or dataset.location))
    return _enqueue_update(DatasetUpdateJob(owner=user, dataset=dataset, location=location))


def dismiss_failed_updates(user: User, dataset: Dataset) -> None:
    require_modify_permission(user, dataset)
    _discard_failed_update_files(dataset)
    dataset.update_jobs.filter(status=Status.FAILED).delete()


def retry_import(user: User, dataset: Dataset) -> None:
    require_modify_permission(user, dataset)
    if dataset.state != "failed":
        raise Conflict(f"{dataset.name} has not failed. To import changed files, read its directory again.")
    if dataset.source == Source.UPLOAD:
        raise Conflict("A failed upload is not kept. Upload the file again.")
    dataset.enqueue()


def rename_dataset(user: User, dataset: Dataset, name: str) -> None:
    require_modify_permission(user, dataset)
    dataset.name = _normalize_name(name, dataset.name)
    dataset.get_queryset().update(name=dataset.name)
    dataset.runs.update(dataset_name=dataset.name)


def delete_dataset(user: User, dataset: Dataset) -> None:
    """Delete the dataset. Files on a server path are not touched, and runs keep their weights, curves and scores."""
    require_modify_permission(user, dataset)
    with transaction.atomic():
        editing.lock_dataset(dataset)
        if run_names := [run.name for run in dataset.runs.filter(status__in=ACTIVE_STATUSES)[:MAX_LISTED_RUNS]]:
            raise Conflict(f"{dataset.name} is in use. First stop what is queued or training: {', '.join(run_names)}.")
        dataset.delete()


def _enqueue_import(dataset: Dataset, name: str, default_name: str) -> Dataset:
    dataset.name = _normalize_name(name, default_name)
    dataset.enqueue()
    return dataset


def _enqueue_update(job: DatasetUpdateJob) -> DatasetUpdateJob:
    job.dataset.require_ready()
    with transaction.atomic():
        editing.lock_dataset(job.dataset)
        versions.require_no_active_update(job.dataset)
        job.enqueue()
    _discard_failed_update_files(job.dataset)
    return job


def _discard_failed_update_files(dataset: Dataset) -> None:
    """Remove the files of updates whose worker was killed on every attempt, and so could not clean up."""
    for job in dataset.update_jobs.filter(status=Status.FAILED, applied=False):
        disk.discard(job.workspace)


@contextmanager
def _store_uploads(job: ImportJob, uploads: Sequence[UploadedFile]) -> Iterator[None]:
    """Move the files to the job's `upload_path`, and remove them if the block fails.

    They are collected in the upload directory first, so a server that is killed meanwhile leaves nothing elsewhere.
    """
    names = [_sanitize_file_name(upload.name or "") for upload in uploads]
    job.source = Source.UPLOAD
    job.location = names[0] if len(names) == 1 else f"{len(names)} files"
    needs_directory = len(names) > 1 or Path(names[0]).suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES
    try:
        with tempfile.TemporaryDirectory(dir=get_upload_directory()) as staging:
            storage = FileSystemStorage(Path(staging, job.location) if needs_directory else staging)
            for name, upload in zip(names, uploads, strict=True):
                storage.save(name, upload)  # moves a large upload instead of copying it
            job.upload_path.parent.mkdir(parents=True)
            shutil.move(Path(staging, job.location), job.upload_path)
        yield
    except BaseException:
        shutil.rmtree(job.workspace, ignore_errors=True)
        raise


def _sanitize_file_name(name: str) -> str:
    """Truncate a long name at its start, which preserves the extension."""
    encoded = collapse_whitespace(Path(name).name).encode()
    return encoded[-MAX_FILE_NAME_BYTES:].decode(errors="ignore").lstrip(". ") or "upload"


def _normalize_name(name: str, default_name: str) -> str:
    return (collapse_whitespace(name) or collapse_whitespace(default_name) or "Dataset")[:MAX_NAME_LENGTH]
