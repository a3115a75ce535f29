import os
import signal
import stat
import subprocess
import sys
import tarfile

import psycopg
import pytest

from detector.errors import InputError
from tests.helpers import wait_until
from tests.platform.journey import build_toy_settings
from tests.services import Postgres, find_postgres_directory
from tests.stack import Stack
from webapp.server.backup import create_backup, restore_backup


@pytest.mark.slow
def test_a_backup_made_during_training_resumes_in_another_home(synthetic_directory, tmp_path):
    archive_file = tmp_path / "immlab.tar.gz"
    with Stack(tmp_path / "home", {"IMMLAB_CHECKPOINT_SECONDS": "0.2"}) as first:
        run = first.launch(first.add_dataset(synthetic_directory), build_toy_settings(tmp_path) | {"epochs": 10_000})
        wait_until(lambda: first.wait(run, "running")["step"] > 30)
        assert first.spawn("backup", "--out", archive_file).wait(120) == 0
        before = [event["losses"] for event in first.fetch_events(run) if event["kind"] == "step"][:30]
    assert stat.S_IMODE(archive_file.stat().st_mode) == 0o600
    with tarfile.open(archive_file) as archive:
        assert {name.split("/")[0] for name in archive.getnames()} & {"cache", "tmp", "broker.sqlite3"} == set()

    second = Stack(tmp_path / "new %20; home")
    assert second.spawn("restore", archive_file).wait(120) == 0, second.log.read_text()
    with second:
        assert second.token == first.token
        (resumed,) = wait_until(lambda: [event for event in second.fetch_events(run) if event["kind"] == "resume"])
        assert resumed["step"] > 0
        wait_until(lambda: second.get(run)["step"] > max(30, resumed["step"]))
        steps = [event for event in second.fetch_events(run) if event["kind"] == "step"]
    assert [event["step"] for event in steps] == list(range(len(steps)))
    assert [event["losses"] for event in steps][: min(30, resumed["step"])] == before[: resumed["step"]]


def test_restoring_never_overwrites_and_leaves_nothing_of_a_bad_archive(tmp_path, monkeypatch):
    home = tmp_path / "home"
    archive_file = tmp_path / "backup.tar.gz"
    monkeypatch.setenv("IMMLAB_HOME", str(home))
    with pytest.raises(InputError, match="nothing to back up"):
        create_backup(archive_file)

    with tarfile.open(archive_file, "w:gz") as archive:
        archive.add(__file__, "token")
    with pytest.raises(InputError, match="holds no database"):
        restore_backup(archive_file)
    archive_file.write_bytes(archive_file.read_bytes()[:300])
    with pytest.raises(InputError, match="not a complete backup"):
        restore_backup(archive_file)
    assert list(home.iterdir()) == []

    (home / "token").touch()
    with pytest.raises(InputError, match="already holds files"):
        restore_backup(archive_file)


# Runs the command, and sends itself a signal when the audit event occurs with the given text in its arguments.
SIGNAL_AT_EVENT = """
import os, sys
from webapp.cli import main

def signal_once(event, arguments, pending=[{signal_number}]):
    if pending and event == {event!r} and {text!r} in str(arguments):
        os.kill(os.getpid(), pending.pop())

sys.addaudithook(signal_once)
main()
"""
CREATE_HOME = """
from webapp.core.bootstrap import setup_django
setup_django()
from webapp.accounts.owner import ensure_owner
from webapp.core import database
database.migrate()
ensure_owner()
"""


