"""How well scores and class variances tell true detections from false ones."""

import math

import numpy as np

from udet_ros.evaluation.box_figures import mean
from udet_ros.evaluation.samples import Samples
from udet_ros.utils.arrays import Bools, Floats

PAPER_LOSS = 0.015
"""The share of true positives that the paper's cut-off loses."""
_MIN_PROBABILITY = 0.3
_MIN_RELIABILITY_SCORE = 0.1
_BINS = 10


def confident(samples: Samples) -> Samples:
    """Return the detections that figures about rejection take."""
    return samples[samples.probabilities >= _MIN_PROBABILITY]


def cut_losing(confidences: Floats, correct: Bools, loss: float) -> float:
    """Return the highest cut below which at most this share of true positives lies."""
    true = np.sort(confidences[correct])
    return float(true[int(loss * len(true))]) if len(true) else math.nan


def rejection(confidences: Floats, correct: Bools, loss: float = PAPER_LOSS) -> float:
    """Return the share of false positives that such a cut removes."""
    return mean((confidences[~correct] < cut_losing(confidences, correct, loss)).astype(float))


def reliability(samples: Samples) -> Floats:
    """Return, for ten bins of equal count, the mean score and the share that is right."""
    kept = samples[samples.scores >= _MIN_RELIABILITY_SCORE]
    bins = np.array_split(np.argsort(kept.scores, kind="stable"), _BINS)
    return np.array([[mean(kept.scores[at]), mean(kept.correct[at].astype(float))] for at in bins])


def calibration_error(samples: Samples) -> float:
    """Return the mean gap between those two."""
    return mean(np.abs(np.diff(reliability(samples))))


def paper_row(samples: Samples, cut: float) -> dict[str, float]:
    """Return a class's entries of the paper's Tables I and II, for a cut on class variance."""
    true, false = (
        samples.class_variances[samples.correct],
        samples.class_variances[~samples.correct],
    )
    return {
        "false_before": len(false),
        "false_after": int((false <= cut).sum()),
        "true_before": len(true),
        "true_after": int((true <= cut).sum()),
        "false_mean_variance": mean(false),
        "true_mean_variance": mean(true),
    }
