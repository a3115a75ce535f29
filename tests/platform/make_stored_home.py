"""Stores a small home directory, which all later versions must open. Run it once for a release that changes a format.

python -m tests.platform.make_stored_home
"""

import json
import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from detector.data.synthetic import generate_dataset
from tests.helpers import wait_until
from tests.platform.journey import build_toy_settings
from tests.stack import Stack

STORED_HOMES_DIRECTORY = Path(__file__).with_name("stored_homes")
EXCLUDED_PREFIXES = ("cache", "tmp", "token", "secret_key", "broker.sqlite3", "immlab.sqlite3-")


def populate_home(stack, directory):
    """Upload a dataset, finish and evaluate one run, and stop another. Return the values that the test expects."""
    recipe = build_toy_settings(directory)
    archive = Path(shutil.make_archive(directory / "shapes", "zip", generate_dataset(directory / "shapes", images=10)))
    dataset = stack.api.post("/api/datasets/upload", files={"file": (archive.name, archive.read_bytes())}).json()["id"]

    finished = stack.launch(dataset, recipe | {"epochs": 3})
    stack.wait(finished, "finished")
    stack.wait(f"/api/evaluations/{stack.post(f'{finished}/evaluations')['id']}", "finished")
    stopped = stack.launch(dataset, recipe | {"epochs": 10_000})
    wait_until(lambda: stack.get(stopped)["step"])
    stack.post(f"{stopped}/stop")
    return {"summary": stack.get(finished)["summary"], "stopped_at": stack.wait(stopped, "stopped")["step"]}


def main():
    with tempfile.TemporaryDirectory(prefix="immlab-") as temporary:
        home = Path(temporary, "home")
        with Stack(home) as stack:
            expected = populate_home(stack, home.parent)
        (home / "expected.json").write_text(json.dumps(expected))
        with closing(sqlite3.connect(home / "immlab.sqlite3")) as database:
            database.execute("VACUUM")
        STORED_HOMES_DIRECTORY.mkdir(exist_ok=True)
        with tarfile.open(STORED_HOMES_DIRECTORY / f"{version('immlab')}.tar.xz", "x:xz") as archive:
            for entry in sorted(home.iterdir()):
                if not entry.name.startswith(EXCLUDED_PREFIXES):
                    archive.add(entry, entry.name)


if __name__ == "__main__":
    main()
