"""This machine's devices and load, read without importing torch."""

import os
import platform
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import psutil
import pynvml
from django.conf import settings

from detector.cpu import get_cpu_count
from detector.device import parse_device
from detector.errors import InputError
from detector.gpu_usage import measure_gpu_usage
from webapp.core.processes import extract_last_error

NVIDIA_PCI_VENDOR_ID = "0x10de"


class Gpu(NamedTuple):
    uuid: str
    name: str
    label: str  # the card's index, such as "1", or "0:2" for a MIG device


class GpuList(NamedTuple):
    gpus: list[Gpu]
    problem: str = ""  # why a GPU is missing from `gpus`


class ProbeResult(NamedTuple):
    torch_version: str
    usable_gpus: list[Gpu]
    problem: str  # why a GPU is missing from `usable_gpus`


def list_visible_gpus() -> GpuList:
    """Return the GPUs that CUDA_VISIBLE_DEVICES exposes. A partitioned card counts as its MIG devices."""
    selection = os.environ.get("CUDA_VISIBLE_DEVICES")
    if selection in ("", "-1"):
        return GpuList([])
    gpus, problem = _list_installed_gpus()
    if selection is not None:
        gpus = [
            gpu
            for selector in selection.replace(" ", "").split(",")
            for index, gpu in enumerate(gpus)
            if selector == str(index) or (len(selector) > len("GPU-") and gpu.uuid.startswith(selector))
        ]
    return GpuList(gpus, problem)


def probe_gpus(gpus: list[Gpu]) -> ProbeResult:
    """Run a test kernel on each GPU, in a subprocess."""
    command = [sys.executable, "-P", "-m", "detector.cuda_probe"]
    environment = os.environ | _build_cuda_environment(gpus)
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        cause = extract_last_error(result.stderr) or f"status {result.returncode}"
        raise InputError(f"PyTorch does not load ({cause}); reinstall torch and torchvision together")
    torch_version, problems = msgspec.json.decode(result.stdout.splitlines()[-1])
    # CUDA may count fewer devices than NVML.
    outcomes = list(zip(gpus, problems, strict=False))
    first_problem = next((f"{gpu.name} cannot be used. {problem}" for gpu, problem in outcomes if problem), "")
    return ProbeResult(torch_version, [gpu for gpu, problem in outcomes if not problem], first_problem)


def select_gpus(device: str) -> GpuList:
    """Return the usable GPUs that `device` requests.

    All others are hidden from this process and its children, so that `auto` in any job resolves to these GPUs.
    """
    kind, gpu_index = parse_device(device)
    visible_gpus, problem = GpuList([]) if kind == "cpu" else list_visible_gpus()
    gpus = visible_gpus if gpu_index is None else visible_gpus[gpu_index : gpu_index + 1]
    if gpus:
        _, gpus, probe_problem = probe_gpus(gpus)
        problem = probe_problem or problem
    if kind == "cuda" and not gpus:
        cause = problem or f"this machine has {len(visible_gpus) or 'no'} NVIDIA GPUs"
        raise InputError(f"--device {device}: {cause}")
    if kind == "cpu" or visible_gpus:
        os.environ.update(_build_cuda_environment(gpus))
    return GpuList(gpus, problem)


def describe_hardware(gpus: list[Gpu]) -> str:
    """Return the name and count of `gpus`, or the CPU's model and core count if there are none."""
    if gpus:
        return f"{len(gpus)} x {gpus[0].name}" if len(gpus) > 1 else gpus[0].name
    cpu_name = platform.machine()
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            cpu_name = match[1]
    return f"CPU ({cpu_name}, {get_cpu_count()} cores)"


def measure_usage(gpus: list[Gpu]) -> dict[str, Any]:
    """Return loads in percent, and memory and disk space in bytes."""
    memory = psutil.virtual_memory()
    return {
        "load": psutil.cpu_percent(),
        "memory_used": memory.total - memory.available,
        "memory_total": memory.total,
        "disk_free": shutil.disk_usage(settings.HOME).free,
        "gpus": [
            {"uuid": gpu.uuid, "name": gpu.name, "index": gpu.label} | measure_gpu_usage(gpu.uuid)._asdict()
            for gpu in gpus
        ],
    }


def _list_installed_gpus() -> GpuList:
    try:
        pynvml.nvmlInit()
        card_count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        # Some machine images contain the driver's library although the machine has no GPU.
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND or (
            error.value == pynvml.NVML_ERROR_DRIVER_NOT_LOADED and not _has_nvidia_card()
        ):
            return GpuList([])
        return GpuList([], f"The NVIDIA driver cannot list the GPUs: {error}. After a driver update, reboot.")
    gpus: list[Gpu] = []
    problem = ""
    for card_index in range(card_count):
        try:
            gpus += _list_card_devices(card_index)
        except pynvml.NVMLError as error:
            problem = f"GPU {card_index} cannot be used. The NVIDIA driver reports: {error}."
    return GpuList(gpus, problem)


def _list_card_devices(card_index: int) -> list[Gpu]:
    """Return the card's MIG devices, or the card itself if it has none."""
    card = pynvml.nvmlDeviceGetHandleByIndex(card_index)
    handles = {}
    with suppress(pynvml.NVMLError):  # The card does not support MIG.
        for mig_index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
            with suppress(pynvml.NVMLError):  # This slot is empty.
                handles[f"{card_index}:{mig_index}"] = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, mig_index)
    return [
        Gpu(pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle), label)
        for label, handle in (handles or {str(card_index): card}).items()
    ]


def _has_nvidia_card() -> bool:
    vendor_files = Path("/sys/bus/pci/devices").glob("*/vendor")
    return any(file.read_text().strip() == NVIDIA_PCI_VENDOR_ID for file in vendor_files)


def _build_cuda_environment(gpus: list[Gpu]) -> dict[str, str]:
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus)}
