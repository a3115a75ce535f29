"""Reads a GPU's load and memory from NVML. This module does not import torch."""

from contextlib import suppress
from typing import NamedTuple

import pynvml


class GpuUsage(NamedTuple):
    """A value is None if the device does not report it. A MIG device, for example, reports no load."""

    memory_used: int | None = None  # in bytes, by all processes
    memory_total: int | None = None
    load: int | None = None  # the percentage of the last sample period in which a kernel ran


def measure_gpu_usage(uuid: str) -> GpuUsage:
    """Return the usage of the device whose `uuid` starts with "GPU-" or "MIG-". NVML must be initialised."""
    usage = GpuUsage()
    with suppress(pynvml.NVMLError):
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        with suppress(pynvml.NVMLError):
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
            usage = GpuUsage(memory.used, memory.total)
        usage = usage._replace(load=pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)
    return usage


def find_nvml_uuid(cuda_uuid: str) -> str | None:
    """Initialise NVML, and return its UUID for a CUDA device's, which has no prefix. Return None if it has none."""
    for prefix in ("GPU-", "MIG-"):
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            pynvml.nvmlDeviceGetHandleByUUID(prefix + cuda_uuid)
            return prefix + cuda_uuid
    return None
