from pathlib import Path

import numpy as np
import pytest
from support import detections_of

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.evaluation import metrics
from udet_ros.evaluation.matching import match_frames
from udet_ros.evaluation.metrics import calibration_error, rejection
from udet_ros.models.ssd.architecture import KITTI_CLASSES
from udet_ros.structures.annotations import Annotations


def simulated(claimed=1.0, score_shift=0.0):
    random, frames, found = np.random.default_rng(0), [], []
    boxes = np.array([0.0, 0, 100, 100]) + 200 * np.arange(30)[:, None]
    for _ in range(100):
        deviations, scores = random.uniform(0.5, 4, 30), random.uniform(0.2, 1, 30)
        real = boxes[random.random(30) < scores - score_shift]
        frames.append(LabelledFrame("", Path(), Annotations.flat(["Car"] * len(real), real)))
        noisy = boxes + random.normal(0, deviations[:, None], (30, 4))
        found.append(detections_of(noisy, claimed * deviations, 0, scores))
    return match_frames(found, frames, KITTI_CLASSES)


def test_a_true_gaussian_scores_as_theory_says():
    true = simulated().confident_true_positives()
    scored = metrics.box_metrics(true)
    assert scored["coverage_90"] == pytest.approx(0.9, abs=0.01)
    assert scored["mahalanobis"] == pytest.approx(4, abs=0.2)
    entropy = np.log(2 * np.pi * np.e * true.covariances[:, 0, 0]).mean() / 2
    assert scored["nll"] == pytest.approx(entropy, abs=0.03)
    assert scored["nll"] < scored["size_only_nll"] - 0.1
    assert scored["energy"] < scored["size_only_energy"]


@pytest.mark.parametrize("claimed", [0.5, 2])
def test_wrong_error_bars_score_worse(claimed):
    true, wrong = (
        metrics.box_metrics(simulated(scale).confident_true_positives()) for scale in (1, claimed)
    )
    assert wrong["nll"] > true["nll"]
    assert wrong["energy"] > true["energy"]


def test_calibration_error_measures_overconfidence():
    true, overconfident = simulated(), simulated(score_shift=0.15)
    assert calibration_error(true.scores, true.correct) < 0.03
    error = calibration_error(overconfident.scores, overconfident.correct)
    assert error == pytest.approx(0.15, abs=0.03)


def test_calibration_error_adds_up_gaps_of_both_signs_from_a_score_of_a_tenth():
    scores = np.repeat([0.05, 0.2, 0.9], 50)
    assert calibration_error(scores, scores < 0.5) == pytest.approx((0.8 + 0.9) / 2)


def test_rejection_never_loses_more_than_its_share_of_true_positives():
    confidences = np.concatenate([np.arange(200.0), [-1, 2.5, 3, 50]])
    assert rejection(confidences, np.arange(204) < 200) == 0.5
