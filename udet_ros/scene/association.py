"""Pairing tracks with detections, by likelihood under each detection's own covariance.

The cost of a pair is a negative log likelihood in nats:

    4 log(1 + d^2 / 4) + log(det S) / 2 - 2 log(width * height) + penalties

S is the covariance of the difference of the two boxes [px^2], and d its Mahalanobis length. This is
a Student's t with four degrees of freedom, in units of the box's size. The assignment of least
cost wins.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from udet_ros.structures.boxes import edge_scales, ious
from udet_ros.structures.detections import Detections
from udet_ros.utils.arrays import Bools, Floats, Ints

_GATE = 30.0
"""The d^2 beyond which a pair cannot match."""
_GATE_BYPASS_IOU = 0.3
"""An overlap that lets a pair through the gate, since errors have heavier tails than a Gaussian."""
_NEW_TRACK_COST = 4.0
_CLASS_COST = 2.0
_UNSEEN_COST_PER_S, _MAX_UNSEEN_COST = 4.0, 2.0
_TENTATIVE_COST = 5.0
_LOW_SCORE_COST = 5.0


class PredictedTracks(NamedTuple):
    """T tracks at the time of a frame."""

    boxes: Floats
    """T x 4, in pixels."""
    covariances: Floats
    """T x 4 x 4, in pixels squared."""
    class_probabilities: Floats
    """T x C, of each one's last detection."""
    unseen_s: Floats
    tentative: Bools


def associate(tracks: PredictedTracks, detections: Detections) -> tuple[Ints, Ints]:
    """Return the most likely pairs, as indices of tracks and of detections."""
    errors = detections.boxes - tracks.boxes[:, None]
    overlapping = ious(tracks.boxes, detections.boxes) > _GATE_BYPASS_IOU
    # If one edge alone is beyond the gate then so is d^2, so most pairs need no matrix inverse.
    variances = tracks.covariances.diagonal(axis1=1, axis2=2)[:, None]
    edges_in_gate = (errors**2 < _GATE * (variances + detections.edge_deviations**2)).all(axis=2)
    rows, columns = np.nonzero(overlapping | edges_in_gate)

    errors = errors[rows, columns]
    covariances = tracks.covariances[rows] + detections.box_covariances[columns]
    squared = (errors * np.linalg.solve(covariances, errors[..., None])[..., 0]).sum(axis=1)
    class_similarities = (
        _unit(tracks.class_probabilities)[rows] * _unit(detections.class_probabilities)[columns]
    ).sum(axis=1)
    costs = (
        4 * np.log1p(squared / 4)
        + np.linalg.slogdet(covariances).logabsdet / 2
        - np.log(edge_scales(detections.boxes)).sum(axis=1)[columns]
        + _CLASS_COST * (1 - class_similarities)
        + np.minimum(_UNSEEN_COST_PER_S * tracks.unseen_s[rows], _MAX_UNSEEN_COST)
        + np.where(tracks.tentative[rows], _TENTATIVE_COST, 0)
        - _LOW_SCORE_COST * np.log(detections.scores[columns] + 1e-3)
    )
    allowed = ((squared < _GATE) | overlapping[rows, columns]) & (costs < _NEW_TRACK_COST)

    savings = np.zeros(overlapping.shape)
    savings[rows, columns] = np.where(allowed, _NEW_TRACK_COST - costs, 0)
    rows, columns = linear_sum_assignment(savings, maximize=True)
    paired = savings[rows, columns] > 0
    return rows[paired], columns[paired]


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
