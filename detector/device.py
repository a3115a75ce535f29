"""Device selection and numeric precision, for training and inference alike.

This module imports torch only where an NVIDIA driver is installed or a GPU is requested.
"""

import ctypes
import functools
import logging
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from detector.errors import InputError

Precision = Literal["float32", "bfloat16", "float16"]
DEVICE_SYNTAX = "auto, cpu, cuda or cuda:N"

_warn_once = functools.cache(logging.getLogger(__name__).warning)


class DeviceRequest(NamedTuple):
    """A parsed device string."""

    kind: str  # "auto", "cpu" or "cuda"
    gpu_index: int | None  # the N of "cuda:N"


def parse_device(device: str) -> DeviceRequest:
    match = re.fullmatch(r"(auto|cpu|cuda)|cuda:([0-9]{1,3})", device.lower())
    if not match:
        raise InputError(f"device: must be {DEVICE_SYNTAX}, not {device!r}")
    return DeviceRequest(match[1], None) if match[1] else DeviceRequest("cuda", int(match[2]))


def resolve_device(device: str, process_count: int = 1, rank: int | None = 0) -> str:
    """Return "cpu" or "cuda:N": the device that process `rank` of `process_count` uses.

    "auto" logs the reason and selects the CPU if the GPU is unusable; an explicit GPU raises InputError. A launcher
    passes `rank=None` to skip the test kernel, because a CUDA context holds GPU memory until the process exits.
    """
    kind, gpu_index = parse_device(device)
    if kind == "cpu" or (kind == "auto" and not has_cuda_driver()):
        return "cpu"

    import torch

    from detector.cuda_probe import find_gpu_problem

    gpu_count = torch.cuda.device_count()
    first_index = gpu_index or 0
    if kind == "auto" and not gpu_count and not _is_gpu_visible():
        return "cpu"
    if gpu_count and first_index + process_count > gpu_count:
        raise InputError(
            f"device: {device} with processes={process_count} needs {first_index + process_count} CUDA GPU(s), and "
            f"PyTorch finds {gpu_count}; set device=cpu or lower processes"
        )
    index = first_index + (rank or 0)
    problem = "" if rank is None and torch.cuda.is_available() else find_gpu_problem(index)
    if not problem:
        return f"cuda:{index}"
    if kind == "cuda":
        raise InputError(f"device: {device} needs a CUDA GPU that works, or else set device=cpu. {problem}")
    _warn_once(f"Using the CPU. {problem}")
    return "cpu"


def has_cuda_driver() -> bool:
    """Return whether the NVIDIA driver library loads. This is much faster than importing torch."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _is_gpu_visible() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and Path("/dev/nvidiactl").exists()


@functools.cache
def has_cpu_bfloat16() -> bool:
    """Return whether the CPU has native bfloat16 instructions, which are about twice as fast as float32."""
    cpu_info = Path("/proc/cpuinfo")
    return cpu_info.exists() and "avx512_bf16" in cpu_info.read_text()


def select_precision(device: str, allow_16_bit: bool = True) -> Precision:
    """Return the fastest precision that a resolved `device` supports natively, or float32 unless `allow_16_bit`."""
    if not allow_16_bit:
        return "float32"
    if device == "cpu":
        return "bfloat16" if has_cpu_bfloat16() else "float32"

    import torch

    with torch.cuda.device(device):
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"


def select_inference_precision(device: str, requested: str, validated: Precision = "float32") -> Precision:
    """Return the precision for detection on a resolved `device`. `requested` is "auto", "float32" or "bfloat16".

    "auto" on a CPU is the precision that the model was `validated` in, if the CPU has it. On a GPU it is float16, which
    has three more mantissa bits than bfloat16; the caller checks its results against float32.
    """
    if requested != "auto":
        return select_precision(device, requested != "float32")
    return select_precision(device, validated != "float32") if device == "cpu" else "float16"


def disable_tf32() -> None:
    """Make float32 convolutions on CUDA exact. TF32 keeps 10 mantissa bits, too few for box coordinates."""
    import torch

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
