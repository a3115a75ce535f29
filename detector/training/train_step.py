"""One optimisation step: forward pass, matching, loss, backward pass, weight update and metrics."""

from typing import NamedTuple

import torch
from torch import Tensor

from detector.matching.matcher import Matcher
from detector.training.batch import Batch
from detector.training.detection_loss import DetectionLoss
from detector.training.device_config import DeviceConfig
from detector.training.frozen_backbone import FrozenBackbone
from detector.training.group import ProcessGroup
from detector.training.optimizer import Optimizer
from detector.training.predictor_metrics import compute_sums


class StepMode(NamedTuple):
    """The host-side choices that change which operations a step runs."""

    trains_backbone: bool
    matcher: Matcher


class StepMetrics(NamedTuple):
    loss_names: list[str]
    values: Tensor  # on the device: one value for each loss name, then the flattened predictor sums
    image_losses: Tensor  # (B, 3) on the device: see `LossOutput`


class TrainStep:
    """`prepare` runs on the host. `execute` takes and returns device tensors, so a CUDA graph can replay it."""

    def __init__(
        self,
        frozen_backbone: FrozenBackbone,
        loss: DetectionLoss,
        optimizer: Optimizer,
        device_config: DeviceConfig,
        group: ProcessGroup,
        seed: int,
    ) -> None:
        self.loss = loss
        self.optimizer = optimizer
        self.device_config = device_config
        self._frozen_backbone = frozen_backbone
        self._distributed_loss = group.wrap_module(loss, device_config)
        self._group = group
        self._seed = seed
        self._progress = torch.zeros((), device=device_config.device)

    def __call__(self, batch: Batch, step: int, progress: float) -> StepMetrics:
        """Run one step eagerly, on a `batch` in host memory."""
        return self.execute(batch.map_tensors(self.device_config.to_device), self.prepare(step, progress))

    def prepare(self, step: int, progress: float) -> StepMode:
        """Seed the generators and write the step's scalars to the device."""
        self.loss.reseed(self._seed, step, self._group.rank)
        self.optimizer.set_schedule(step, progress)
        self._progress.fill_(progress)
        return StepMode(self.optimizer.should_train_backbone(progress), self.loss.matcher.select_matcher(progress))

    def execute(self, batch: Batch, mode: StepMode) -> StepMetrics:
        maps = self._frozen_backbone.compute_maps(batch)
        output = self._distributed_loss(
            maps, batch.targets, self.device_config, mode.matcher, mode.trains_backbone, self._progress
        )
        self.optimizer.update(output.losses["total"])
        losses = torch.stack(list(output.losses.values())).detach() / self._group.size
        sums = compute_sums(output, mode.matcher.spec.candidates)
        return StepMetrics(list(output.losses), torch.cat([losses, sums.flatten()]), output.image_losses)
