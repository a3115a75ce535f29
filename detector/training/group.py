"""Communication between the processes of one run. A single-process run is a group of size 1."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import distributed, nn

from detector.training.device_config import DeviceConfig


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def broadcast_values(self, *values: float) -> list[float]:
        """Return the main process's `values` in every process, because clocks and signals differ between them."""
        if self.size == 1:
            return list(values)
        message = torch.tensor(values, dtype=torch.float64)
        distributed.broadcast(message, 0)
        return message.tolist()

    def reduce_sum(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        if self.size > 1:
            distributed.all_reduce(torch.from_numpy(values))
        return values

    def wrap_module(self, module: nn.Module, device_config: DeviceConfig) -> nn.Module:
        if self.size == 1:
            return module
        devices = [device_config.device] if device_config.is_gpu else None
        return nn.parallel.DistributedDataParallel(module, devices, find_unused_parameters=True)
