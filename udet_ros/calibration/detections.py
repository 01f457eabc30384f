"""Fitting one method's score, default score cut, box covariance and outer boxes.

With the features f of `uncertainty.estimates`, and an offset for each class:

    logit(score) = w . f + offset                  by logistic regression on being a true positive
    log(variance / extent^2) = v . f + offset      by Gaussian likelihood of each edge's error

An edge's extent is the box's width or height. The second model has an offset for each edge too,
and its features are mostly logs, so it undoes any power law in the variances that it is given.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from udet_ros.calibration.fitting import (
    Grouping,
    drive_folds,
    log_loss,
    regress,
    sample_weights,
    weighted_quantile,
)
from udet_ros.calibration.miss_map import fit_miss_map
from udet_ros.datasets.frames import LabelledFrame, sequences
from udet_ros.detector import RawOutput
from udet_ros.evaluation.matching import LOWEST_CUT, MatchedDetections, match_frames
from udet_ros.structures.boxes import edge_scales
from udet_ros.structures.calibration import (
    UNCALIBRATED,
    EdgeFeature,
    Method,
    MethodCalibration,
    ScoreFeature,
)
from udet_ros.structures.detections import Detections
from udet_ros.structures.gaussians import deviations, squared_distances
from udet_ros.uncertainty.estimates import edge_features, estimate, score_features
from udet_ros.uncertainty.outer_boxes import nonconformity
from udet_ros.utils.arrays import Bools, Floats, Ints
from udet_ros.utils.errors import UdetError

MIN_TRUE_POSITIVES = 100
HIGHEST_CUT = 0.3

_KEPT_RECALL = 0.97
"""The promise is 95% on other drives, so some of the allowance is held back."""
_MIN_CLASS_TRUE_POSITIVES = 20
_CORRELATION_PRIOR = 20
"""Imagined detections with independent edges. They keep the matrix positive definite."""
_CLIPPED_DEVIATIONS = 4.0
_MAX_SHIFT, _SHIFT_PRIOR = 0.2, 50
"""A share of the extent at which errors are clipped, and imagined detections with none."""
_HELD_OUT_POWER = 0.5
"""Errors on held-out drives exceed the fitted variances, which grow by this power of the excess.
It lies mostly in the tails, so the whole of it would make 90% intervals over-cover."""

_CONFIDENCES = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.925, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999)

_UNUSED_FEATURES: dict[Method, set[str]] = {
    "attenuation": {"redundancy", "support"},
    "redundancy": {"learned"},
    "fused": set(),
    "size_and_score": {"learned", "redundancy", "support", "disagreement"},
}


def fit_method(
    method: Method,
    frames: Sequence[LabelledFrame],
    outputs: Sequence[RawOutput],
    classes: Sequence[str],
    *,
    remove_bias: bool = False,
) -> MethodCalibration:
    """Fit the score, the covariance of confident true positives, and what follows from both.

    `remove_bias` is for a network that learned from labels that are drawn in another way.
    """

    def found_under(calibration: MethodCalibration) -> list[Detections]:
        return [estimate(o.clusters, method, calibration, classes, o.letterbox) for o in outputs]

    def matched_under(calibration: MethodCalibration) -> MatchedDetections:
        return match_frames(found_under(calibration), frames, classes)

    edges = [edge_features(output.clusters) for output in outputs]
    scores = [score_features(o.clusters, part) for o, part in zip(outputs, edges, strict=True)]

    matched = matched_under(UNCALIBRATED[method])
    _require_true_positives(int(matched.correct.sum()), len(frames), classes)
    fields: dict[str, Any] = {}
    if remove_bias:
        true = matched.confident_true_positives()
        fields["edge_shifts"] = fit_shifts(true, classes, sample_weights(frames, true.frame_ids))
        matched = matched_under(UNCALIBRATED[method].updated(**fields))
    fields |= fit_scores(
        _gather(scores, method, matched.detection_ids),
        matched.correct,
        matched.class_ids,
        classes,
        sample_weights(frames, matched.frame_ids),
    )

    # The new scores change which detection takes each label.
    matched = matched_under(MethodCalibration.checked(dict(UNCALIBRATED[method]) | fields, method))
    reached = matched[matched.correct & (matched.scores >= LOWEST_CUT)]
    fields["min_score"] = default_cut(
        reached.scores, reached.label_class_ids, sample_weights(frames, reached.frame_ids)
    )

    true = matched.confident_true_positives()
    _require_true_positives(len(true), len(frames), classes)
    edge_fit = EdgeFit(
        _gather(edges, method, true.detection_ids),
        true.errors / edge_scales(true.boxes),
        true.class_ids,
        classes,
        sample_weights(frames, true.frame_ids),
    )
    folds = drive_folds(sequences(frames))[true.frame_ids]
    calibration = MethodCalibration.checked(fields | edge_fit.cross_validated(folds), method)

    found = found_under(calibration)
    matched = match_frames(found, frames, classes)
    published = matched[matched.correct & (matched.scores >= calibration.min_score)]
    margins = conformal_margins(
        nonconformity(published.errors, deviations(published.covariances)),
        sample_weights(frames, published.frame_ids),
    )
    return calibration.updated(
        outer_margins=margins, **fit_miss_map(frames, outputs, found, classes)
    )


def conformal_margins(needed: Floats, weights: Floats) -> dict[float, float]:
    """Return the margin for each confidence that N true positives are enough to vouch for.

    `needed` is their `nonconformity`, and `weights` have a mean of 1. A new detection is taken to
    need more than any of them, which gives the ceil((N + 1) c)-th smallest for equal weights.
    """
    needed, weights = np.append(needed, np.inf), np.append(weights, 1)
    margins = {level: weighted_quantile(needed, weights, level) for level in _CONFIDENCES}
    return {level: max(margin, 0) for level, margin in margins.items() if margin < np.inf}


def fit_shifts(
    true: MatchedDetections, classes: Sequence[str], weights: Floats
) -> dict[str, list[float]]:
    """Return each class's mean errors of N true positives, shrunk toward zero if they are few."""
    errors = (true.errors / edge_scales(true.boxes)).clip(-_MAX_SHIFT, _MAX_SHIFT)
    shifts = {}
    for number in np.unique(true.class_ids):
        rows = true.class_ids == number
        mean = weights[rows] @ errors[rows] / (weights[rows].sum() + _SHIFT_PRIOR)
        shifts[classes[number]] = mean.tolist()
    return shifts


