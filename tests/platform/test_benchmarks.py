import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_every_part_loads_and_is_listed():
    command = [sys.executable, "-m", "benchmarks", "--help"]
    listing = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    parts = {file.stem.replace("_", "-") for file in ROOT.glob("benchmarks/parts/[!_]*.py")}
    assert "accuracy" in parts
    assert parts <= set(listing.split())
