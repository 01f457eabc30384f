"""Fitting the score as a probability of being right, and choosing the default cut."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from udet_ros.calibration.regression import regress
from udet_ros.evaluation.summary import LOWEST_CUT
from udet_ros.structures.calibration import ScoreFeature
from udet_ros.utils.arrays import Bools, Floats, Ints

_KEPT_RECALL = 0.97
"""The promise is 95% on other drives, so some of the allowance is held back."""
_HIGHEST_CUT = 0.5
_MIN_CLASS_HITS = 20


def fit_scores(
    features: dict[ScoreFeature, Floats], correct: Bools, class_ids: Ints, classes: Sequence[str]
) -> dict[str, Any]:
    """Return the score fields of a `Calibration`, by logistic regression over N detections."""

    def loss(logits: Floats) -> tuple[Floats, Floats]:
        return np.logaddexp(0, logits) - correct * logits, expit(logits) - correct

    fit = regress(np.column_stack(list(features.values())), [class_ids], [len(classes)], loss)
    scores = expit(fit.predictions)
    biases = (fit.intercept + fit.offsets[0]).tolist()
    return {
        "score_weights": dict(zip(features, fit.weights.tolist(), strict=True)),
        "class_score_biases": dict(zip(classes, biases, strict=True)),
        "min_score": default_cut(scores[correct], class_ids[correct]),
    }


def default_cut(hit_scores: Floats, class_ids: Ints) -> float:
    """Return the highest cut that keeps nearly all the recall of `LOWEST_CUT`, in every class."""
    reached = hit_scores >= LOWEST_CUT
    groups = [hit_scores[reached & (class_ids == number)] for number in np.unique(class_ids)]
    cuts = [
        np.quantile(group, 1 - _KEPT_RECALL, method="lower")
        for group in [*groups, hit_scores[reached]]
        if len(group) >= _MIN_CLASS_HITS
    ]
    return float(np.clip(np.floor(100 * min(cuts, default=0)) / 100, LOWEST_CUT, _HIGHEST_CUT))
