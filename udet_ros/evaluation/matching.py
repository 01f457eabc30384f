"""Matching detections to labels, for both calibration and the metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.structures.annotations import UNSCORED, Annotations
from udet_ros.structures.boxes import ious, shares_inside
from udet_ros.structures.detections import Detections
from udet_ros.utils.arrays import Bools, Floats, Ints

MIN_OVERLAP = 0.5
UNMATCHED = -1
LOWEST_CUT = 0.05
"""The default score cut is judged by how much it keeps of the recall that this one reaches."""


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


BOX_SCORE = 0.3
"""Figures about boxes take the true detections that score at least this."""


@dataclass(frozen=True)
class Samples:
    """N detections that are either right or wrong. Indexing selects from every field."""

    origins: Ints
    """Each one's place among all the frames' detections, judged or not."""
    frames: Ints
    class_ids: Ints
    scores: Floats
    probabilities: Floats
    """The network's raw probability of the class."""
    class_variances: Floats
    boxes: Floats
    """N x 4, in pixels."""
    covariances: Floats
    """N x 4 x 4, in pixels squared."""
    labels: Ints
    """The index of the matched label in its frame, or `UNMATCHED`."""
    errors: Floats
    """N x 4: the box less its label's. NaN for a false positive."""
    occlusions: Floats
    """Of the label. NaN for a false positive."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: Ints | Bools) -> "Samples":
        return Samples(*(getattr(self, field.name)[selection] for field in fields(self)))

    @property
    def correct(self) -> Bools:
        """Marks of the true positives."""
        return np.asarray(self.labels != UNMATCHED)

    @property
    def hits(self) -> "Samples":
        """The true positives that figures about boxes take."""
        return self[self.correct & (self.scores >= BOX_SCORE)]


def judge(
    frames: Sequence[LabelledFrame], found: Sequence[Detections], classes: Sequence[str]
) -> Samples:
    """Match each frame's detections to its labels."""
    parts, judged = [], []
    for number, (frame, detections) in enumerate(zip(frames, found, strict=True)):
        matches = match(detections, classes, frame.objects)
        # `UNMATCHED` is -1, which takes the added last row.
        known = np.column_stack([frame.objects.boxes, frame.objects.occlusions])
        truths = np.vstack([known, np.full(5, np.nan)])[matches.labels]
        judged.append(matches.judged)
        parts.append(
            (
                np.full(len(detections), number),
                detections.class_ids,
                detections.scores,
                detections.class_probabilities.max(axis=1),
                detections.own_class_variances,
                detections.boxes,
                detections.box_covariances,
                matches.labels,
                detections.boxes - truths[:, :4],
                truths[:, 4],
            )
        )
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    return Samples(np.arange(len(columns[0])), *columns)[np.concatenate(judged)]
