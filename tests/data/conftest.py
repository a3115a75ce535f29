import pytest

from detector.data.loading import load_dataset
from tests.data.builders import write_files
from tests.data.publisher import serve_publisher


@pytest.fixture
def load(tmp_path):
    """Return a function that writes `files` and loads their directory, or the path `at` inside it."""
    return lambda files, at="", **options: load_dataset(write_files(tmp_path / "set", files) / at, **options)


@pytest.fixture
def publisher(monkeypatch, tmp_path):
    monkeypatch.setenv("IMMLAB_CACHE", str(tmp_path / "cache"))
    with serve_publisher(monkeypatch) as server:
        yield server
