"""A recipe's optimisers and learning-rate schedule."""

from typing import Any

import torch
from torch import Tensor, nn

from udet_ros.models.ssd.network import Network
from udet_ros.training.muon import Muon
from udet_ros.training.recipe import Recipe

_WARM_UP_STEPS = 100
_PAPER_DECAY = 0.95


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
