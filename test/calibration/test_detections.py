import numpy as np
import pytest
from scipy.special import expit
from support import SEEDS

from udet_ros.calibration.detections import EdgeFit, default_cut, fit_scores


@pytest.mark.parametrize("seed", SEEDS)
def test_edges_undo_a_power_law_and_find_correlations(seed):
    random, correlations = np.random.default_rng(seed), np.eye(4)
    correlations[0, 2] = correlations[2, 0] = 0.6
    claimed = random.normal(-3, 0.6, (3000, 4))
    errors = random.multivariate_normal(np.zeros(4), correlations, 3000) * np.exp(claimed + 0.25)
    problem = EdgeFit(
        {"learned": claimed}, errors, np.zeros(3000, int), ["Car", "Unseen"], np.ones(3000)
    )
    fit = problem.cross_validated(np.arange(3000) % 2)
    assert fit["edge_weights"]["learned"] == pytest.approx(2, abs=0.07)
    np.testing.assert_allclose(fit["edge_biases"], 0.5, atol=0.25)
    np.testing.assert_allclose(fit["correlations"], correlations, atol=0.06)
    assert fit["class_edge_biases"]["Unseen"] == pytest.approx(0, abs=0.01)


def test_scores_become_probabilities_and_a_rare_class_stays_near_the_pool():
    random = np.random.default_rng(0)
    logits, class_ids = random.normal(0, 2, 4000), (np.arange(4000) < 3).astype(int)
    correct = (random.random(4000) < expit(1.5 * logits - 1)) | (class_ids == 1)
    fit = fit_scores({"logit": logits}, correct, class_ids, ["Car", "Rare"], np.ones(4000))
    assert fit["score_weights"]["logit"] == pytest.approx(1.5, abs=0.1)
    np.testing.assert_allclose(list(fit["class_score_biases"].values()), -1, atol=0.2)


def test_the_default_cut_serves_the_weakest_class_and_never_exceeds_0_3():
    scores = np.concatenate([np.linspace(0.6, 1, 1000), np.linspace(0.2, 0.6, 40)])
    class_ids = (np.arange(1040) >= 1000).astype(int)
    assert default_cut(scores, class_ids, np.ones(1040)) == 0.21
    assert default_cut(scores[:1000], class_ids[:1000], np.ones(1000)) == 0.3
