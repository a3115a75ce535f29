"""GPU enumeration and probing, with mocks for NVML and for a failing kernel."""

import json
import os
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pynvml
import pytest
import torch
from typer.testing import CliRunner

from detector import cuda_probe, device, selftest
from detector.errors import InputError
from detector.recipe import NAMED_RECIPES
from webapp.cli import app
from webapp.jobs import machine
from webapp.jobs.diagnosis import run_diagnostics

DRIVER_TOO_OLD = "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver"
NO_KERNEL_IMAGE = "CUDA error: no kernel image is available for execution on the device\nFor debugging consider..."
# The mock uses UUIDs as device handles.
DEVICE_NAMES = {
    "GPU-aaaa": "NVIDIA A100-SXM4-40GB",
    "MIG-bbbb": "NVIDIA A100-SXM4-40GB MIG 1g.5gb",
    "MIG-cccc": "NVIDIA A100-SXM4-40GB MIG 3g.20gb",
    "GPU-dddd": "Quadro P4000",
}
MIG_DEVICES = {("GPU-aaaa", 0): "MIG-bbbb", ("GPU-aaaa", 2): "MIG-cccc"}


def raise_nvml_error(code):
    raise pynvml.NVMLError(code)


@pytest.fixture
def nvml(monkeypatch):
    """Mock NVML with a partitioned card, and a card that supports neither MIG nor load queries."""
    functions = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: ["GPU-aaaa", "GPU-dddd"][index],
        "nvmlDeviceGetHandleByUUID": lambda uuid: uuid,
        "nvmlDeviceGetUUID": lambda handle: handle,
        "nvmlDeviceGetName": lambda handle: DEVICE_NAMES[handle],
        "nvmlDeviceGetMaxMigDeviceCount": lambda handle: (
            7 if handle == "GPU-aaaa" else raise_nvml_error(pynvml.NVML_ERROR_NOT_SUPPORTED)
        ),
        "nvmlDeviceGetMigDeviceHandleByIndex": lambda handle, index: (
            MIG_DEVICES.get((handle, index)) or raise_nvml_error(pynvml.NVML_ERROR_NOT_FOUND)
        ),
        "nvmlDeviceGetMemoryInfo": lambda handle, version: SimpleNamespace(used=512 << 20, total=8 << 30),
        "nvmlDeviceGetUtilizationRates": lambda handle: raise_nvml_error(pynvml.NVML_ERROR_NOT_SUPPORTED),
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)
    with patch.dict(os.environ):
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        yield


@pytest.fixture
def passing_probe(monkeypatch):
    monkeypatch.setattr(machine, "probe_gpus", lambda gpus: machine.ProbeResult("2", gpus, ""))


@pytest.mark.parametrize(
    ("visible_devices", "expected_uuids"),
    [
        (None, ["MIG-bbbb", "MIG-cccc", "GPU-dddd"]),
        ("MIG-cccc", ["MIG-cccc"]),
        ("2, 0", ["GPU-dddd", "MIG-bbbb"]),
        ("", []),
    ],
)
def test_mig_devices_are_gpus(nvml, visible_devices, expected_uuids):
    if visible_devices is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible_devices
    assert [gpu.uuid for gpu in machine.list_visible_gpus().gpus] == expected_uuids


def test_a_worker_selects_one_mig_device(nvml, passing_probe):
    assert machine.describe_hardware(machine.select_gpus("cuda:1").gpus) == "NVIDIA A100-SXM4-40GB MIG 3g.20gb"
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "MIG-cccc"


def test_usage_covers_only_the_workers_gpus(nvml):
    (usage,) = machine.measure_usage(machine.list_visible_gpus().gpus[2:])["gpus"]
    assert (usage["name"], usage["index"], usage["memory_used"], usage["load"]) == (
        "Quadro P4000",
        "1",
        512 << 20,
        None,
    )


@pytest.mark.parametrize(
    ("code", "has_card", "expected_problem"),
    [
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, False, ""),
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, False, ""),
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, True, "Driver Not Loaded"),
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, True, "version mismatch"),
    ],
)
def test_a_failing_driver_is_reported_and_a_missing_one_is_not(
    nvml, passing_probe, db, monkeypatch, code, has_card, expected_problem
):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: raise_nvml_error(code))
    monkeypatch.setattr(machine, "_has_nvidia_card", lambda: has_card)
    gpus, problem = machine.select_gpus("auto")
    assert (gpus, bool(problem)) == ([], bool(expected_problem))
    assert expected_problem in problem
    assert run_diagnostics()["device"].state == ("fault" if expected_problem else "ok")
    with pytest.raises(InputError, match=expected_problem or "no NVIDIA GPUs"):
        machine.select_gpus("cuda")