def run_python(home, script, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DJANGO_")}
    environment |= {"IMMLAB_HOME": str(home), **variables}
    return subprocess.run([sys.executable, "-c", script, *arguments], env=environment, capture_output=True, text=True)


def run_command(home, *arguments, **variables):
    return run_python(home, "from webapp.cli import main; main()", *arguments, **variables)


def interrupt_command(home, event, text, *arguments, signal_number=signal.SIGKILL, **variables):
    script = SIGNAL_AT_EVENT.format(event=event, text=text, signal_number=int(signal_number))
    result = run_python(home, script, *arguments, **variables)
    assert result.returncode in (-signal_number, 128 + signal_number), result.stderr


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.fixture(scope="module")
def source_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("backup") / "home"
    run_python(home, CREATE_HOME).check_returncode()
    (home / "runs").mkdir()
    (home / "runs/events.jsonl").write_text("{}")
    return home


@pytest.mark.slow
def test_an_interrupted_backup_leaves_nothing_after_the_next_one(source_home, tmp_path):
    temporary_files = list_names(source_home / "tmp")
    command = ("open", "events.jsonl", "backup", "--out", tmp_path / "monday.tar.gz")
    interrupt_command(source_home, *command, signal_number=signal.SIGTERM)
    assert list_names(tmp_path) == []
    interrupt_command(source_home, *command)
    assert len(list_names(tmp_path)) == 1

    assert run_command(source_home, "backup", "--out", tmp_path / "tuesday.tar.gz").returncode == 0
    assert list_names(tmp_path) == ["tuesday.tar.gz"]
    assert list_names(source_home / "tmp") == temporary_files


@pytest.mark.slow
@pytest.mark.parametrize("max_file_bytes", [0, 50_000], ids=["opening the database", "copying the database"])
def test_a_backup_that_cannot_write_prints_one_message(source_home, tmp_path, max_file_bytes):
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({max_file_bytes},) * 2)"
    result = run_python(source_home, f"{limit}; from webapp.cli import main; main()", "backup", "--out", tmp_path / "a")
    (message,) = result.stderr.splitlines()
    assert message.startswith(f"Error: {tmp_path / 'a'}: the backup failed")
    assert f"free in {source_home}" in message
    assert list_names(tmp_path) == []


@pytest.mark.slow
def test_a_killed_restore_can_be_retried(source_home, tmp_path):
    archive_file = tmp_path / "backup.tar.gz"
    home = tmp_path / "home"
    run_command(source_home, "backup", "--out", archive_file).check_returncode()
    interrupt_command(home, "open", "events.jsonl", "restore", archive_file)
    # The order of the moves is unspecified, so at least one of these two is killed after the first move.
    interrupt_command(home, "os.rename", "extracted/runs", "restore", archive_file)
    interrupt_command(home, "os.rename", "extracted/token", "restore", archive_file)

    result = run_command(home, "restore", archive_file)
    assert result.returncode == 0, result.stderr
    assert not list(home.glob(".*"))
    assert (home / "token").read_text() == (source_home / "token").read_text()
    assert list_names(home / "runs") == ["events.jsonl"]


@pytest.mark.slow
@pytest.mark.skipif(not find_postgres_directory(), reason="PostgreSQL is not installed")
def test_a_killed_postgresql_restore_can_be_retried_and_never_replaces_other_tables(tmp_path):
    archive_file = tmp_path / "backup.tar.gz"
    home = tmp_path / "home"
    with Postgres() as postgres, psycopg.connect(postgres.url, autocommit=True) as database:
        database.execute("create database restored")
        source = {"IMMLAB_DATABASE_URL": postgres.url}
        target = {"IMMLAB_DATABASE_URL": postgres.url.removesuffix("postgres") + "restored"}
        run_python(tmp_path / "source", CREATE_HOME, **source).check_returncode()
        run_command(tmp_path / "source", "backup", "--out", archive_file, **source).check_returncode()

        interrupt_command(home, "os.rename", "extracted/token", "restore", archive_file, **target)
        assert "already holds tables" in run_command(home, "restore", archive_file, **source).stderr
        result = run_command(home, "restore", archive_file, **target)
        assert result.returncode == 0, result.stderr
        with psycopg.connect(target["IMMLAB_DATABASE_URL"]) as restored:
            assert restored.execute("select count(*) from auth_user").fetchone() == (1,)
    assert not list(home.glob(".*"))
