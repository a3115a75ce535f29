import pytest

from webapp.datasets.models import Dataset
from webapp.jobs.models import Queue, Worker
from webapp.runs import services


@pytest.fixture
def ready(owner):
    """A dataset row without files, for tests that train nothing."""
    return Dataset.objects.create(name="shapes", owner=owner, status="finished")


@pytest.fixture
def run(owner, ready):
    return services.launch(owner, ready)


@pytest.fixture
def worker(db, settings):
    """A worker row without heartbeats. The long lease keeps it alive in a slow test."""
    settings.LEASE_SECONDS = 600
    return Worker.objects.create(name="train-1", queue=Queue.TRAIN, host="here", pid=1, device="CPU")
