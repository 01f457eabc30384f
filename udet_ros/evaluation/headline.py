"""The headline figures, with intervals from resampling whole drives."""

from collections.abc import Sequence

import numpy as np

from udet_ros.evaluation.average_precision import MatchStatistics, average_precision
from udet_ros.evaluation.box_figures import coverage, mahalanobis, nll_gain
from udet_ros.evaluation.samples import Samples
from udet_ros.evaluation.score_figures import calibration_error, confident, rejection
from udet_ros.utils.arrays import Ints

_RESAMPLES = 200


def figures(samples: Samples, tallies: dict[str, list[MatchStatistics]]) -> dict[str, float]:
    """Return the headline figures. AP is in percent and the other shares are of 1."""
    hits, sure = samples.hits, confident(samples)
    by_score = rejection(sure.scores, sure.correct)
    by_probability = rejection(sure.probabilities, sure.correct)
    return {f"ap_{name}": average_precision(parts) for name, parts in tallies.items()} | {
        "rejection": by_score,
        "raw_rejection": by_probability,
        "rejection_gain": by_score - by_probability,
        "coverage_90": coverage(hits),
        "mahalanobis": mahalanobis(hits),
        "nll_gain": nll_gain(hits),
        "calibration_error": calibration_error(samples),
    }


def with_intervals(
    samples: Samples, tallies: dict[str, list[MatchStatistics]], drives: Sequence[str]
) -> dict[str, dict[str, float]]:
    """Return each figure's value and 90% interval. `drives` and `tallies` are by frame."""
    drive_of = np.unique(drives, return_inverse=True)[1]
    random, count = np.random.default_rng(0), drive_of.max() + 1

    def repeated(weights: Ints) -> Ints:
        return np.repeat(np.arange(len(weights)), weights)

    def resample() -> list[float]:
        weights = np.bincount(random.integers(count, size=count), minlength=count)[drive_of]
        chosen = {name: [parts[i] for i in repeated(weights)] for name, parts in tallies.items()}
        return list(figures(samples[repeated(weights[samples.frames])], chosen).values())

    draws = np.array([resample() for _ in range(_RESAMPLES)]).T
    table = {}
    for (name, value), column in zip(figures(samples, tallies).items(), draws, strict=True):
        known = column[np.isfinite(column)]
        low, high = np.quantile(known, [0.05, 0.95]) if count > 1 and len(known) else [np.nan] * 2
        table[name] = {"value": value, "low": float(low), "high": float(high)}
    return table