def test_a_lost_card_is_reported_and_does_not_hide_the_others(nvml, monkeypatch):
    def get_handle(index):
        return "GPU-dddd" if index else raise_nvml_error(pynvml.NVML_ERROR_GPU_IS_LOST)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", get_handle)
    gpus, problem = machine.list_visible_gpus()
    assert [gpu.uuid for gpu in gpus] == ["GPU-dddd"]
    assert problem == "GPU 0 cannot be used. The NVIDIA driver reports: GPU is lost."


@pytest.mark.slow
def test_a_gpu_that_runs_no_kernel_is_a_fault_and_no_worker_offers_it(nvml, client, worker, monkeypatch):
    """The real PyTorch probes GPUs that do not exist."""
    probe = machine.probe_gpus(machine.list_visible_gpus().gpus)
    monkeypatch.setattr(machine, "probe_gpus", lambda _: probe)
    assert probe.usable_gpus == []
    assert probe.problem.startswith("NVIDIA A100-SXM4-40GB MIG 1g.5gb cannot be used. PyTorch")

    finding = run_diagnostics()["device"]
    assert (finding.state, finding.detail[:3], probe.problem in finding.detail) == ("fault", "CPU", True)
    with pytest.raises(InputError, match="cannot be used"):
        machine.select_gpus("cuda")
    assert machine.select_gpus("auto") == ([], probe.problem)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ""

    worker.usage = {"gpu_problem": probe.problem}
    worker.save()
    assert "1g.5gb cannot be used" in client.get("/workers").text


@pytest.mark.parametrize(
    ("failure", "advice"),
    [(DRIVER_TOO_OLD, "driver is too old.*Update it"), (NO_KERNEL_IMAGE, "no code.*before Turing")],
)
def test_auto_says_why_it_takes_the_cpu_and_cuda_is_refused(monkeypatch, caplog, request, failure, advice):
    def run_kernel(device):
        raise RuntimeError(failure)

    monkeypatch.setattr(cuda_probe, "_run_kernel", run_kernel)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    cuda_probe.find_gpu_problem.cache_clear()
    request.addfinalizer(cuda_probe.find_gpu_problem.cache_clear)

    monkeypatch.setattr(device, "has_cuda_driver", lambda: True)
    assert device.resolve_device("auto") == "cpu"
    assert caplog.messages == [f"Using the CPU. {cuda_probe.find_gpu_problem(0)}"]
    with pytest.raises(InputError, match=advice):
        device.resolve_device("cuda")


@pytest.mark.slow
def test_the_self_test_runs_every_recipe(monkeypatch):
    monkeypatch.setenv("IMMLAB_CACHE", "")  # The command sets this variable, and monkeypatch restores it.
    small = ["backbone=test_efficientnet", "width=16", "image_size=64", "batch_size=4", "epochs=4", "minutes=10"]
    options = ["--device=cpu", "--images=20", "--json", *(f"--set={value}" for value in small)]
    result = CliRunner().invoke(app, ["selftest", *options], catch_exceptions=False)
    states = {finding["check"]: finding["state"] for finding in map(json.loads, result.stdout.splitlines())}
    passed = ["train, stop and resume", "detect", "float32", "matchers", *NAMED_RECIPES.keys() - {"default"}]
    assert states == dict.fromkeys(passed, "ok") | {"two processes": "skipped"}, result.stdout
    assert result.exit_code == 0


def test_the_self_test_reports_the_cause_of_a_fault_and_continues(tmp_path, monkeypatch):
    monkeypatch.setattr(selftest, "train", Mock(side_effect=RuntimeError(NO_KERNEL_IMAGE)))
    first, *_, last = selftest.SelfTest("cpu", tmp_path, {"backbone": "test_efficientnet"}, images=2)
    assert (first.state, first.detail) == ("fault", f"RuntimeError: {NO_KERNEL_IMAGE.splitlines()[0]}")
    assert last.check == "two processes"