def fit_scores(
    features: Mapping[ScoreFeature, Floats],
    correct: Bools,
    class_ids: Ints,
    classes: Sequence[str],
    weights: Floats,
) -> dict[str, Any]:
    """Return the score fields of a `MethodCalibration`, fitted to N detections."""
    columns = np.column_stack(list(features.values()))
    fit = regress(columns, [Grouping(class_ids, len(classes))], log_loss(correct), weights)
    biases = fit.intercept + fit.offsets[0]
    return {
        "score_weights": dict(zip(features, fit.coefficients.tolist(), strict=True)),
        "class_score_biases": dict(zip(classes, biases.tolist(), strict=True)),
    }


def default_cut(scores: Floats, class_ids: Ints, weights: Floats) -> float:
    """Return the highest cut that keeps 97% of these N true positives, in every class.

    It is in whole hundredths, from `LOWEST_CUT` to `HIGHEST_CUT`.
    """
    groups = [class_ids == number for number in np.unique(class_ids)]
    cuts = [
        weighted_quantile(scores[rows], weights[rows], 1 - _KEPT_RECALL)
        for rows in [*groups, np.ones(len(scores), bool)]
        if rows.sum() >= _MIN_CLASS_TRUE_POSITIVES
    ]
    return float(np.clip(np.floor(100 * min(cuts, default=0)) / 100, LOWEST_CUT, HIGHEST_CUT))


