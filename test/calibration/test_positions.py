from dataclasses import replace

import numpy as np

from udet_ros.calibration.positions import fit_ranges, fit_size_priors, stated_size_priors
from udet_ros.evaluation.positions import MatchedPositions
from udet_ros.structures.annotations import Annotations
from udet_ros.structures.calibration import SizePrior


def test_ranges_recover_a_bias_and_both_scales():
    random, marks = np.random.default_rng(0), np.ones(4000, bool)
    centres = np.column_stack([np.zeros(4000), random.uniform(10, 50, 4000)])
    truths = 1.05 * centres + random.normal(0, (0.05, 2), (4000, 2))
    covariances = np.tile(np.diag([0.01, 1]), (4000, 1, 1))
    positions = MatchedPositions(centres, covariances, truths, np.arange(4000), marks, marks)
    fit = fit_ranges(positions, np.ones(4000))
    np.testing.assert_allclose([fit.scale, fit.along, fit.across], [1.05, 2, 0.5], rtol=0.05)
    assert fit_ranges(positions.select(np.arange(4000) < 9), np.ones(9)) is None


def test_a_size_prior_is_the_objects_own_width_height_and_length():
    labels = Annotations.flat(["Car"] * 10 + ["Tram"], np.zeros((11, 4)))
    labels = replace(labels, cuboids=np.tile([1.5, 1.6, 4, 0, 1.6, 20, 0.7], (11, 1)))
    priors = fit_size_priors([labels], ["Car", "Tram"])
    assert list(priors) == ["Car"]
    np.testing.assert_allclose(priors["Car"].side_statistics, [(1.6, 1.5, 4), (0.064, 0.06, 0.16)])


def test_published_and_stated_sizes():
    assert list(stated_size_priors(["Car", "Bus", "Motorcycle"])) == ["Bus", "Motorcycle"]
    cone = stated_size_priors(["Car", "Cone"], {"cone": (0.2, 1, 0.4)})["Cone"]
    np.testing.assert_allclose(cone.side_statistics, [(0.2, 1, 0.4), (0.03, 0.15, 0.06)])


def test_an_earlier_releases_extents_give_about_the_true_sides():
    covariance = np.diag([0.8, 0.15, 0.75]) ** 2
    old = SizePrior(mean=(2.28, 1.53, 3.72), covariance=covariance.tolist())
    np.testing.assert_allclose(old.side_statistics[0], (1.62, 1.53, 3.89), atol=0.12)
