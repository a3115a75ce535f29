import gc
import os
import sys
from collections import Counter

import pytest

from detector.cpu import get_cpu_count
from detector.device import has_cpu_bfloat16

pytest_plugins = ["tests.fixtures.app", "tests.fixtures.browser", "tests.fixtures.data", "tests.fixtures.servers"]

MAX_WORKER_COUNT = 8  # Each worker holds PyTorch, Chromium and a server in memory.
# A test that uses one of these fixtures, directly or not, is marked `slow`.
SLOW_FIXTURES = {"browser", "stack", "tiny_run_directory", "accurate_run_directory", "train_toy", "real_data"}
HARDWARE_MARKERS = ("gpu", "bfloat16")


def pytest_configure(config):
    # Without bytecode files, every subprocess would compile the project again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """Divide the cores among the workers, which inherit this environment and pass it on to their subprocesses."""
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, get_cpu_count() // len(specs))))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Start one worker more than there are cores, because many tests wait for a server."""
    return min(get_cpu_count() + 1, MAX_WORKER_COUNT)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collection imports PyTorch, whose objects every garbage collection would traverse again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # Triton reports each frozen object as a leak at exit.


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("bfloat16") and not has_cpu_bfloat16():
            item.add_marker(pytest.mark.skip("this CPU has no bfloat16 instructions"))
    result = yield
    # Files of slow tests run first, so that no worker is left with one at the end while the others are idle.
    test_counts = Counter(item.path for item in items)
    slow_counts = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow_counts[item.path] / test_counts[item.path])
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With IMMLAB_REQUIRE_ALL, fail a skipped test unless it needs special hardware."""
    report = yield
    needs_hardware = any(item.get_closest_marker(name) for name in HARDWARE_MARKERS)
    if report.skipped and os.environ.get("IMMLAB_REQUIRE_ALL") and not needs_hardware:
        report.outcome = "failed"
    return report
