"""Matching detections to labels, for both calibration and the metrics.

In order of falling score, a detection takes the free label that it overlaps most, among those that
accept its class and have an IoU over 0.5. It is then a true positive. Any other is a false
positive, unless the labels cannot tell: see `Outcome.IGNORED`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.structures.annotations import UNSCORED, road_names
from udet_ros.structures.boxes import ious, shares_inside
from udet_ros.structures.detections import CONFIDENT_SCORE, Detections
from udet_ros.utils.arrays import Bools, Floats, Ints

MIN_IOU = 0.5
UNMATCHED = -1
LOWEST_CUT = 0.05
"""The default score cut is judged by how much it keeps of the recall at this one."""

_NEAR_OVERLAP = 0.1


class Outcome(IntEnum):
    """What a detection turned out to be. A false positive is of the first kind that applies."""

    TRUE_POSITIVE = 0
    IGNORED = 1
    """Of a class that the set does not label, or unmatched and mostly in an unscored region."""
    DUPLICATE = 2
    """It matches a label that a detection with a higher score has taken."""
    WRONG_CLASS = 3
    """It has an IoU over 0.5 with a label that does not accept its class."""
    POOR_BOX = 4
    """It has an IoU over 0.1 with a label."""
    UNLABELLED_OBJECT = 5
    """It partly overlaps an unscored region, which marks objects with no label of their own."""
    BACKGROUND = 6
    """Nothing is marked there. An object that the annotators overlooked counts as this too."""


class Matches(NamedTuple):
    """How the N detections of a frame fared."""

    label_ids: Ints
    """N indices into the frame's labels, or `UNMATCHED`."""
    outcomes: Ints
    """N values of `Outcome`."""


def assign(overlaps: Floats, scores: Floats) -> Ints:
    """Match greedily on N x L IoUs. Return each detection's label, or `UNMATCHED`."""
    overlaps, label_ids = overlaps.copy(), np.full(len(scores), UNMATCHED)
    contenders = np.flatnonzero((overlaps > MIN_IOU).any(axis=1))
    for index in contenders[np.argsort(-scores[contenders], kind="stable")]:
        best = overlaps[index].argmax()
        if overlaps[index, best] > MIN_IOU:
            label_ids[index] = best
            overlaps[:, best] = 0
    return label_ids


def in_unscored_region(boxes: Floats, frame: LabelledFrame) -> Bools:
    """Mark the N x 4 boxes that lie mostly in a region such as DontCare."""
    regions = frame.objects.boxes[frame.objects.named(UNSCORED)]
    return np.asarray((shares_inside(boxes, regions) > 0.5).any(axis=1))


def match(detections: Detections, frame: LabelledFrame, classes: Sequence[str]) -> Matches:
    """Match one frame's detections to its labels."""
    labels, class_ids = frame.objects, detections.class_ids
    overlaps = ious(detections.boxes, labels.boxes)
    accepted = frame.dataset.accepts(labels.names, classes).T[class_ids]
    labelled = frame.dataset.labels(classes)[class_ids]
    eligible = np.where(accepted & labelled[:, None], overlaps, 0)
    label_ids = assign(eligible, detections.scores)
    unscored = labels.named(UNSCORED)
    nearest = overlaps[:, ~unscored].max(axis=1, initial=0)
    unscored_shares = shares_inside(detections.boxes, labels.boxes[unscored])
    rules = {
        Outcome.TRUE_POSITIVE: label_ids != UNMATCHED,
        Outcome.IGNORED: ~labelled | in_unscored_region(detections.boxes, frame),
        Outcome.DUPLICATE: (eligible > MIN_IOU).any(axis=1),
        Outcome.WRONG_CLASS: nearest > MIN_IOU,
        Outcome.POOR_BOX: nearest > _NEAR_OVERLAP,
        Outcome.UNLABELLED_OBJECT: (unscored_shares > _NEAR_OVERLAP).any(axis=1),
    }
    return Matches(label_ids, np.select(list(rules.values()), list(rules), Outcome.BACKGROUND))


def label_class_ids(frame: LabelledFrame, classes: Sequence[str]) -> Ints:
    """Return the index in `classes` of each of a frame's labels, or -1 where it is not there."""
    numbers = {name: number for number, name in enumerate(road_names(classes))}
    numbers |= {name.lower(): number for number, name in enumerate(classes)}
    return np.array([numbers.get(name, -1) for name in frame.objects.names], int)


@dataclass(frozen=True)
class MatchedDetections:
    """N true and false positives from many frames. Indexing selects from every field together."""

    detection_ids: Ints
    """N indices into all the frames' detections, concatenated, with the ignored ones."""
    frame_ids: Ints
    outcomes: Ints
    """N values of `Outcome`."""
    class_ids: Ints
    scores: Floats
    probabilities: Floats
    """N: the raw probability of the class, before calibration."""
    class_variances: Floats
    """N: the variance of that probability."""
    boxes: Floats
    """N x 4, in pixels."""
    covariances: Floats
    """N x 4 x 4, in pixels squared."""
    outer_boxes: Floats
    """N x 4, in pixels."""
    errors: Floats
    """N x 4: the box less its label's, in pixels. NaN for a false positive."""
    label_class_ids: Ints
    """N: the label's own class, which may accept others too. -1 for a false positive."""
    occlusions: Floats
    """N: the label's level of occlusion. NaN for a false positive."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: Ints | Bools) -> Self:
        return type(self)(*(getattr(self, field.name)[selection] for field in fields(self)))

    @property
    def correct(self) -> Bools:
        """N: whether each is a true positive."""
        return np.asarray(self.outcomes == Outcome.TRUE_POSITIVE)

    def confident_true_positives(self) -> Self:
        """Return the true positives that score at least `CONFIDENT_SCORE`."""
        return self[self.correct & (self.scores >= CONFIDENT_SCORE)]


def match_frames(
    found: Sequence[Detections], frames: Sequence[LabelledFrame], classes: Sequence[str]
) -> MatchedDetections:
    """Match each frame's detections to its labels, and leave out the ignored ones."""
    parts, first_id = [], 0
    for frame_id, (detections, frame) in enumerate(zip(found, frames, strict=True)):
        label_ids, outcomes = match(detections, frame, classes)
        count = len(detections)
        part = MatchedDetections(
            detection_ids=first_id + np.arange(count),
            frame_ids=np.full(count, frame_id),
            outcomes=outcomes,
            class_ids=detections.class_ids,
            scores=detections.scores,
            probabilities=detections.class_probabilities.max(axis=1),
            class_variances=detections.own_class_variances,
            boxes=detections.boxes,
            covariances=detections.box_covariances,
            outer_boxes=detections.outer_boxes,
            errors=np.full((count, 4), np.nan),
            label_class_ids=np.full(count, -1),
            occlusions=np.full(count, np.nan),
        )
        true, taken = part.correct, label_ids[part.correct]
        part.errors[true] = detections.boxes[true] - frame.objects.boxes[taken]
        part.label_class_ids[true] = label_class_ids(frame, classes)[taken]
        part.occlusions[true] = frame.objects.occlusions[taken]
        parts.append(part[outcomes != Outcome.IGNORED])
        first_id += count
    names = [field.name for field in fields(MatchedDetections)]
    return MatchedDetections(
        *(np.concatenate([getattr(part, name) for part in parts]) for name in names)
    )
