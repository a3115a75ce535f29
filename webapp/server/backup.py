"""Backup and restore of the home directory and the database as one archive. A backup may run while runs train.

Both commands work in a locked staging directory. One that is unlocked belongs to a killed process, and the next
invocation removes or reuses it.
"""

import hashlib
import os
import shutil
import sqlite3
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from django.db import DatabaseError, connection
from filelock import FileLock, Timeout

from detector import paths
from detector.errors import InputError
from detector.run_directory import STATE_FILE, SUMMARY_FILE
from detector.storage import remove
from webapp.core import disk
from webapp.core.bootstrap import setup_django
from webapp.core.environment import SQLITE_FILE

DUMP_FILE = "immlab.dump"
EXCLUDED_PREFIXES = ("cache", "tmp", "broker.sqlite3", SQLITE_FILE)  # A prefix also covers SQLite's side files.
# Training writes these files in the reverse order, so each archived file is at least as new as those that depend on it.
RUN_FILE_ORDER = {SUMMARY_FILE: -2, STATE_FILE: -1}

BACKUP_STAGING_PREFIX = ".immlab-backup.partial-"
RESTORE_STAGING_NAME = ".restore.partial"
LOCK_FILE = "lock"
MOVED_NAMES_FILE = "moved-names"  # lists the entries that a restore has begun to move into the home directory
ALLOWED_IN_EMPTY_HOME = {"cache", "lost+found", RESTORE_STAGING_NAME}


def create_backup(output_file: Path) -> int:
    """Write the archive, and return its file count. No space is needed in the home directory."""
    home = paths.get_home_directory()
    if not (home / "token").exists():
        raise InputError(f"{home}: no server has run here, so there is nothing to back up; set IMMLAB_HOME")
    if output_file.is_dir() or not output_file.parent.is_dir():
        raise InputError(f"{output_file}: --out must name a file in a directory that exists")
    setup_django()
    disk.release_reserve_if_full()  # Opening SQLite in WAL mode creates a small index file.
    _remove_abandoned_backups(output_file.parent)
    try:
        with _create_backup_staging(output_file.parent) as staging_directory:
            archive_file = staging_directory / "archive"
            file_count = _write_archive(archive_file, home, excluded_file=output_file.resolve())
            archive_file.replace(output_file)
            return file_count
    except (OSError, sqlite3.Error, DatabaseError) as error:
        home_megabytes = shutil.disk_usage(home).free >> 20
        output_megabytes = shutil.disk_usage(output_file.parent).free >> 20
        raise InputError(
            f"{output_file}: the backup failed ({error}). {home_megabytes:,} MB are free in {home}, "
            f"and {output_megabytes:,} MB in {output_file.parent.resolve()}"
        ) from None


def restore_backup(archive_file: Path) -> None:
    """Restore into an empty home directory and database. After a failure or a kill, the same call can be retried."""
    home = paths.get_home_directory()
    staging_directory = home / RESTORE_STAGING_NAME
    _require_empty_home(home)
    home.mkdir(0o700, parents=True, exist_ok=True)
    staging_directory.mkdir(0o700, exist_ok=True)
    try:
        lock = FileLock(staging_directory / LOCK_FILE, blocking=False)
        lock.acquire()
    except Timeout:
        raise InputError(f"{home}: another immlab restore is writing to this directory") from None
    extracted_directory = staging_directory / "extracted"
    try:
        for name in _read_moved_names(home):
            remove(home / name)
        remove(extracted_directory)
        _extract_archive(archive_file, extracted_directory)
        _restore_database(archive_file, extracted_directory)
        entries = list(extracted_directory.iterdir())
        (staging_directory / MOVED_NAMES_FILE).write_text("\0".join(entry.name for entry in entries))
        for entry in entries:
            entry.rename(home / entry.name)
        remove(staging_directory)
    finally:
        remove(extracted_directory)
        # Any other file records a step that a retry has to undo.
        if not any(path.name != LOCK_FILE for path in staging_directory.glob("*")):
            remove(staging_directory)
        lock.release()
    setup_django()
    _clear_workers()


@contextmanager
def _create_backup_staging(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=BACKUP_STAGING_PREFIX, dir=parent) as name, FileLock(Path(name, LOCK_FILE)):
        yield Path(name)


def _remove_abandoned_backups(parent: Path) -> None:
    for directory in parent.glob(f"{BACKUP_STAGING_PREFIX}*"):
        # Timeout is an OSError. It means that the backup is still running.
        with suppress(OSError), FileLock(directory / LOCK_FILE, blocking=False):
            shutil.rmtree(directory)


def _write_archive(archive_file: Path, home: Path, excluded_file: Path) -> int:
    """Archive the database first, so that every job that it records as finished has all of its files."""
    archive_file.touch(0o600)  # It contains the secret key.
    with tarfile.open(archive_file, "w:gz", compresslevel=1, dereference=True) as archive:
        snapshot_file = _snapshot_database(archive_file.parent)
        archive.add(snapshot_file, snapshot_file.name)
        snapshot_file.unlink()
        for path in _walk_home(home, home):
            if path.resolve() != excluded_file:
                _add_to_archive(archive, path, str(path.relative_to(home)))
        return sum(member.isfile() for member in archive.getmembers())


