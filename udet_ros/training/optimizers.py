"""A recipe's optimisers and learning-rate schedule."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from udet_ros.models.ssd.network import Network
from udet_ros.training.gradients import has_bfloat16
from udet_ros.training.recipe import Recipe

_WARM_UP_STEPS = 100
_PAPER_DECAY = 0.95

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.7750, 2.0315)
"""Five rounds of this odd polynomial take singular values in (0.002, 1] to about 1."""
_ADAM_RMS = 0.2
"""The size of a typical AdamW update. Matching it lets both share a learning rate."""


def make_optimisers(network: Network, recipe: Recipe) -> list[torch.optim.Optimizer]:
    """Return optimisers that together cover each weight that learns, once.

    Each of their groups has a `share` of the learning rate.
    """
    learning = [weight for weight in network.parameters() if weight.requires_grad]
    if recipe.optimiser == "rmsprop":
        # Momentum, smoothing and epsilon are those of TensorFlow's SSD, which the paper used.
        return [
            torch.optim.RMSprop(
                [{"params": learning, "share": 1}], alpha=0.9, momentum=0.9, eps=1.0
            )
        ]
    # Muon suits layers that mix channels. Depthwise filters, norms and outputs take Adam.
    mixing = {
        layer.weight: None
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d)
        and layer.groups == 1
        and layer.weight.requires_grad
        and layer not in network.heads
    }
    rest: list[Tensor] = [weight for weight in learning if weight not in mixing]
    backbone = set(network.backbone.parameters())

    def groups(weights: list[Tensor]) -> list[dict[str, Any]]:
        return [
            {"params": [w for w in weights if w in backbone], "share": recipe.backbone_rate},
            {"params": [w for w in weights if w not in backbone], "share": 1},
        ]

    return [
        Muon(groups(list(mixing)), lr=recipe.learning_rate, weight_decay=recipe.weight_decay),
        torch.optim.Adam(groups(rest), fused=True),
    ]


def learning_rate(recipe: Recipe, step: int) -> float:
    """Return the rate of a step, counted from 0."""
    if recipe.optimiser == "rmsprop":
        return recipe.learning_rate * _PAPER_DECAY ** (10 * step // recipe.steps)
    warmth = min((step + 1) / min(_WARM_UP_STEPS, recipe.steps / 10), 1)
    return recipe.learning_rate * warmth * (1 - step / recipe.steps)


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
    """Nesterov momentum whose update to each layer is orthogonalised.

    `torch.optim.Muon` takes no convolutions, and uses bfloat16 even on CPUs that emulate it.
    """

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
