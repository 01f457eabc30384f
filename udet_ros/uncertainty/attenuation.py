"""Class probabilities under the network's learned logit noise, without sampling."""

import torch
from numpy.polynomial.hermite_e import hermegauss
from torch import Tensor

_NODES, _WEIGHTS = hermegauss(5)
_QUADRATURE = list(zip(_NODES.tolist(), (_WEIGHTS / _WEIGHTS.sum()).tolist(), strict=True))

_LOGIT_RANGE = 30.0
"""A logit counts as at most this far from background's, so that squared odds fit in float32."""


def class_moments(logits: Tensor, variances: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and variance (each R x A) of R classes' softmax probabilities.

    The log odds of the class against the rest are taken as Gaussian, to first order in the
    noise. With o_k = exp(logit_k), v_k its variance, and sums over the other classes:

        log odds ~ N(log(o_c / sum(o_k)), v_c + sum(o_k^2 v_k) / sum(o_k)^2)

    Their sigmoid is then integrated by five-point Gauss-Hermite quadrature.

    Args:
        logits: C x A means of independent Gaussian logits, background last.
        variances: C x A variances of those logits.
        chosen: R x C: rows of the identity matrix.
    """
    odds = (logits - logits[-1]).clamp(-_LOGIT_RANGE, _LOGIT_RANGE).exp()
    noise = odds * odds * variances
    sides = torch.cat([chosen, 1 - chosen])
    (own, rest), (own_noise, rest_noise) = (sides @ odds).chunk(2), (sides @ noise).chunk(2)
    spread = torch.sqrt(own_noise / (own * own) + rest_noise / (rest * rest))
    draws = [(weight, own / (own + rest * (node * spread).exp())) for node, weight in _QUADRATURE]
    mean = sum(weight * draw for weight, draw in draws)
    variance = sum(weight * (draw - mean) * (draw - mean) for weight, draw in draws)
    return torch.as_tensor(mean), torch.as_tensor(variance)
