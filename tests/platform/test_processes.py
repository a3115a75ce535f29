"""Threads and processes of training."""

import ipaddress
import os
import subprocess
import sys

import psutil
import pytest

from detector.cpu import read_cpu_quotas
from detector.errors import TrainingError
from detector.training.run import train
from tests.platform.journey import build_toy_recipe
from webapp.core.processes import extract_last_error

CUDA_FAILURE = """Traceback (most recent call last):
  File "loop.py", line 1, in <module>
torch.AcceleratorError: CUDA error: an illegal memory access was encountered
CUDA kernel errors might be asynchronously reported at some other API call.
For debugging consider passing CUDA_LAUNCH_BLOCKING=1
Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.

"""


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (CUDA_FAILURE, "torch.AcceleratorError: CUDA error: an illegal memory access was encountered"),
        (CUDA_FAILURE + "Error: run: the disk is full\nbye\n", "run: the disk is full"),
        ("loading\nAborted\n", "Aborted"),
    ],
)
def test_the_last_error_is_extracted_despite_trailing_hints(output, cause):
    assert extract_last_error(output) == cause


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [1.5]),
        ("0::/pod/box", {"pod/box/cpu.max": "max 100000", "pod/cpu.max": "400000 100000"}, [4]),
        (
            "3:memory:/docker/a\n2:cpu,cpuacct:/docker/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [2],
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_a_containers_cpu_quota_is_read(tmp_path, groups, files, quotas):
    for name, text in (files | {"groups": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert read_cpu_quotas(tmp_path / "groups", tmp_path) == quotas


@pytest.mark.skipif(sys.platform != "linux", reason="reads GNU OpenMP's report")
@pytest.mark.slow
def test_pytorchs_openmp_spins_briefly_in_the_command():
    env = {name: value for name, value in os.environ.items() if "OMP_" not in name} | {"OMP_DISPLAY_ENV": "VERBOSE"}
    report = subprocess.run([sys.executable, "-c", "import webapp.cli, torch"], env=env, capture_output=True, text=True)
    assert "GOMP_SPINCOUNT = '2000'" in report.stderr


@pytest.mark.slow
def test_several_processes_listen_on_loopback_only_and_end_together(synthetic_directory, tmp_path):
    ranks = []
    addresses = []

    def kill_second_rank(event):
        if event["kind"] == "step" and not ranks:
            ranks.extend(child for child in psutil.Process().children() if "detector.training.ranks" in child.cmdline())
            addresses.extend(port.laddr.ip for rank in ranks for port in rank.net_connections())
            ranks[1].kill()

    with pytest.raises(TrainingError, match="a training process was killed"):
        train(
            synthetic_directory,
            build_toy_recipe(tmp_path, epochs=10_000, processes=2),
            tmp_path / "run",
            listener=kill_second_rank,
        )
    assert addresses and all(ipaddress.ip_address(address).is_loopback for address in addresses)
    assert [rank.is_running() for rank in ranks] == [False, False]
