import json

import pytest

from detector.events import event_from_dict
from webapp.runs.events import store_events
from webapp.studies.models import Study


@pytest.fixture
def launch(client, dataset):
    def post(path="/api/studies", **body):
        response = client.post(path, {"dataset": dataset.pk} | body, content_type="application/json")
        assert response.status_code == 200, response.content
        return Study.objects.get(pk=response.json()["id"])

    return post


@pytest.fixture
def finish(tiny_run_directory):
    """Return a function that gives a run a real training's events, with the final metrics replaced by `values`."""

    def finish_run(run, **values):
        events = [json.loads(line) for line in (tiny_run_directory / "events.jsonl").read_text().splitlines()]
        [event for event in events if event["kind"] == "validation"][-1].update(values)
        events[-1]["summary"].update(values)
        store_events(run, list(map(event_from_dict, events)))
        run.get_queryset().update(status="finished", progress=1)

    return finish_run
