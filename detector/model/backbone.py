"""The backbone interface."""

from abc import ABC, abstractmethod
from typing import Self

from torch import Tensor, nn

type Maps = dict[int, Tensor]
"""Feature maps (B, C, H, W) by stride. Stride 1 is the normalised image."""
PATCHES = 0  # the key of a transformer's features, whose stride depends on the patch count


class Backbone(nn.Module, ABC):
    channels: dict[int, int]  # of its output maps, by stride
    rate: float  # the learning rate of its trainable blocks, as a fraction of the recipe's

    @abstractmethod
    def forward(self, maps: Maps) -> Maps: ...

    @abstractmethod
    def split(self, trainable_blocks: int) -> tuple[Backbone, Backbone]:
        """Return the frozen part and the trainable part, which share this backbone's weights."""

    @abstractmethod
    def unfreeze(self) -> None:
        """Enable gradients for a trainable part."""

    @abstractmethod
    def build_fused_copy(self) -> Backbone:
        """Return a frozen copy that is optimised for inference."""

    def compute_activation(self, maps: Maps) -> Tensor:
        """Return (B, h, w) values for a heat map."""
        return maps[max(maps)].mean(1)

    def train(self, mode: bool = True) -> Self:
        # Batches are too small, and runs too short, to improve on the pretrained batch-norm statistics.
        return super().train(False)
