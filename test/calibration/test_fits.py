import numpy as np
import pytest
from scipy.special import expit
from support import SEEDS

from udet_ros.calibration.detections import default_cut, fit_edges, fit_scores
from udet_ros.calibration.ood import fit_familiarity
from udet_ros.calibration.positions import fit_ranges
from udet_ros.evaluation.positions import Ranged
from udet_ros.uncertainty.ood import OodDetector


@pytest.mark.parametrize("seed", SEEDS)
def test_edges_undo_a_power_law_and_find_correlations(seed):
    random, correlations = np.random.default_rng(seed), np.eye(4)
    correlations[0, 2] = correlations[2, 0] = 0.6
    claimed = random.normal(-3, 0.6, (3000, 4))
    errors = random.multivariate_normal(np.zeros(4), correlations, 3000) * np.exp(claimed + 0.25)
    fit = fit_edges({"learned": claimed}, errors, np.zeros(3000, int), ["Car", "Unseen"])
    assert fit["edge_weights"]["learned"] == pytest.approx(2, abs=0.07)
    np.testing.assert_allclose(fit["edge_biases"], 0.5, atol=0.25)
    np.testing.assert_allclose(fit["correlations"], correlations, atol=0.06)
    assert fit["class_edge_biases"]["Unseen"] == pytest.approx(0, abs=0.01)


def test_scores_become_probabilities_and_a_rare_class_stays_near_the_pool():
    random = np.random.default_rng(0)
    logits, class_ids = random.normal(0, 2, 4000), (np.arange(4000) < 3).astype(int)
    correct = (random.random(4000) < expit(1.5 * logits - 1)) | (class_ids == 1)
    fit = fit_scores({"logit": logits}, correct, class_ids, ["Car", "Rare"])
    assert fit["score_weights"]["logit"] == pytest.approx(1.5, abs=0.1)
    np.testing.assert_allclose(list(fit["class_score_biases"].values()), -1, atol=0.2)


def test_the_default_cut_serves_the_weakest_class():
    scores = np.concatenate([np.linspace(0.6, 1, 1000), np.linspace(0.2, 0.6, 40)])
    assert 0.19 <= default_cut(scores, (np.arange(1040) >= 1000).astype(int)) <= 0.22


def test_ranges_recover_a_bias_and_both_scales():
    random = np.random.default_rng(0)
    centres = np.column_stack([np.zeros(4000), random.uniform(10, 50, 4000)])
    truths = 1.05 * centres + random.normal(0, (0.05, 2), (4000, 2))
    fit = fit_ranges(Ranged(centres, np.tile(np.diag([0.01, 1]), (4000, 1, 1)), truths))
    np.testing.assert_allclose([fit.scale, fit.along, fit.across], [1.05, 2, 0.5], rtol=0.05)
    assert fit_ranges(Ranged(centres[:9], np.tile(np.eye(2), (9, 1, 1)), truths[:9])) is None


@pytest.mark.parametrize("drives", [1, 12])
def test_familiarity_passes_new_frames_of_the_same_kind_only(drives):
    random = np.random.default_rng(0)
    names = [str(number % drives) for number in range(240)]
    judge = OodDetector(fit_familiarity(random.normal(size=(240, 16)), names))
    assert {judge(50, row).state for row in random.normal(size=(100, 16))} == {"ok"}
    assert {judge(50, row).state for row in random.normal(3, size=(100, 16))} == {"degraded"}
    assert OodDetector(None)(50, np.zeros(16)) == (None, "degraded")
