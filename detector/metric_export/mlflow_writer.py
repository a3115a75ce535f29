"""Writes to an MLflow tracking store."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from detector.errors import InputError
from detector.events import EndEvent, ErrorEvent, Event, ResumeEvent, StoppedEvent
from detector.metric_export.writer import RunDescription, extract_scalars

# MLflow reads these as it is imported.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.setdefault("MLFLOW_DISABLE_AGENT_HINT", "true")
os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

DEFAULT_EXPERIMENT = "immlab"
IDENTIFIER_TAG = "immlab_run"
SEQ_TAG = "immlab_seq"  # of the last exported event
STATUSES = {EndEvent: "FINISHED", ErrorEvent: "FAILED", StoppedEvent: "KILLED"}


class MlflowWriter:
    """Continues the MLflow run of an earlier export of the same run, so that no event is written twice."""

    def __init__(self, destination: str, run: RunDescription) -> None:
        is_uri = "://" in destination or destination.startswith("file:") or destination == "databricks"
        uri = destination if is_uri else Path(destination).expanduser().resolve().as_uri()
        with _translate_errors():
            client = self._client = MlflowClient(uri)
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT
            experiment = client.get_experiment_by_name(name)
            experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
            if existing_runs := client.search_runs([experiment_id], f"tags.{IDENTIFIER_TAG} = '{run.identifier}'"):
                tracked_run = existing_runs[0]
            else:
                tags = {IDENTIFIER_TAG: run.identifier}
                tracked_run = client.create_run(experiment_id, round(1000 * run.start_time), tags, run.name)
                params = [Param(key, str(value)) for key, value in run.recipe.items()]
                client.log_batch(tracked_run.info.run_id, params=params)
        self._run_id = tracked_run.info.run_id
        self._seq = int(tracked_run.data.tags.get(SEQ_TAG, 0))

    def write_events(self, events: Sequence[Event]) -> None:
        events = [event for event in events if event.seq > self._seq]
        if not events:
            return
        metrics = [
            Metric(name, value, round(1000 * event.time), event.step)
            for event in events
            for name, value in extract_scalars(event).items()
        ]
        last_event = events[-1]
        with _translate_errors():
            self._client.log_batch(self._run_id, metrics)
            if status := STATUSES.get(type(last_event)):
                self._client.set_terminated(self._run_id, status, round(1000 * last_event.time))
            elif any(isinstance(event, ResumeEvent) for event in events):
                self._client.update_run(self._run_id, "RUNNING")
            self._client.log_batch(self._run_id, tags=[RunTag(SEQ_TAG, str(last_event.seq))])
        self._seq = last_event.seq

    def close(self) -> None:
        """Do nothing, because every write is synchronous."""


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise any error of a store or its driver as an InputError, without the credentials of a URI in its message."""
    try:
        yield
    except Exception as error:
        message = re.sub(r"(?<=://)[^/\s]*@", "", str(error))
        raise InputError(f"MLflow did not store the metrics: {message}") from None
