import pytest
import torch

from udet_ros.models.ssd.architecture import Architecture
from udet_ros.models.ssd.network import Network
from udet_ros.training.optimizers import learning_rate, make_optimisers, orthogonalised
from udet_ros.training.recipe import Recipe


def test_orthogonalising_evens_out_singular_values():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalised(torch.randn(48, 16) * torch.logspace(0, 1.5, 16)))
    assert 0.6 < values.min() < values.max() < 1.3


def test_every_weight_has_one_optimiser():
    network = Network(Architecture(maps=True))
    groups = [group for one in make_optimisers(network, Recipe()) for group in one.param_groups]
    optimised = [id(weight) for group in groups for weight in group["params"]]
    assert sorted(optimised) == sorted(map(id, network.parameters()))


def test_the_rate_warms_up_and_then_falls_linearly():
    rates = [learning_rate(Recipe(steps=2000, learning_rate=1), step) for step in (0, 1000, 1500)]
    assert rates == pytest.approx([0.01, 0.5, 0.25])
