"""Suppression that keeps what it suppresses: overlapping boxes are observations of one object."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from udet_ros.arrays import Bools, Floats, Ints
from udet_ros.boxes import edge_scales, ious, shares_inside

MAX_OBJECTS = 300
OVERLAP = 0.5
"""The IoU above which two boxes are the same object, whatever their classes."""

_BORDER_PX = 1.0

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
    at_border: Bools
    """N x 4: the edges at which the image ends."""
    covered: Floats
    """N: the largest share of the box that lies inside a more probable object's."""
    covering: Floats
    """N: the largest share of a more probable object's box that lies inside this one."""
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


def cluster(candidates: Candidates, size: tuple[int, int]) -> Clusters:
    """Group candidates of positive size around those that survive greedy suppression.

    `size` is the width and height of the image, to which the boxes have been clipped.
    """
    boxes, probabilities = candidates.boxes, candidates.probabilities
    scores = probabilities.max(axis=1)
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    kept = cv2.dnn.NMSBoxes(rectangles.tolist(), scores.tolist(), 0, OVERLAP)
    leaders = np.array(kept, dtype=int).reshape(-1)[:MAX_OBJECTS]

    overlaps = ious(boxes[leaders], boxes)
    members = (overlaps > OVERLAP) & (overlaps == overlaps.max(axis=0, initial=0))
    supports = members.sum(axis=1)
    weights = members * (scores * scores)
    weights /= weights.sum(axis=1, keepdims=True)
    means, box_spreads = _moments(weights, boxes)
    shares = shares_inside(means, means)
    return Clusters(
        boxes=means,
        probabilities=probabilities[leaders],
        supports=supports,
        at_border=np.abs(means - (0, 0, *size)) < _BORDER_PX,
        covered=np.tril(shares, -1).max(axis=1, initial=0),
        covering=np.triu(shares, 1).max(axis=0, initial=0),
        learned_box_variances=weights @ candidates.box_variances,
        learned_class_variances=candidates.class_variances[leaders],
        box_spreads=box_spreads,
        class_spreads=_moments(members / supports[:, None], probabilities)[1],
    )


def _moments(weights: Floats, values: Floats) -> tuple[Floats, Floats]:
    means = weights @ values
    return means, np.maximum(weights @ values**2 - means**2, 0)
