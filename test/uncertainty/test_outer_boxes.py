import numpy as np
import pytest
from support import SEEDS, random_boxes

from udet_ros.calibration.detections import conformal_margins
from udet_ros.uncertainty.outer_boxes import Margin, nonconformity, outer_boxes


def test_edges_move_outward_and_stop_at_the_border():
    boxes, distances = np.array([[10.0, 20, 50, 90]]), np.array([[4, 30, 6, 30]])
    assert outer_boxes(boxes, distances, (200, 100)).tolist() == [[6, 0, 56, 100]]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_nonconformity_is_the_least_margin_that_holds_the_label(seed):
    random = np.random.default_rng(seed)
    labels = random_boxes(random, 50) + 500
    deviations = random.uniform(0.5, 3, (50, 4))
    boxes = labels + deviations * random.standard_normal((50, 4))
    needed = nonconformity(boxes - labels, deviations)[:, None]
    for slack, held in ((1e-6, True), (-1e-6, False)):
        outer = outer_boxes(boxes, (needed + slack) * deviations, (4000, 4000))
        inside = (outer[:, :2] <= labels[:, :2]) & (outer[:, 2:] >= labels[:, 2:])
        assert (inside.all(axis=1) == held).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_conformal_margins_hold_heavy_tails_that_a_gaussian_would_not(seed):
    random = np.random.default_rng(seed)
    fitted, fresh = (
        nonconformity(random.standard_t(3, (count, 4)), np.sqrt(3)) for count in (5000, 50_000)
    )
    margins = conformal_margins(fitted, np.ones(5000))
    assert (fresh <= Margin.at(0.99, margins).deviations).mean() == pytest.approx(0.99, abs=0.004)
    assert (fresh <= Margin.at(0.99, {}).deviations).mean() < 0.97


def test_a_confidence_needs_enough_detections_to_vouch_for_it():
    margins = conformal_margins(np.arange(1.0, 151), np.ones(150))
    assert (margins[0.9], margins[0.99], max(margins)) == (136, 150, 0.99)


@pytest.mark.parametrize(
    ("confidence", "fitted", "wanted"),
    [
        (0.9, {0.9: 2, 0.99: 5}, (2, True)),
        (0.95, {0.9: 2, 0.99: 5}, (5, True)),
        (0.999, {0.9: 2, 0.99: 5}, (5, False)),
        (0.99, {}, (2.807, False)),
    ],
)
def test_a_margin_errs_on_the_wide_side_and_says_if_it_was_not_fitted(confidence, fitted, wanted):
    assert Margin.at(confidence, fitted) == pytest.approx(wanted, abs=1e-3)
