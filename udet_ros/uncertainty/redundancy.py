"""Suppression that keeps what it suppresses: overlapping boxes are observations of one object."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from udet_ros.structures.boxes import edge_scales, ious
from udet_ros.utils.arrays import Floats, Ints

MAX_OBJECTS = 300
OVERLAP = 0.5
"""The IoU above which two boxes are the same object, whatever their classes."""

# A lone box has no spread. Each object starts with one imagined observation this far out.
_PRIOR_EDGE_SHARE = 0.05
_PRIOR_CLASS_VARIANCE = 1 / 12  # That of a probability about which nothing is known.


class Candidates(NamedTuple):
    """The network's K best predictions, in its input pixels, for C classes."""

    boxes: Floats
    """K x 4."""
    probabilities: Floats
    """K x C."""
    box_variances: Floats
    """K x 4, learned. K x 0 for a network without variance outputs."""
    class_variances: Floats
    """K x C, learned. K x 0 for a network without variance outputs."""


@dataclass(frozen=True)
class Clusters:
    """N objects, each with the evidence of the B candidates that saw it."""

    boxes: Floats
    """N x 4: the weighted mean of the candidates' boxes."""
    probabilities: Floats
    """N x C: those of the best candidate."""
    supports: Ints
    """N: B."""
    learned_box_variances: Floats
    """N x 4 (or 0): the weighted mean of the candidates' learned variances."""
    learned_class_variances: Floats
    """N x C (or 0): those of the best candidate."""
    box_spreads: Floats
    """N x 4: the weighted variance of the candidates' edges."""
    class_spreads: Floats
    """N x C: the variance of the candidates' probabilities. Over B, it is the paper's Eq. 5."""

    @property
    def class_ids(self) -> Ints:
        """N: the most probable class."""
        class_ids: Ints = self.probabilities.argmax(axis=1)
        return class_ids

    @property
    def redundant_box_variances(self) -> Floats:
        """N x 4: the spread plus a prior that fades with support, so never zero."""
        prior = (_PRIOR_EDGE_SHARE * edge_scales(self.boxes)) ** 2
        return self.box_spreads + prior / self.supports[:, None]

    @property
    def redundant_class_variances(self) -> Floats:
        """N x C: Eq. 5 with the prior added, so never zero."""
        return (self.class_spreads + _PRIOR_CLASS_VARIANCE) / self.supports[:, None]


def cluster(candidates: Candidates) -> Clusters:
    """Group candidates of positive size around those that survive greedy suppression."""
    boxes, probabilities = candidates.boxes, candidates.probabilities
    scores = probabilities.max(axis=1)
    leaders = suppress(boxes, scores)[:MAX_OBJECTS]
    rough = boxes.astype(np.float32)
    overlaps = ious(rough, rough[leaders])
    owners = overlaps.argmax(axis=1) if len(leaders) else leaders
    members = np.flatnonzero(overlaps[np.arange(len(owners)), owners] > OVERLAP)
    members = members[np.argsort(owners[members], kind="stable")]
    supports = np.bincount(owners[members], minlength=len(leaders))

    def totals(*parts: Floats) -> Floats:
        """Sum columns over each object's members. A matrix product would wake BLAS's threads."""
        return np.add.reduceat(np.concatenate(parts, axis=1)[members], supports.cumsum() - supports)

    weights, classes = scores[:, None] ** 2, probabilities.shape[1]
    sums = totals(weights, weights * boxes, weights * boxes**2, weights * candidates.box_variances)
    edges = sums[:, 1:] / sums[:, :1]
    means, chances = edges[:, :4], totals(probabilities, probabilities**2) / supports[:, None]
    return Clusters(
        boxes=means,
        probabilities=probabilities[leaders],
        supports=supports,
        learned_box_variances=edges[:, 8:],
        learned_class_variances=candidates.class_variances[leaders],
        box_spreads=np.maximum(edges[:, 4:8] - means**2, 0),
        class_spreads=np.maximum(chances[:, classes:] - chances[:, :classes] ** 2, 0),
    )


def suppress(boxes: Floats, scores: Floats) -> Ints:
    """Return the indices of the N x 4 boxes that survive greedy suppression, best first."""
    rectangles = np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)
    return np.array(cv2.dnn.NMSBoxes(rectangles.tolist(), scores.tolist(), 0, OVERLAP), dtype=int)