def _snapshot_database(directory: Path) -> Path:
    if connection.vendor == "postgresql":
        _run_postgres_client("pg_dump", "--format=custom", f"--file={directory / DUMP_FILE}")
        return directory / DUMP_FILE
    (directory / SQLITE_FILE).touch(0o600)
    connection.ensure_connection()
    with closing(sqlite3.connect(directory / SQLITE_FILE)) as snapshot:
        connection.connection.backup(snapshot)
    return directory / SQLITE_FILE


def _walk_home(directory: Path, home: Path) -> Iterator[Path]:
    with suppress(FileNotFoundError):
        for path in sorted(directory.iterdir(), key=lambda path: RUN_FILE_ORDER.get(path.name, 0)):
            is_transient = path.match(".*.partial*") or (path.suffix == ".deleted" and directory.parent == home)
            is_excluded = directory == home and path.name.startswith(EXCLUDED_PREFIXES)
            if not (is_transient or is_excluded):
                yield path
                if path.is_dir():
                    yield from _walk_home(path, home)


def _add_to_archive(archive: tarfile.TarFile, path: Path, name: str) -> None:
    with suppress(FileNotFoundError):  # The file was deleted after the directory was listed.
        if path.is_dir():
            archive.add(path, name, recursive=False)
        elif path.is_file():
            # Take the size from the open file, because a new checkpoint may replace the path at any time.
            with path.open("rb") as file:
                archive.addfile(archive.gettarinfo(arcname=name, fileobj=file), file)


def _read_moved_names(home: Path) -> set[str]:
    names_file = home / RESTORE_STAGING_NAME / MOVED_NAMES_FILE
    return set(filter(None, names_file.read_text().split("\0"))) if names_file.exists() else set()


def _require_empty_home(home: Path) -> None:
    # Every start of the app creates `tmp`, which no archive contains, so a home that has been used is never accepted.
    allowed_names = ALLOWED_IN_EMPTY_HOME | _read_moved_names(home)
    if home.exists() and any(entry.name not in allowed_names for entry in home.iterdir()):
        raise InputError(f"{home}: already holds files. Set IMMLAB_HOME to a new directory, and restore there")


def _extract_archive(archive_file: Path, directory: Path) -> None:
    directory.mkdir()
    try:
        with tarfile.open(archive_file) as archive:
            archive.extractall(directory, filter="data")
    except (tarfile.TarError, EOFError) as error:
        raise InputError(f"{archive_file}: not a complete backup ({str(error).partition(':')[0]})") from None


def _restore_database(archive_file: Path, extracted_directory: Path) -> None:
    dump_file = extracted_directory / DUMP_FILE
    database_url = os.environ.get("IMMLAB_DATABASE_URL")
    if not (dump_file.exists() or (extracted_directory / SQLITE_FILE).exists()):
        raise InputError(f"{archive_file}: holds no database, so it is not from immlab backup")
    if dump_file.exists() != bool(database_url):
        remedy = "PostgreSQL; set IMMLAB_DATABASE_URL" if dump_file.exists() else "SQLite; unset IMMLAB_DATABASE_URL"
        raise InputError(f"{archive_file}: is a backup of {remedy}")
    if not database_url:
        return
    # pg_restore may commit after this process is killed. The marker records that the database was empty before, so
    # that a retry may replace its tables.
    marker_file = extracted_directory.parent / f"database-{hashlib.sha256(database_url.encode()).hexdigest()}"
    if not marker_file.exists():
        query = "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema()"
        if int(_run_postgres_client("psql", "--no-psqlrc", "--tuples-only", f"--command={query}")):
            raise InputError("The database of IMMLAB_DATABASE_URL already holds tables. Restore into a new database")
        marker_file.touch()
    options = ("--no-owner", "--no-privileges", "--single-transaction", "--clean", "--if-exists")
    _run_postgres_client("pg_restore", *options, str(dump_file))
    dump_file.unlink()


def _run_postgres_client(program: str, *arguments: str) -> str:
    """Run a PostgreSQL client program on IMMLAB_DATABASE_URL, and return its standard output."""
    if not shutil.which(program):
        raise InputError(f"{program} is not on PATH. Install the client programs of your PostgreSQL's version")
    # Other users can read a command line, so the password is passed in the environment.
    url = urlsplit(os.environ["IMMLAB_DATABASE_URL"])
    url_without_password = url.geturl().replace(f":{url.password}@", "@", 1)
    environment = os.environ | ({"PGPASSWORD": unquote(url.password)} if url.password else {})
    command = [program, "--no-password", f"--dbname={url_without_password}", *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise InputError(result.stderr.strip().partition("\n")[0])
    return result.stdout


def _clear_workers() -> None:
    """Delete the backup's worker rows and expire their leases, so that their jobs are requeued at once."""
    from webapp.core import database
    from webapp.jobs.models import Worker, list_job_models

    database.migrate()
    Worker.objects.all().delete()
    for model in list_job_models():
        model._default_manager.update(renewed_at=None)
