"""Redundancy: the boxes that non-maximum suppression drops are more observations of each object.

A cluster is a box that suppression keeps, and the B candidates that overlap it most, itself among
them. With x_i a candidate's edge in pixels, p_i a class probability, and w_i its score squared:

    edge           = sum(w_i x_i) / sum(w_i)
    edge variance  = sum(w_i (x_i - edge)^2) / sum(w_i) + (0.05 extent)^2 / B
    class variance = (var(p_i) + 1/12) / B

The last terms are priors, without which a lone box would have no variance at all.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from udet_ros.structures.boxes import edge_scales, ious
from udet_ros.structures.detections import MIN_PROBABILITY, Candidates
from udet_ros.utils.arrays import Floats, Ints

MAX_OBJECTS = 300
OVERLAP = 0.5
"""The IoU above which two boxes are the same object, whatever their classes."""

_MIN_SIDE_PX = 2
_PRIOR_EDGE_SHARE = 0.05
_PRIOR_CLASS_VARIANCE = 1 / 12  # That of a uniform distribution from 0 to 1.


@dataclass(frozen=True)
class Clusters:
    """N objects of C classes, each summarising B candidates, in the network's input pixels."""

    boxes: Floats
    """N x 4: the weighted mean of the candidates' boxes."""
    probabilities: Floats
    """N x C: those of the best candidate."""
    supports: Ints
    """N: B."""
    learned_box_variances: Floats | None
    """N x 4: the weighted mean of the candidates' learned variances."""
    learned_class_variances: Floats | None
    """N x C: those of the best candidate."""
    box_spreads: Floats
    """N x 4: the weighted variance of the candidates' edges."""
    class_spreads: Floats
    """N x C: the variance of the candidates' probabilities. Over B, it is the paper's Eq. 5."""
    coverages: Floats | None = None
    """N: the mean over each box of the source's probability that a road user is there."""

    @property
    def class_ids(self) -> Ints:
        """N: the most probable class."""
        class_ids: Ints = self.probabilities.argmax(axis=1)
        return class_ids

    @property
    def redundant_box_variances(self) -> Floats:
        """N x 4: the edge variance above, in pixels squared."""
        prior = (_PRIOR_EDGE_SHARE * edge_scales(self.boxes)) ** 2
        return self.box_spreads + prior / self.supports[:, None]

    @property
    def redundant_class_variances(self) -> Floats:
        """N x C: the class variance above."""
        return (self.class_spreads + _PRIOR_CLASS_VARIANCE) / self.supports[:, None]


def foreground(candidates: Candidates, size: tuple[int, int]) -> Candidates:
    """Clip boxes to an image of this width and height, and drop background and slivers."""
    likely = np.flatnonzero(candidates.probabilities.max(axis=1) >= MIN_PROBABILITY)
    boxes = np.minimum(np.maximum(candidates.boxes[likely], 0.0), (*size, *size), dtype=float)
    solid = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= _MIN_SIDE_PX
    kept = likely[solid]
    probabilities, box_variances, class_variances = (
        None if field is None else field[kept].astype(float) for field in candidates[1:]
    )
    assert probabilities is not None
    return Candidates(boxes[solid], probabilities, box_variances, class_variances)


def cluster(candidates: Candidates) -> Clusters:
    """Group candidates of positive size around those that non-maximum suppression keeps."""
    boxes, probabilities, box_variances, class_variances = candidates
    scores = probabilities.max(axis=1)
    keep = nms(boxes, scores)[:MAX_OBJECTS]
    members, supports = _memberships(boxes, keep)
    starts = supports.cumsum() - supports

    def totals(values: Floats) -> Floats:
        """Sum K rows over each cluster. A matrix product would wake BLAS's threads."""
        return np.add.reduceat(values[members], starts)

    weights = scores[:, None] ** 2
    total_weights = totals(weights)

    def weighted_mean(values: Floats) -> Floats:
        return totals(weights * values) / total_weights

    def mean(values: Floats) -> Floats:
        return totals(values) / supports[:, None]

    edges = weighted_mean(boxes)
    return Clusters(
        boxes=edges,
        probabilities=probabilities[keep],
        supports=supports,
        learned_box_variances=None if box_variances is None else weighted_mean(box_variances),
        learned_class_variances=None if class_variances is None else class_variances[keep],
        box_spreads=np.maximum(weighted_mean(boxes**2) - edges**2, 0),
        class_spreads=np.maximum(mean(probabilities**2) - mean(probabilities) ** 2, 0),
    )


def nms(boxes: Floats, scores: Floats) -> Ints:
    """Return the indices of the N x 4 boxes that greedy suppression keeps, best first."""
    rectangles = np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)
    return np.array(cv2.dnn.NMSBoxes(rectangles.tolist(), scores.tolist(), 0, OVERLAP), dtype=int)


def _memberships(boxes: Floats, keep: Ints) -> tuple[Ints, Ints]:
    """Return the indices of the clusters' members, cluster by cluster, and each cluster's count."""
    if not len(keep):
        return np.zeros(0, int), np.zeros(0, int)
    rough = boxes.astype(np.float32)
    overlaps = ious(rough, rough[keep])
    nearest = overlaps.argmax(axis=1)
    members = np.flatnonzero(overlaps[np.arange(len(boxes)), nearest] > OVERLAP)
    members = members[np.argsort(nearest[members], kind="stable")]
    return members, np.bincount(nearest[members], minlength=len(keep))
