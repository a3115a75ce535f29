"""The optimisers, the learning rate schedule, and the exponential moving average (EMA) of the weights."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from detector.model.backbone import Backbone
from detector.model.network import Network
from detector.specs import OptimizerSpec
from detector.training.device_config import DeviceConfig
from detector.training.muon import Muon

WARMUP_STEPS = 30
FINAL_RATE_FACTOR = 0.02
# The learned shapes have to cross the whole range of box sizes within the first steps.
SHAPE_RATE_FACTOR = 10.0
FULL_RATE_BLOCKS = 4
# Under a decaying schedule the backbone is frozen until this progress, as untrained layers send it noisy gradients.
UNFREEZE_PROGRESS = 0.1
# The EMA's time constant, as a fraction of the steps so far.
EMA_SPAN = 0.04


class Optimizer:
    """`set_schedule` runs on the host. `update` reads only device tensors, so a CUDA graph can replay it."""

    def __init__(
        self, network: Network, trainable_backbone: Backbone, spec: OptimizerSpec, device_config: DeviceConfig
    ) -> None:
        self.spec = spec
        device = device_config.device
        network.backbone.requires_grad_(False)
        trainable_backbone.unfreeze()
        # The tensors that training changes. The others are restored from the model file.
        self.weights = {
            name: tensor.detach()
            for name, tensor in network.state_dict(keep_vars=True).items()
            if tensor.requires_grad or not name.startswith("backbone.")
        }
        self.ema_weights = {name: x.clone() for name, x in self.weights.items() if spec.ema and x.is_floating_point()}
        self.best_weights: dict[str, Tensor] = {}
        self._ema_factor = torch.zeros((), device=device)
        groups = _build_parameter_groups(network, spec)
        for group in groups:
            # The fused Adam kernels take the learning rate as float32 on a GPU, and as a double on a CPU.
            group["lr"] = torch.zeros((), device=device, dtype=torch.float32 if device_config.is_gpu else torch.float64)
        adam = torch.optim.AdamW([group for group in groups if not group["muon"]], fused=True)
        self.optimizers: list[torch.optim.Optimizer] = [adam]
        if muon_groups := [group for group in groups if group["muon"]]:
            self.optimizers.append(Muon(muon_groups, device_config.dtype))
        self.scaler = torch.amp.GradScaler(device.type, enabled=device_config.dtype == torch.float16)

    def compute_learning_rate(self, step: int, progress: float) -> float:
        if not self.spec.decays:
            return self.spec.learning_rate
        decay = FINAL_RATE_FACTOR + (1 - FINAL_RATE_FACTOR) * (1 + math.cos(math.pi * progress)) / 2
        return self.spec.learning_rate * min(1, (step + 1) / WARMUP_STEPS) * decay

    def should_train_backbone(self, progress: float) -> bool:
        return not self.spec.decays or progress >= UNFREEZE_PROGRESS

    def set_schedule(self, step: int, progress: float) -> None:
        """Write the learning rates and the EMA factor of the next `update` to the device."""
        learning_rate = self.compute_learning_rate(step, progress)
        for group in self.iter_parameter_groups():
            group["lr"].fill_(learning_rate * group["rate_factor"])
        self._ema_factor.fill_(1 / (1 + EMA_SPAN * step))

    def update(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
        self.clear_gradients()
        self.scaler.update()
        if self.ema_weights:
            averages = list(self.ema_weights.values())
            differences = torch._foreach_sub([self.weights[name] for name in self.ema_weights], averages)
            torch._foreach_mul_(differences, self._ema_factor)
            torch._foreach_add_(averages, differences)

    def clear_gradients(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad()

    def has_finite_weights(self) -> bool:
        floats = [tensor for tensor in self.weights.values() if tensor.is_floating_point()]
        return bool(torch.stack(torch._foreach_norm(floats)).isfinite().all())

    def store_best_weights(self) -> None:
        self.best_weights = {name: tensor.clone() for name, tensor in (self.ema_weights or self.weights).items()}

    @contextlib.contextmanager
    def with_weights(self, weights: dict[str, Tensor]) -> Iterator[None]:
        """Copy `weights` into the network, and restore the training weights on exit."""
        training_weights = {name: self.weights[name].clone() for name in weights}
        _copy_tensors(weights, self.weights)
        try:
            yield
        finally:
            _copy_tensors(training_weights, self.weights)

    def get_state(self) -> dict[str, Tensor]:
        """Return the live tensors of the weights and the optimisers, under the keys of the resume state."""
        parts = {"weights": self.weights, "average": self.ema_weights, "best": self.best_weights}
        for name, parameter, optimizer in self._iter_parameters():
            parts[f"moments:{name}"] = optimizer.state.get(parameter, {})
        return {f"{part}/{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def load_state(self, state: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in state.items():
            part, name = key.split("/")
            parts.setdefault(part, {})[name] = tensor
        _copy_tensors(parts["weights"], self.weights)
        _copy_tensors(parts.get("average", {}), self.ema_weights)
        self.best_weights = parts.get("best", {})
        for name, parameter, optimizer in self._iter_parameters():
            for key, moment in parts.get(f"moments:{name}", {}).items():
                # Fused Adam reads moments in their parameter's memory format, and files store them contiguously.
                template = parameter if moment.dim() else moment.to(parameter.device)
                optimizer.state[parameter][key] = torch.empty_like(template).copy_(moment)

    def iter_parameter_groups(self) -> Iterator[dict[str, Any]]:
        for optimizer in self.optimizers:
            yield from optimizer.param_groups

    def _iter_parameters(self) -> Iterator[tuple[str, Tensor, torch.optim.Optimizer]]:
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                for name, parameter in zip(group["param_names"], group["params"], strict=True):
                    yield name, parameter, optimizer


def _copy_tensors(source: dict[str, Tensor], target: dict[str, Tensor]) -> None:
    for name, tensor in source.items():
        target[name].copy_(tensor)


def _build_parameter_groups(network: Network, spec: OptimizerSpec) -> list[dict[str, Any]]:
    # With frozen batch norms the updates of many blocks compound, and at the full rate they destroy the features.
    backbone_factor = network.backbone.rate * FULL_RATE_BLOCKS / max(FULL_RATE_BLOCKS, spec.trainable_blocks)
    groups: dict[tuple[float, float, bool], list[tuple[str, nn.Parameter]]] = {}
    for name, parameter in network.named_parameters():
        if not parameter.requires_grad:
            continue
        rate_factor = 1.0
        if name.startswith("backbone."):
            rate_factor = backbone_factor
        elif name == "head.shapes":
            rate_factor = SHAPE_RATE_FACTOR
        weight_decay = spec.weight_decay if parameter.dim() in (2, 4) else 0
        mixes_channels = parameter.dim() == 4 and parameter.shape[1] > 1
        uses_muon = spec.muon and name.startswith("neck.") and mixes_channels
        groups.setdefault((rate_factor, weight_decay, uses_muon), []).append((name, parameter))
    return [
        {"params": parameters, "rate_factor": rate_factor, "weight_decay": weight_decay, "muon": uses_muon}
        for (rate_factor, weight_decay, uses_muon), parameters in groups.items()
    ]
