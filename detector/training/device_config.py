"""The device and dtype of a training process."""

from dataclasses import dataclass

import torch
from torch import Tensor

from detector.cpu import configure_malloc, get_cpu_count
from detector.device import disable_tf32, resolve_device, select_precision

MAX_LOADER_THREADS = 8


@dataclass(frozen=True)
class DeviceConfig:
    device: torch.device
    dtype: torch.dtype

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.is_gpu else "cpu"

    @property
    def loader_thread_count(self) -> int:
        return min(MAX_LOADER_THREADS, get_cpu_count()) if self.is_gpu else max(1, get_cpu_count() // 4)

    def enable_autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def to_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, non_blocking=True)


def configure_device(device: str, precision: str, process_count: int = 1, rank: int = 0) -> DeviceConfig:
    """Resolve the recipe's `device` and `precision` for process `rank`, and apply the process-wide settings."""
    # PyTorch counts the machine's cores, and ignores a container's quota.
    torch.set_num_threads(min(torch.get_num_threads(), max(1, get_cpu_count() // process_count)))
    device = resolve_device(device, process_count, rank)
    if device == "cpu":
        configure_malloc()
    else:
        torch.cuda.set_device(device)
        disable_tf32()
    return DeviceConfig(torch.device(device), getattr(torch, select_precision(device, precision == "auto")))
