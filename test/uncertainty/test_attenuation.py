import pytest
import torch
from support import SEEDS

from udet_ros.uncertainty.attenuation import class_moments


@pytest.mark.parametrize("seed", SEEDS)
def test_class_moments_match_sampling(seed):
    torch.manual_seed(seed)
    logits, variances = 2 * torch.randn(7, 20), 0.6 * torch.rand(7, 20)
    means, spreads = class_moments(logits, variances, torch.eye(7))
    draws = (logits + torch.randn(20_000, 7, 20) * variances.sqrt()).softmax(dim=1)
    torch.testing.assert_close(means, draws.mean(dim=0), atol=0.04, rtol=0)
    torch.testing.assert_close(spreads, draws.var(dim=0), atol=0.002, rtol=0.25)


def test_class_moments_survive_extreme_logits():
    logits = torch.tensor([[500.0, -500], [-500, 500], [0, 0]])
    moments = class_moments(logits, torch.full((3, 2), 2981.0), torch.eye(3))
    assert torch.stack(moments).isfinite().all()
