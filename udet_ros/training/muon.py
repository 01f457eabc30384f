"""The Muon optimiser for convolutions.

`torch.optim.Muon` takes only matrices, and computes in bfloat16 even on CPUs that emulate it.
"""

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from udet_ros.training.precision import has_bfloat16

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.7750, 2.0315)
"""Five rounds of this odd polynomial take singular values in (0.002, 1] to about 1."""
_ADAM_RMS = 0.2
"""The size of a typical AdamW update. Matching it lets both share a learning rate."""


def orthogonalised(matrix: Tensor) -> Tensor:
    """Keep a matrix's singular vectors, and move its singular values to about 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    if has_bfloat16(matrix.device):
        matrix = matrix.bfloat16()
    for _ in range(5):
        gram = matrix @ matrix.T
        powers = gram.addmm(gram, gram, beta=cubic, alpha=quintic)
        matrix = matrix.addmm(powers, matrix, beta=linear)
    return matrix.float()


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update to each layer is orthogonalised."""

    def __init__(self, weights: ParamsT, *, lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every weight from its gradient."""
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                update = orthogonalised(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                size = group["lr"] * _ADAM_RMS * max(update.shape) ** 0.5
                weight.sub_(update.reshape(weight.shape), alpha=size)
