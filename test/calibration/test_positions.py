from dataclasses import replace

import numpy as np
import pytest

from udet_ros.calibration.positions import fit_ranges, fit_size_priors, published_size_priors
from udet_ros.evaluation.positions import MatchedPositions
from udet_ros.structures.annotations import Annotations


def test_ranges_recover_a_bias_and_both_scales():
    random, marks = np.random.default_rng(0), np.ones(4000, bool)
    centres = np.column_stack([np.zeros(4000), random.uniform(10, 50, 4000)])
    truths = 1.05 * centres + random.normal(0, (0.05, 2), (4000, 2))
    covariances = np.tile(np.diag([0.01, 1]), (4000, 1, 1))
    positions = MatchedPositions(centres, covariances, truths, np.arange(4000), marks, marks)
    fit = fit_ranges(positions, np.ones(4000))
    np.testing.assert_allclose([fit.scale, fit.along, fit.across], [1.05, 2, 0.5], rtol=0.05)
    assert fit_ranges(positions.select(np.arange(4000) < 9), np.ones(9)) is None


@pytest.mark.parametrize(("yaw", "extents"), [(np.pi / 2, (1.6, 1.5, 4)), (0, (4, 1.5, 1.6))])
def test_a_size_prior_is_the_extent_along_the_optical_axes(yaw, extents):
    labels = Annotations.flat(["Car"] * 10 + ["Tram"], np.zeros((11, 4)))
    labels = replace(labels, cuboids=np.tile([1.5, 1.6, 4, 0, 1.6, 20, yaw], (11, 1)))
    priors = fit_size_priors([labels], ["Car", "Tram"])
    assert list(priors) == ["Car"]
    np.testing.assert_allclose(priors["Car"].mean, extents)
    assert np.linalg.eigvalsh(priors["Car"].covariance)[0] > 1e-3


def test_published_sizes_lie_mostly_along_the_road():
    priors = published_size_priors(["Car", "Bus", "Motorcycle"])
    assert list(priors) == ["Bus", "Motorcycle"]
    np.testing.assert_allclose(priors["Bus"].mean, (4.07, 3.47, 9.37), atol=0.01)
    np.testing.assert_allclose(priors["Motorcycle"].mean, (0.97, 1.47, 1.91), atol=0.01)
