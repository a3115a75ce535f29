"""docker-compose.yml's own commands, run natively on PostgreSQL and Redis."""

import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
import yaml

from tests.helpers import wait_until
from tests.platform.journey import assert_finished_and_detects, assert_pages_open, build_toy_settings
from tests.services import Postgres, Redis, find_postgres_directory
from tests.stack import Stack

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if not (find_postgres_directory() and shutil.which("redis-server")):
        pytest.skip("needs PostgreSQL and Redis")
    with Postgres() as postgres, Redis() as redis:
        env = {"IMMLAB_DATABASE_URL": postgres.url, "IMMLAB_BROKER_URL": redis.url, "OMP_NUM_THREADS": "1"}
        # The later --host wins, which keeps the test on loopback.
        options = [*SERVICES["web"]["command"][2:], "--host", "127.0.0.1"]
        with Stack(tmp_path_factory.mktemp("cluster") / "home", env, options) as stack:
            for service in ("train", "train", "interactive"):
                stack.spawn(*SERVICES[service]["command"][1:])
            wait_until(lambda: [queue["workers"] for queue in stack.get("/api/workers")["queues"]] == [2, 1])
            stack.redis = redis
            yield stack


@pytest.fixture(scope="module")
def study(cluster, synthetic_directory, tmp_path_factory):
    """Two finished runs, which were queued while their dataset was being imported."""
    dataset = cluster.post("/api/datasets", path=str(synthetic_directory))["id"]
    values = build_toy_settings(tmp_path_factory.mktemp("toy")) | {"epochs": 1}
    queued = cluster.post("/api/studies", dataset=dataset, set=values, grid={"seed": [0, 1]})
    return cluster.wait(f"/api/studies/{queued['id']}", "finished")


def fetch_runs(cluster, study):
    return [cluster.get(f"/api/runs/{run['id']}") for run in study["runs"]]


def test_two_workers_share_the_runs(cluster, study, synthetic_directory):
    runs = fetch_runs(cluster, study)
    assert len({run["worker"] for run in runs}) == 2
    assert [run["attempts"] for run in runs] == [1, 1]
    assert_finished_and_detects(cluster, f"/api/runs/{runs[0]['id']}", synthetic_directory)

    assert not (cluster.home / "immlab.sqlite3").exists()
    assert not (cluster.home / "broker.sqlite3").exists()
    assert not any("torch" in mapping.path for mapping in cluster.list_processes("serve")[0].memory_maps())


def test_studies_evaluations_and_every_page_work_on_postgresql(cluster, study):
    runs = fetch_runs(cluster, study)
    (setting,) = study["settings"]
    expected = sum(run["summary"]["max_iou"] for run in runs) / 2
    assert setting["metrics"]["max_iou"]["mean"] == pytest.approx(expected)

    evaluation_path = f"/api/evaluations/{cluster.post(f'/api/runs/{runs[0]["id"]}/evaluations')['id']}"
    assert cluster.wait(evaluation_path, "finished")["ap50"] == pytest.approx(runs[0]["summary"]["ap50"], abs=0.01)
    assert cluster.get(f"{evaluation_path}/report")
    start_paths = "/", "/runs?q=a", f"/studies/{study['id']}", f"/runs/{runs[0]['id']}"
    assert {"/runs/", "/datasets/", "/studies/", "/workers"} <= assert_pages_open(cluster, *start_paths)


def test_a_deleted_runs_events_are_purged_from_postgresql(cluster, study):
    run = study["runs"][1]["id"]
    query = "select count(*) from runs_event where run_id = %s", [run]
    with psycopg.connect(cluster.env["IMMLAB_DATABASE_URL"], autocommit=True) as database:
        assert database.execute(*query).fetchone() != (0,)
        cluster.api.delete(f"/api/runs/{run}").raise_for_status()
        wait_until(lambda: database.execute(*query).fetchone() == (0,), what="the events to be deleted")


def test_a_backup_of_postgresql_restores_into_another_database(cluster, tmp_path):
    with psycopg.connect(url := cluster.env["IMMLAB_DATABASE_URL"], autocommit=True) as database:
        database.execute("create database restored")
        users = database.execute("select * from auth_user").fetchall()
    assert cluster.spawn("backup", "--out", tmp_path / "backup.tar.gz").wait(120) == 0
    restored = Stack(tmp_path / "home", {"IMMLAB_DATABASE_URL": url.removesuffix("postgres") + "restored"})
    assert restored.spawn("restore", tmp_path / "backup.tar.gz").wait(120) == 0, restored.log.read_text()
    with psycopg.connect(restored.env["IMMLAB_DATABASE_URL"]) as database:
        assert database.execute("select * from auth_user").fetchall() == users != []
    assert (restored.home / "token").read_text() == cluster.token


def test_a_job_whose_message_was_lost_still_runs(cluster, synthetic_directory):
    cluster.redis.kill()
    dataset = cluster.post("/api/datasets", path=str(synthetic_directory))["id"]
    cluster.redis.start()
    assert cluster.wait(f"/api/datasets/{dataset}", "ready")["id"] == dataset


def test_text_that_postgresql_cannot_hold_is_no_server_error(cluster):
    assert cluster.api.get("/runs?q=%00&tag=%00").status_code in (200, 422)


def test_the_workers_health_check_passes(cluster):
    assert cluster.spawn(*SERVICES["train"]["healthcheck"]["test"][2:]).wait(60) == 0


def test_the_settings_behind_tls_pass_djangos_deployment_check(cluster):
    command = [sys.executable, ROOT / "manage.py", "check", "--deploy", "--fail-level", "DEBUG"]
    result = subprocess.run(command, env=cluster.env | {"IMMLAB_URL": "https://lab.example.org"}, capture_output=True)
    assert b"no issues (0 silenced)" in result.stdout, result.stderr


def test_compose_publishes_only_the_web_port_and_has_no_default_password():
    assert [name for name, service in SERVICES.items() if "ports" in service] == ["web"]
    assert all("healthcheck" in service for service in SERVICES.values())
    assert "${IMMLAB_PASSWORD:?" in SERVICES["web"]["environment"]["IMMLAB_DATABASE_URL"]
