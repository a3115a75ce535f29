"""Runs the frozen part of the backbone, without gradients and with fused batch norms."""

import torch

from detector.model.backbone import Backbone, Maps
from detector.model.network import Network
from detector.training.batch import Batch


class FrozenBackbone:
    def __init__(self, network: Network, frozen_part: Backbone, dtype: torch.dtype) -> None:
        self._normalize = network.normalize
        self._dtype = dtype
        self._module = frozen_part.build_fused_copy().to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def compute_maps(self, batch: Batch) -> Maps:
        """Return the trainable part's input for a `batch` that is on the device."""
        if batch.pixels is None:
            return batch.maps
        return self._module(self._normalize(batch.pixels, self._dtype) | batch.maps)
