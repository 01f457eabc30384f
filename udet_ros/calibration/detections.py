"""Fitting one method's scores and box covariances."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from scipy.special import expit

from udet_ros.calibration.fitting import drive_folds, regress
from udet_ros.datasets.frames import LabelledFrame
from udet_ros.detector import RawOutput
from udet_ros.evaluation.matching import LOWEST_CUT, Samples, judge
from udet_ros.evaluation.metrics import mahalanobis
from udet_ros.structures.boxes import edge_scales
from udet_ros.structures.calibration import (
    UNCALIBRATED,
    EdgeFeature,
    Method,
    MethodCalibration,
    ScoreFeature,
)
from udet_ros.uncertainty.estimates import edge_features, estimate, score_features
from udet_ros.utils.arrays import Bools, Floats, Ints
from udet_ros.utils.errors import UdetError

_KEPT_RECALL = 0.97
"""The promise is 95% on other drives, so some of the allowance is held back."""
_HIGHEST_CUT = 0.5
_MIN_CLASS_HITS = 20


def fit_scores(
    features: dict[ScoreFeature, Floats], correct: Bools, class_ids: Ints, classes: Sequence[str]
) -> dict[str, Any]:
    """Return the score fields of a `MethodCalibration`, by logistic regression on N detections."""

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


_CORRELATION_PRIOR = 20
"""Imagined detections with independent edges. They keep the matrix positive definite."""
_CLIPPED_DEVIATIONS = 4.0


def fit_edges(
    features: dict[EdgeFeature, Floats], errors: Floats, class_ids: Ints, classes: Sequence[str]
) -> dict[str, Any]:
    """Return the edge fields of a `MethodCalibration`, by maximum Gaussian likelihood.

    The log of a variance is linear in the features, so any power law of them is undone.

    Args:
        features: N x 4 values of each feature.
        errors: N x 4 errors, as shares of the boxes' extents.
        class_ids: N indices into `classes`.
        classes: The class names.
    """
    squares = errors.ravel() ** 2

    def loss(log_variances: Floats) -> tuple[Floats, Floats]:
        ratios = squares * np.exp(-log_variances)
        return (log_variances + ratios) / 2, (1 - ratios) / 2

    fit = regress(
        np.column_stack([values.ravel() for values in features.values()]),
        [np.tile(np.arange(4), len(errors)), np.repeat(class_ids, 4)],
        [4, len(classes)],
        loss,
        start=float(np.log(squares.mean())),
    )
    standard = errors * np.exp(-fit.predictions.reshape(-1, 4) / 2)
    standard = standard.clip(-_CLIPPED_DEVIATIONS, _CLIPPED_DEVIATIONS)
    moments = standard.T @ standard + _CORRELATION_PRIOR * np.eye(4)
    correlations = moments / np.sqrt(np.outer(moments.diagonal(), moments.diagonal()))
    return {
        "edge_weights": dict(zip(features, fit.weights.tolist(), strict=True)),
        "edge_biases": (fit.intercept + fit.offsets[0]).tolist(),
        "class_edge_biases": dict(zip(classes, fit.offsets[1].tolist(), strict=True)),
        "correlations": ((correlations + correlations.T) / 2).tolist(),
    }


MIN_HITS = 100
_HELD_OUT_SHARE = 0.5
"""A fit is too sure of itself on new drives. Variances grow by this power of the excess on drives
left out. The excess is mostly in the tails, so all of it would make 90% intervals over-cover."""

_Name = TypeVar("_Name", bound=str)
_UNUSED: dict[Method, set[str]] = {
    "attenuation": {"redundancy", "support"},
    "redundancy": {"learned"},
    "fused": set(),
}


def fit_method(
    method: Method,
    frames: Sequence[LabelledFrame],
    seen: Sequence[RawOutput],
    classes: Sequence[str],
) -> MethodCalibration:
    """Fit the score, and then the covariance of the detections that score well."""

    def judged(calibration: MethodCalibration) -> Samples:
        found = [estimate(e.clusters, method, calibration, classes, e.letterbox.zoom) for e in seen]
        return judge(frames, found, classes)

    def pooled(parts: list[dict[_Name, Floats]], rows: Samples) -> dict[_Name, Floats]:
        return {
            name: np.concatenate([part[name] for part in parts])[rows.origins]
            for name in parts[0]
            if name not in _UNUSED[method]
        }

    edges = [edge_features(evidence.clusters) for evidence in seen]
    scores = [score_features(e.clusters, part) for e, part in zip(seen, edges, strict=True)]
    rows = judged(UNCALIBRATED[method])
    _require_hits(int(rows.correct.sum()), len(frames), classes)
    fields = fit_scores(pooled(scores, rows), rows.correct, rows.class_ids, classes)

    rows = judged(MethodCalibration.checked(dict(UNCALIBRATED[method]) | fields, method))
    hits = rows.hits
    _require_hits(len(hits), len(frames), classes)

    def fitted(part: Samples) -> MethodCalibration:
        errors = part.errors / edge_scales(part.boxes)
        return MethodCalibration.checked(
            fields | fit_edges(pooled(edges, part), errors, part.class_ids, classes), method
        )

    calibration, folds = fitted(hits), drive_folds([frame.drive for frame in frames])
    distances = 0.0
    for fold in np.unique(folds[hits.frames]):
        others = hits[folds[hits.frames] != fold]
        held = judged(fitted(others) if len(others) >= MIN_HITS // 2 else calibration).hits
        held = held[folds[held.frames] == fold]
        distances += mahalanobis(held) * len(held)
    widening = _HELD_OUT_SHARE * np.log(max(distances / (4 * len(hits)), 1))
    biases = np.add(calibration.edge_biases, widening).tolist()
    return MethodCalibration.checked(dict(calibration) | {"edge_biases": biases}, method)


def _require_hits(hits: int, frames: int, classes: Sequence[str]) -> None:
    if hits < MIN_HITS:
        raise UdetError(
            f"too few true detections to calibrate: {hits} in {frames} frames, and {MIN_HITS} are "
            f"needed. Label more frames, and check that labels use the names {', '.join(classes)}"
        )
