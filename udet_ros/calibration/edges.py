"""Fitting box covariances to the errors of true detections."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from udet_ros.calibration.regression import regress
from udet_ros.structures.calibration import EdgeFeature
from udet_ros.utils.arrays import Floats, Ints

_CORRELATION_PRIOR = 20
"""Imagined detections with independent edges. They keep the matrix positive definite."""
_CLIPPED_DEVIATIONS = 4.0


def fit_edges(
    features: dict[EdgeFeature, Floats], errors: Floats, class_ids: Ints, classes: Sequence[str]
) -> dict[str, Any]:
    """Return the edge fields of a `Calibration`, by maximum Gaussian likelihood.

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