@dataclass(frozen=True)
class EdgeFit:
    """Fits the edge fields of a `MethodCalibration` to N true positives."""

    features: Mapping[EdgeFeature, Floats]
    """N x 4 values of each."""
    errors: Floats
    """N x 4, as shares of the boxes' extents."""
    class_ids: Ints
    classes: Sequence[str]
    weights: Floats

    def cross_validated(self, folds: Ints) -> dict[str, Any]:
        """Fit to all, and widen the variances for what they fall short by on held-out folds."""
        fields, distances = self._fit(np.ones(len(folds), bool))
        for fold in np.unique(folds):
            held_out = folds == fold
            if (~held_out).sum() >= MIN_TRUE_POSITIVES // 2:
                distances[held_out] = self._fit(~held_out)[1][held_out]
        excess = max(float(np.average(distances, weights=self.weights)) / 4, 1)
        biases = np.add(fields["edge_biases"], _HELD_OUT_POWER * np.log(excess))
        return fields | {"edge_biases": biases.tolist()}

    def _fit(self, rows: Bools) -> tuple[dict[str, Any], Floats]:
        """Fit to some rows. Return the fields, and all N squared Mahalanobis distances."""
        features = np.stack(list(self.features.values()), axis=-1)
        squares, weights = self.errors[rows].ravel() ** 2, self.weights[rows]

        def gaussian_nll(log_variances: Floats) -> tuple[Floats, Floats, Floats]:
            ratios = squares * np.exp(-log_variances)
            return (log_variances + ratios) / 2, (1 - ratios) / 2, ratios / 2

        by_edge = Grouping(np.tile(np.arange(4), len(weights)), 4)
        by_class = Grouping(self.class_ids[rows].repeat(4), len(self.classes))
        fit = regress(
            features[rows].reshape(len(squares), -1),
            [by_edge, by_class],
            gaussian_nll,
            weights.repeat(4),
            start=float(np.log(squares.mean())),
        )
        edge_biases, class_biases = fit.intercept + fit.offsets[0], fit.offsets[1]
        log_variances = (
            features @ fit.coefficients + edge_biases + class_biases[self.class_ids, None]
        )
        standard = self.errors * np.exp(-log_variances / 2)
        correlations = _correlations(standard[rows], weights)
        fields = {
            "edge_weights": dict(zip(self.features, fit.coefficients.tolist(), strict=True)),
            "edge_biases": edge_biases.tolist(),
            "class_edge_biases": dict(zip(self.classes, class_biases.tolist(), strict=True)),
            "correlations": correlations.tolist(),
        }
        return fields, squared_distances(standard, correlations[None])


def _correlations(standard_errors: Floats, weights: Floats) -> Floats:
    """Return the 4 x 4 correlations of N x 4 errors, each in deviations of its own edge."""
    clipped = standard_errors.clip(-_CLIPPED_DEVIATIONS, _CLIPPED_DEVIATIONS)
    moments = (clipped.T * weights) @ clipped + _CORRELATION_PRIOR * np.eye(4)
    correlations = moments / np.sqrt(np.outer(moments.diagonal(), moments.diagonal()))
    return np.asarray((correlations + correlations.T) / 2)


def _gather[Name: str](
    by_frame: Sequence[Mapping[Name, Floats]], method: Method, detection_ids: Ints
) -> dict[Name, Floats]:
    """Return the features that the method uses, for some of all the frames' detections."""
    return {
        name: np.concatenate([features[name] for features in by_frame])[detection_ids]
        for name in by_frame[0]
        if name not in _UNUSED_FEATURES[method]
    }


def _require_true_positives(count: int, frames: int, classes: Sequence[str]) -> None:
    if count < MIN_TRUE_POSITIVES:
        raise UdetError(
            f"too few true detections to calibrate: {count} in {frames} frames, and "
            f"{MIN_TRUE_POSITIVES} are needed. Label more frames, and check that labels use the "
            f"names {', '.join(classes)}"
        )
