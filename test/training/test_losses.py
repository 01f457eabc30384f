import math

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats
from support import SEEDS

from udet_ros.training.assignment import Targets
from udet_ros.training.losses import (
    edge_loss,
    giou_loss,
    log_likelihood,
    map_loss,
    sampled_class_loss,
)


def targets_of(weights, label, no_label):
    """One image's anchors, which share a label."""
    weights = torch.as_tensor(weights)[None]
    label, no_label = (
        torch.tensor(row)[None, :, None].expand(1, -1, weights.shape[1])
        for row in (label, no_label)
    )
    return Targets(weights, label, no_label, *torch.zeros(2, 1, 4, weights.shape[1]))


def value(name, error, variance, label_scale=1.0):
    inputs = torch.tensor([error, math.log(variance), label_scale], dtype=torch.float64)
    return edge_loss(name, *inputs).item()


def best_variance(name, errors, label_scale=1e-3):
    grid = torch.linspace(-4, 4, 401)[:, None]
    losses = edge_loss(name, errors, grid, torch.tensor(label_scale)).mean(dim=1)
    return grid[losses.argmin()].exp().item()


@pytest.mark.parametrize("seed", SEEDS)
def test_losses_are_the_densities_that_they_claim(seed):
    error, variance, noise = np.random.default_rng(seed).uniform((-3, 0.2, 0.1), 3).tolist()
    label, guess = stats.laplace(0, noise), stats.laplace(error, math.sqrt(variance / 2))
    gaussian = -stats.norm(0, math.sqrt(variance)).logpdf(error) - math.log(2 * math.pi) / 2
    divergence = integrate.quad(
        lambda x: label.pdf(x) * (label.logpdf(x) - guess.logpdf(x)), -60, 60, points=[0, error]
    )[0]
    huber = special.huber(1, error)
    assert value("smooth_l1", error, variance) == pytest.approx(huber)
    assert value("eq1", error, variance) == pytest.approx(gaussian)
    assert value("eq2", error, variance) == pytest.approx((huber / variance + variance) / 2)
    assert value("laplace_nll", error, variance) == pytest.approx(-guess.logpdf(0))
    for name in ("laplace_kl", "laplace_kl_heuristic"):
        assert value(name, error, variance, noise) == pytest.approx(divergence, abs=1e-6)


@pytest.mark.parametrize("deviation", [0.4, 2.0])
def test_each_loss_recovers_a_known_noise(deviation):
    random = np.random.default_rng(0)
    normal = torch.tensor(random.normal(0, deviation, 10_000))
    laplace = torch.tensor(random.laplace(0, deviation / math.sqrt(2), 10_000))
    assert best_variance("eq1", normal) == pytest.approx(deviation**2, rel=0.06)
    for name in ("laplace_nll", "laplace_kl"):
        assert best_variance(name, laplace) == pytest.approx(deviation**2, rel=0.06)
    # Eq. 2 ranks, but its optimum is not a variance.
    root = special.huber(1, normal.numpy()).mean() ** 0.5
    assert best_variance("eq2", normal) == pytest.approx(root, rel=0.03)


def test_kl_claims_no_more_precision_than_the_labels_have():
    assert best_variance("laplace_kl", torch.zeros(9), 0.5) == pytest.approx(2 * 0.5**2, rel=0.03)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_sampled_class_loss_is_minus_the_log_of_eq_4(seed):
    torch.manual_seed(seed)
    logits, log_variances = torch.randn(2, 1, 2, 1)
    odds = stats.norm((logits[0, 0] - logits[0, 1]).item(), log_variances.exp().sum().sqrt().item())
    loss = sampled_class_loss(logits, log_variances, targets_of([1.0], [1, 0], [0, 1]), 200_000)
    assert loss.item() == pytest.approx(-math.log(odds.expect(special.expit)), abs=0.01)


@pytest.mark.parametrize("deviation", [0.8, 2.0])
def test_several_votes_recover_the_noise_of_a_logit(deviation):
    torch.manual_seed(0)
    chances = (deviation * torch.randn(3000)).sigmoid()
    shares = torch.distributions.Binomial(3, chances).sample() / 3
    targets, guesses = targets_of(shares, [1, 0], [0, 1]), np.arange(0.2, 3.1, 0.2)

    def loss(guess):
        torch.manual_seed(1)
        noise = torch.full((1, 2, 3000), math.log(guess**2 / 2))
        return sampled_class_loss(torch.zeros(1, 2, 3000), noise, targets, 600, votes=3).mean()

    assert min(guesses, key=loss) == pytest.approx(deviation, abs=0.25)


def test_a_label_of_two_classes_is_content_with_either():
    probabilities = torch.tensor([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.05, 0.05, 0.9]]).T[None]
    found = log_likelihood(probabilities.log(), targets_of([1.0] * 3, [1, 1, 0], [0, 0, 1]))
    assert found.exp()[0].tolist() == pytest.approx([0.9, 0.9, 0.1])


def test_a_partial_weight_shares_the_anchor_with_background():
    probabilities = torch.tensor([0.6, 0.4])[None, :, None]
    found = log_likelihood(probabilities.log(), targets_of([0.25], [1, 0], [0, 1]))
    assert found.item() == pytest.approx(0.25 * math.log(0.6) + 0.75 * math.log(0.4))


def test_giou_of_equal_overlapping_and_distant_boxes():
    boxes = torch.tensor([[0.0, 0, 10, 20], [5, 0, 15, 20], [30, 0, 40, 20]]).T[None]
    assert giou_loss(boxes, boxes[..., :1])[0].tolist() == pytest.approx([0, 2 / 3, 1.5])


def test_unknown_cells_teach_a_map_nothing():
    logits = torch.zeros(3, requires_grad=True)
    map_loss(logits, torch.tensor([1.0, 0, -1])).backward()
    assert logits.grad.tolist() == pytest.approx([-0.5 / 3, 0.5 / 3, 0])
