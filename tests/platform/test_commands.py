import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from tests.fixtures.data import TINY
from tests.helpers import find_free_port, wait_until
from tests.stack import Stack

pytestmark = pytest.mark.slow


def run_immlab(home, *arguments, python=(), input=None, **env):
    command = [sys.executable, *python, "-m", "webapp.cli", *map(str, arguments)]
    env = os.environ | {"IMMLAB_HOME": str(home)} | env
    return subprocess.run(command, env=env, input=input, capture_output=True, text=True, start_new_session=True)


def filter_running(processes):
    def is_running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_running(process)]


def test_help_loads_nothing_heavy_and_makes_no_files(tmp_path):
    result = run_immlab(tmp_path / "home", "--help", python=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "django", "celery", "cv2", "numpy"}
    assert all(name in result.stdout for name in ("serve", "worker", "check", "train", "detect", "export", "doctor"))
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    ("arguments", "env", "expected_message"),
    [
        (["serve"], {"IMMLAB_DATABASE_URL": "mysql://a:secret@localhost/b"}, "IMMLAB_DATABASE_URL must look like"),
        (["serve"], {"IMMLAB_BROKER_URL": "localhost"}, "IMMLAB_BROKER_URL must look like"),
        (["serve"], {"IMMLAB_URL": "lab"}, "IMMLAB_URL must look like"),
        (["worker"], {"IMMLAB_LEASE_SECONDS": "soon"}, "IMMLAB_LEASE_SECONDS must be"),
        (["worker", "--device", "cuda:99"], {}, "--device cuda:99: this machine has"),
    ],
)
def test_a_bad_setting_stops_start_up_with_one_line(tmp_path, arguments, env, expected_message):
    result = run_immlab(tmp_path, *arguments, **env)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert expected_message in result.stderr
    assert "secret" not in result.stderr


def test_a_port_in_use_is_named(stack, tmp_path):
    assert f"{stack.port}: the port is in use" in run_immlab(tmp_path, "serve", "--port", stack.port).stderr


def test_doctor_reports_a_healthy_installation(stack):
    result = run_immlab(stack.home, "doctor", "--json")
    findings = json.loads(result.stdout)
    assert list(findings) == ["device", "database", "broker", "workers", "disk"]
    assert all(findings[part]["state"] == "ok" for part in ("device", "database", "broker", "workers"))
    assert findings["workers"]["detail"].startswith("1 train")


def test_doctor_names_what_it_cannot_reach_but_no_password(tmp_path):
    address = f"secret@127.0.0.1:{find_free_port()}"
    env = {"IMMLAB_DATABASE_URL": f"postgresql://a:{address}/b", "IMMLAB_BROKER_URL": f"redis://:{address}/0"}
    result = run_immlab(tmp_path, "doctor", **env)
    states = dict(line.split()[:2] for line in result.stdout.splitlines())
    assert (result.returncode, states["database"], states["broker"]) == (1, "fault", "fault")
    assert "secret" not in result.stdout + result.stderr


def test_the_command_adds_an_account_and_a_newer_database_is_refused(tmp_path):
    added = run_immlab(tmp_path, "account", "ada", "--admin", input="a long password\n" * 2)
    assert "ada can now sign in" in added.stdout
    with closing(sqlite3.connect(tmp_path / "immlab.sqlite3")) as database, database:
        assert database.execute("SELECT is_superuser FROM auth_user WHERE username = 'ada'").fetchall() == [(1,)]
        database.execute("INSERT INTO django_migrations VALUES (NULL, 'runs', '9999_later', '2100-01-01 00:00:00')")
    assert "comes from a newer immlab" in run_immlab(tmp_path, "serve", "--port", 0).stderr


def test_ctrl_c_ends_every_process_and_the_run_resumes_at_the_next_start(tmp_path, synthetic_directory):
    with Stack(tmp_path / "home") as stack:
        run = stack.launch(stack.add_dataset(synthetic_directory), TINY | {"epochs": 10_000})
        step = wait_until(lambda: stack.get(run)["step"])
        processes = stack.list_processes()
        assert len(processes) >= 5  # the server, two workers, the inference server and training
        stack.server.send_signal(signal.SIGINT)
        assert stack.server.wait(60) == 0
        assert not filter_running(processes)
        assert "Traceback" not in stack.log.read_text()

        stack.start()
        resumed = wait_until(lambda: [event for event in stack.fetch_events(run) if event["kind"] == "resume"])
        assert resumed[0]["step"] >= step

        (worker,) = stack.list_processes("worker", "interactive")
        worker.kill()
        wait_until(lambda: set(stack.list_processes("worker", "interactive")) - {worker}, what="a new worker")

        processes = stack.list_processes()
        stack.server.kill()
        wait_until(lambda: not filter_running(processes), what="the orphans to exit")
