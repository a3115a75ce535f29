"""Homes that earlier versions wrote, restored to another path. Never regenerate one to make this pass."""

import json
import tarfile

import pytest

from tests.helpers import wait_until
from tests.platform.journey import assert_finished_and_detects, assert_pages_open
from tests.platform.make_stored_home import STORED_HOMES_DIRECTORY
from tests.stack import Stack


@pytest.mark.parametrize(
    "version", sorted(file.name.removesuffix(".tar.xz") for file in STORED_HOMES_DIRECTORY.iterdir())
)
@pytest.mark.slow
def test_a_stored_home_opens_detects_and_resumes(tmp_path, version):
    home = tmp_path / "home"
    with tarfile.open(STORED_HOMES_DIRECTORY / f"{version}.tar.xz") as archive:
        archive.extractall(home, filter="data")
    expected = json.loads((home / "expected.json").read_text())

    with Stack(home) as stack:
        assert assert_finished_and_detects(stack, "/api/runs/1", home / "datasets")["summary"] == expected["summary"]
        assert stack.get("/api/evaluations/1/report")
        assert stack.get("/api/runs/1")["recipe"]["edge_passes"] == (0 if version == "0.1.0" else 2)
        assert {"/datasets/", "/runs/"} <= assert_pages_open(stack, "/runs/1", "/datasets/1")

        stack.post("/api/runs/2/resume")
        wait_until(lambda: stack.wait("/api/runs/2", "running")["step"] > expected["stopped_at"])
        events = stack.fetch_events("/api/runs/2")
        assert [event["step"] for event in events if event["kind"] == "resume"] == [expected["stopped_at"] + 1]
        steps = [event["step"] for event in events if event["kind"] == "step"]
        assert steps == list(range(len(steps)))
