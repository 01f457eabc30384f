import math

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats
from support import SEEDS

from udet_ros.models.ssd.anchors import make_anchors
from udet_ros.models.ssd.architecture import Architecture
from udet_ros.training import box_losses
from udet_ros.training.assignment import align_tasks, match_overlaps
from udet_ros.training.losses import sampled_class_loss
from udet_ros.training.mosaics import IGNORED, Labels
from udet_ros.training.muon import orthogonalised


def value(name, error, variance, label_scale=1.0):
    inputs = torch.tensor([error, math.log(variance), label_scale], dtype=torch.float64)
    return box_losses.edge_loss(name, *inputs).item()


def best_variance(name, errors, label_scale=1e-3):
    grid = torch.linspace(-4, 4, 401)[:, None]
    losses = box_losses.edge_loss(name, errors, grid, torch.tensor(label_scale)).mean(dim=1)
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
    logits, log_variances = torch.randn(2, 1, 2)
    odds = stats.norm((logits[0, 0] - logits[0, 1]).item(), log_variances.exp().sum().sqrt().item())
    loss = sampled_class_loss(logits, log_variances, torch.tensor([[1.0, 0]]), 200_000)
    assert loss.item() == pytest.approx(-math.log(odds.expect(special.expit)), abs=0.01)


@pytest.mark.parametrize("deviation", [0.8, 2.0])
def test_several_votes_recover_the_noise_of_a_logit(deviation):
    torch.manual_seed(0)
    chances = (deviation * torch.randn(3000)).sigmoid()
    shares = torch.distributions.Binomial(3, chances).sample() / 3
    targets, guesses = torch.column_stack([shares, 1 - shares]), np.arange(0.2, 3.1, 0.2)

    def loss(guess):
        torch.manual_seed(1)
        noise = torch.full((3000, 2), math.log(guess**2 / 2))
        return sampled_class_loss(torch.zeros(3000, 2), noise, targets, 600, votes=3).mean()

    assert min(guesses, key=loss) == pytest.approx(deviation, abs=0.25)


def test_ssd_matching_mines_three_negatives_for_each_positive():
    torch.manual_seed(0)
    anchors = make_anchors(Architecture(), 128, 128).T
    chances = torch.rand(len(anchors), 7).softmax(dim=1)
    labels = Labels(torch.tensor([[30.0, 40, 80, 75]]), torch.ones(1, 4), torch.tensor([2]))
    wanted = match_overlaps(anchors, chances, labels).probabilities
    assert wanted[:, 2].sum() >= 1
    assert wanted[:, -1].sum() == pytest.approx(3 * wanted[:, 2].sum(), abs=3)


def test_an_ignored_region_is_neither_object_nor_background():
    anchors = make_anchors(Architecture(), 128, 128).T
    boxes = torch.tensor([[0.0, 0, 48, 32], [64, 64, 128, 128]])
    labels = Labels(boxes, torch.ones(2, 4), torch.tensor([0, IGNORED]))
    wanted = align_tasks(
        anchors, torch.full((len(anchors), 7), 1 / 7), anchors, labels
    ).probabilities
    inside = (anchors[:, :2] + anchors[:, 2:] > 128).all(dim=1)
    assert wanted[:, 0].max() > 0.5
    assert not wanted[inside].any()
    torch.testing.assert_close(wanted[~inside].sum(dim=1), torch.ones(int((~inside).sum())))


def test_orthogonalising_evens_out_singular_values():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalised(torch.randn(48, 16) * torch.logspace(0, 1.5, 16)))
    assert 0.6 < values.min() < values.max() < 1.3
