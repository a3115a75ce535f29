"""`immlab export-metrics` and the live export, read back with TensorBoard and MLflow."""

import os

import msgspec
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from detector.errors import InputError
from detector.event_log import EventLog
from detector.events import event_from_dict
from detector.metric_export.exporter import read_live_destinations
from detector.recipe import build_recipe, write_recipe
from tests.helpers import wait_until
from tests.pages.history import make_start_event, make_step_event, make_validation_event
from webapp.cli import app
from webapp.cli.export_metrics import export_live_metrics


def append_events(log, *events):
    log.emit_all([event_from_dict(event | {"time": 1e9 + event["step"]}) for event in events])


def export_metrics(run_directory, tracker, destination):
    arguments = ["export-metrics", str(run_directory), "--to", tracker, "--out", str(destination)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def read_tensorboard_scalars(directory, tag):
    accumulator = EventAccumulator(str(directory)).Reload()
    scalars = accumulator.Scalars(tag) if tag in accumulator.Tags()["scalars"] else []
    return [(scalar.step, scalar.value) for scalar in scalars]


@pytest.fixture
def log(tmp_path):
    directory = tmp_path / "first"
    directory.mkdir()
    write_recipe(directory / "recipe.json", build_recipe("default", {"predictors": 3}))
    log = EventLog(directory / "events.jsonl", 0, 0, None)
    steps = [make_step_event(0, loss=4.0), make_step_event(1, loss=None), make_step_event(2, loss=2.0)]
    append_events(log, make_start_event(), *steps, make_validation_event(3, ap50=0.75))
    return log


def test_tensorboard_reads_each_value_once_after_two_exports(log, tmp_path):
    for _ in range(2):
        assert "3 steps" in export_metrics(log.path.parent, "tensorboard", tmp_path / "logs").output
    assert read_tensorboard_scalars(tmp_path / "logs", "loss/total") == [(0, 4), (2, 2)]
    assert read_tensorboard_scalars(tmp_path / "logs", "scale/P2") == [(0, 120), (1, 120), (2, 120)]
    assert read_tensorboard_scalars(tmp_path / "logs", "val/ap50") == [(3, 0.75)]


def test_mlflow_reads_one_run_that_a_second_export_continues(log, tmp_path):
    export_metrics(log.path.parent, "mlflow", tmp_path / "store")
    append_events(log, make_step_event(3, loss=1.0), {"kind": "end", "step": 4, "summary": {}})
    export_metrics(log.path.parent, "mlflow", tmp_path / "store")
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    from mlflow import MlflowClient

    client = MlflowClient((tmp_path / "store").as_uri())
    (run,) = client.search_runs([client.get_experiment_by_name("immlab").experiment_id])
    assert (run.info.run_name, run.info.status, run.data.params["predictors"]) == ("first", "FINISHED", "3")
    history = client.get_metric_history(run.info.run_id, "loss/total")
    assert [(metric.step, metric.value) for metric in history] == [(0, 4), (2, 2), (3, 1)]
    assert run.data.metrics["val/ap50"] == 0.75


def test_invalid_input_is_named(log, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"has no events\.jsonl"):
        export_metrics(tmp_path, "tensorboard", tmp_path / "logs")
    with pytest.raises(InputError, match="MLflow did not store") as error_info:
        export_metrics(log.path.parent, "mlflow", "unknown://user:s3cret@localhost/store")
    assert "s3cret" not in str(error_info.value)
    with log.path.open("ab") as file:
        file.write(msgspec.json.encode({"kind": "step", "seq": 9}) + b"\n")
    with pytest.raises(InputError, match="after seq 5 is invalid"):
        export_metrics(log.path.parent, "tensorboard", tmp_path / "logs")
    monkeypatch.setenv("IMMLAB_TENSORBOARD_DIR", "s3://bucket")
    with pytest.raises(InputError, match="IMMLAB_TENSORBOARD_DIR"):
        read_live_destinations()


@pytest.mark.slow
def test_the_live_export_follows_a_resume_and_drains_at_the_end(log, tmp_path, monkeypatch):
    monkeypatch.setenv("IMMLAB_TENSORBOARD_DIR", str(tmp_path / "logs"))
    directory = tmp_path / "logs" / "7-a-b"
    with export_live_metrics(log.path.parent, "7 a/b"):
        wait_until(lambda: directory.exists() and read_tensorboard_scalars(directory, "val/ap50"))
        (first_file,) = directory.iterdir()
        first_file_name = first_file.name
        append_events(EventLog(log.path, 2, 1, None), make_step_event(1, loss=3.0))
    wait_until(lambda: [path for path in directory.iterdir() if path.name != first_file_name])
    wait_until(lambda: read_tensorboard_scalars(directory, "loss/total") == [(0, 4), (1, 3)])
