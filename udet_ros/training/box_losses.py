"""Losses on one box edge. Errors, scales and deviations share one unit of length."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from udet_ros.training.recipe import BoxLoss


def smooth_l1(errors: Tensor) -> Tensor:
    """Return the ordinary SSD's loss."""
    return functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none")


def gaussian_nll(errors: Tensor, log_variances: Tensor) -> Tensor:
    """Return Eq. 1: minus the log of a Gaussian density, without its constant."""
    return (errors.square() * (-log_variances).exp() + log_variances) / 2


def published_attenuation(errors: Tensor, log_variances: Tensor) -> Tensor:
    """Return Eq. 2. At its optimum exp(s) is the root of the mean smooth L1, not a variance."""
    return (smooth_l1(errors) * (-log_variances).exp() + log_variances.exp()) / 2


def laplace_nll(errors: Tensor, log_variances: Tensor) -> Tensor:
    """Return minus the log of a Laplace density."""
    log_scales = _log_scales(log_variances)
    return errors.abs() * (-log_scales).exp() + log_scales + math.log(2)


def laplace_kl(errors: Tensor, log_variances: Tensor, label_scales: Tensor) -> Tensor:
    """Return KL(label || prediction) in nats, for Laplace distributions `errors` apart."""
    log_scales, distances = _log_scales(log_variances), errors.abs()
    expected_distances = label_scales * (-distances / label_scales).exp() + distances
    return log_scales - label_scales.log() + expected_distances * (-log_scales).exp() - 1


def edge_loss(name: BoxLoss, errors: Tensor, log_variances: Tensor, label_scales: Tensor) -> Tensor:
    """Return the named loss of each edge."""
    match name:
        case "smooth_l1":
            return smooth_l1(errors)
        case "eq1":
            return gaussian_nll(errors, log_variances)
        case "eq2":
            return published_attenuation(errors, log_variances)
        case "laplace_nll":
            return laplace_nll(errors, log_variances)
        case "laplace_kl" | "laplace_kl_heuristic":
            return laplace_kl(errors, log_variances, label_scales)


def _log_scales(log_variances: Tensor) -> Tensor:
    """A Laplace distribution of scale b has the variance 2 b^2."""
    return (log_variances - math.log(2)) / 2
