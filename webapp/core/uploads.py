"""Temporary storage for uploaded files. It keeps no file open, and a killed server's files are removed at start-up."""

import secrets
import shutil
import tempfile
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Any

from django.conf import settings
from django.core.files.uploadedfile import TemporaryUploadedFile, UploadedFile
from django.core.files.uploadhandler import FileUploadHandler, TemporaryFileUploadHandler
from filelock import BaseFileLock, FileLock, Timeout


class LazyUploadedFile(TemporaryUploadedFile):
    """An upload on disk that is open only while it is received, and again once it is read."""

    def __init__(self, name: str, content_type: str, charset: str | None) -> None:
        file = tempfile.NamedTemporaryFile(dir=get_upload_directory(), delete=False)  # noqa: SIM115
        self._path = Path(file.name)
        UploadedFile.__init__(self, file, name, content_type, 0, charset)

    @cached_property
    def file(self) -> IO[bytes]:  # type: ignore[override]
        return self._path.open("rb")

    def temporary_file_path(self) -> str:
        return str(self._path)

    def close_descriptor(self) -> None:
        if file := vars(self).pop("file", None):
            file.close()

    def close(self) -> None:
        self._path.unlink(missing_ok=True)  # it may have been moved
        self.close_descriptor()


class LazyUploadHandler(TemporaryFileUploadHandler):
    """Django's own handler holds a descriptor for every file in a request, and macOS allows a process 256."""

    file: LazyUploadedFile

    def new_file(self, field_name: str, file_name: str, content_type: str, *args: Any, **kwargs: Any) -> None:
        FileUploadHandler.new_file(self, field_name, file_name, content_type, *args, **kwargs)
        self.file = LazyUploadedFile(file_name, content_type, self.charset)

    def file_complete(self, file_size: int) -> LazyUploadedFile:
        self.file.size = file_size
        self.file.close_descriptor()
        return self.file


def get_upload_directory() -> Path:
    """Return this process's directory for uploads. Several servers may share one home."""
    directory = Path(_acquire_upload_lock(Path(settings.FILE_UPLOAD_TEMP_DIR)).lock_file).with_suffix("")
    directory.mkdir(exist_ok=True)
    return directory


def remove_abandoned_uploads() -> None:
    """Remove the upload directory of each process that has exited."""
    for path in Path(settings.FILE_UPLOAD_TEMP_DIR).glob("*.upload*"):  # left by releases before 0.4.0
        path.unlink(missing_ok=True)
    for lock_path in Path(settings.FILE_UPLOAD_TEMP_DIR).glob("uploads-*.lock"):
        with suppress(Timeout), FileLock(lock_path, blocking=False):
            shutil.rmtree(lock_path.with_suffix(""), ignore_errors=True)
            lock_path.unlink(missing_ok=True)


@cache
def _acquire_upload_lock(parent: Path) -> BaseFileLock:
    """Acquire a lock that is held until the process exits, however that happens."""
    lock = FileLock(parent / f"uploads-{secrets.token_hex(8)}.lock", thread_local=False)
    lock.acquire()
    return lock
