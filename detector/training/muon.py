"""Muon (Jordan et al., 2024) for convolution weights.

torch.optim.Muon takes only matrices, and always multiplies in bfloat16, which many CPUs have to emulate.
"""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
ITERATIONS = 5
# Scales updates to the RMS of Adam's, so that one learning rate serves both.
ADAM_RMS = 0.2


def orthogonalize(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Return a matrix with the same singular vectors, and singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T, dtype).T
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x = (matrix / (matrix.norm() + 1e-12)).to(dtype)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """Each group's "lr" is a scalar tensor, and a step never synchronises with the host."""

    # With this flag, GradScaler sets `grad_scale` and `found_inf` during a step, and does not read them on the host.
    _step_supports_amp_scaling = True
    grad_scale: Tensor
    found_inf: Tensor

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        is_finite = self.found_inf == 0 if hasattr(self, "found_inf") else None
        for group in self.param_groups:
            learning_rate = group["lr"] if is_finite is None else group["lr"] * is_finite
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"]
                # After an overflow, the momentum replaces the gradient, and so stays unchanged.
                gradient = (
                    weight.grad if is_finite is None else (weight.grad / self.grad_scale).where(is_finite, momentum)
                )
                momentum.lerp_(gradient, 1 - MOMENTUM)
                nesterov = gradient.lerp(momentum, MOMENTUM).permute(0, 2, 3, 1)
                update = orthogonalize(nesterov.flatten(1), self.dtype)
                step_size = learning_rate * ADAM_RMS * max(update.shape) ** 0.5
                weight.mul_(1 - learning_rate * group["weight_decay"])
                weight.addcmul_(update.reshape(nesterov.shape).permute(0, 3, 1, 2), step_size, value=-1)
