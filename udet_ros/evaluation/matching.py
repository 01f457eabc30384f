"""Which detections are right, for the uncertainty figures and for calibration."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from udet_ros.io.kitti_labels import UNSCORED, Annotations
from udet_ros.structures.boxes import ious, shares_inside
from udet_ros.structures.detections import Detections
from udet_ros.utils.arrays import Bools, Ints

MIN_OVERLAP = 0.5
UNMATCHED = -1


class Matches(NamedTuple):
    """The verdict on N detections."""

    labels: Ints
    """N indices into the frame's labels, or `UNMATCHED`."""
    judged: Bools
    """N: false for an unmatched detection that lies mostly in an unscored region."""


def match(detections: Detections, classes: Sequence[str], labels: Annotations) -> Matches:
    """Give each label to the best-scoring detection of its class that has an IoU over 0.5."""
    names = np.char.lower(np.array(classes))[detections.class_ids]
    overlaps = ious(detections.boxes, labels.boxes) * (names[:, None] == labels.names)
    taken = np.full(len(detections), UNMATCHED)
    for index in np.argsort(-detections.scores, kind="stable"):
        if overlaps[index].max(initial=0) > MIN_OVERLAP:
            taken[index] = overlaps[index].argmax()
            overlaps[:, taken[index]] = 0
    unscored = shares_inside(detections.boxes, labels.boxes[labels.named(UNSCORED)])
    return Matches(taken, (taken != UNMATCHED) | ~(unscored > 0.5).any(axis=1))


def as_objects(detections: Detections, classes: Sequence[str]) -> Annotations:
    """Return detections as a result file would hold them."""
    names = [classes[class_id] for class_id in detections.class_ids]
    return Annotations.flat(names, detections.boxes, detections.scores)
