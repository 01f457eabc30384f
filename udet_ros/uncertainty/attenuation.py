"""Class probabilities under the network's learned logit noise, without sampling."""

import torch
from numpy.polynomial.hermite_e import hermegauss
from torch import Tensor

_NODES, _WEIGHTS = hermegauss(5)
_QUADRATURE = list(zip(_NODES.tolist(), (_WEIGHTS / _WEIGHTS.sum()).tolist(), strict=True))

_LOGIT_RANGE = 20.0
"""A logit this far below the best counts as this far, so that no square underflows."""


def class_moments(logits: Tensor, variances: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and variance (each ... x A) of a class's softmax probability.

    The log odds of the class against the rest are taken as Gaussian, to first order in the
    noise. Their sigmoid is then integrated by Gauss-Hermite quadrature.

    Args:
        logits: C x A means of independent Gaussian logits.
        variances: C x A variances of those logits.
        chosen: ... x C x A (or x 1), 1 for the class in question and 0 for the rest.
    """
    odds = (logits - logits.amax(dim=0)).clamp(min=-_LOGIT_RANGE).exp()
    noise = odds * odds * variances
    others = 1 - chosen
    own, rest = (odds * chosen).sum(dim=-2), (odds * others).sum(dim=-2) + 1e-12
    spread = torch.sqrt(
        (noise * chosen).sum(dim=-2) / (own * own) + (noise * others).sum(dim=-2) / (rest * rest)
    )
    draws = [(weight, own / (own + rest * (node * spread).exp())) for node, weight in _QUADRATURE]
    mean = sum(weight * draw for weight, draw in draws)
    variance = sum(weight * (draw - mean) * (draw - mean) for weight, draw in draws)
    return torch.as_tensor(mean), torch.as_tensor(variance)
