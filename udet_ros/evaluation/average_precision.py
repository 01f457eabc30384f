"""Average precision: KITTI's official 2D AP by class, and AP50 of vehicles and of people.

Each frame is matched once. A `PrecisionRecall` then holds the counts of all frames, and can weigh
each frame by any number, which is all that a bootstrap needs.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.evaluation.matching import UNMATCHED, assign, in_unscored_region
from udet_ros.structures.annotations import Annotations, road_names
from udet_ros.structures.boxes import ious, shares_inside
from udet_ros.structures.detections import Detections
from udet_ros.utils.arrays import Bools, Floats, Ints

BENCHMARK_CLASSES = ("Car", "Pedestrian", "Cyclist")
GROUPS = {"vehicle": ("car", "van", "truck", "bus", "tram"), "person": ("pedestrian", "person")}
"""The names, of classes or of labels, that AP50 takes as one."""

_RIDDEN = ("cyclist", "motorcycle", "rider", "bike", "bicycle", "motor")
_RIDDEN_IOU = 0.4
_MIN_HEIGHT_SHARE = 0.035
_NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}
"""In KITTI's AP, labels that a detection of the class may match without being right or wrong."""
_RECALL_STEPS = 40


class Difficulty(NamedTuple):
    """The hardest label that counts in KITTI's AP."""

    min_height: int
    """In pixels."""
    max_occlusion: int
    max_truncation: float

    def admits(self, labels: Annotations) -> Bools:
        """Mark the labels that are at most this hard."""
        return (
            (_heights(labels.boxes) >= self.min_height)
            & (labels.occlusions <= self.max_occlusion)
            & (labels.truncations <= self.max_truncation)
        )


DIFFICULTIES = {
    "easy": Difficulty(40, 0, 0.15),
    "moderate": Difficulty(25, 1, 0.3),
    "hard": Difficulty(25, 2, 0.5),
}


class MatchStatistics(NamedTuple):
    """What one frame adds to the AP of one class or group."""

    labels: int
    true_scores: Floats
    """The scores of the true positives, which are the candidates for thresholds."""
    steps: Floats
    """D x 3: a score, and the change in true and in false positives as the threshold reaches it."""


class PrecisionRecall:
    """The counts of F frames. `repeats` says how many times each frame counts: by default once."""

    def __init__(self, frames: Sequence[MatchStatistics]) -> None:
        frame_ids = np.arange(len(frames))
        self._labels = np.array([frame.labels for frame in frames])
        self.labels = int(self._labels.sum())

        scores = np.concatenate([frame.true_scores for frame in frames])
        order = np.argsort(-scores)
        self._true_scores = scores[order]
        self._true_frames = frame_ids.repeat([len(frame.true_scores) for frame in frames])[order]

        steps = np.concatenate([frame.steps for frame in frames])
        order = np.argsort(-steps[:, 0])
        self._steps = steps[order]
        self._step_frames = frame_ids.repeat([len(frame.steps) for frame in frames])[order]

    def kitti_curve(self, repeats: Ints | None = None) -> Floats:
        """Return the interpolated precision at the recalls 0, 1/40, ... 1. NaN without labels."""
        labels, precisions = self._precisions(repeats)
        if not labels:
            return np.full(_RECALL_STEPS + 1, np.nan)
        # The official evaluator takes the rank whose recall is nearest to each step, and no rank
        # twice. It adds up the steps one by one, and their rounding decides ties.
        steps = np.arange(_RECALL_STEPS + 1)
        recalls = np.cumsum([0] + [1 / _RECALL_STEPS] * _RECALL_STEPS)
        below = np.floor(recalls * labels).astype(int)
        nearest = np.where(
            (below + 1) / labels - recalls < recalls - below / labels, below + 1, below
        )
        ranks = np.maximum.accumulate(np.maximum(nearest, 1) - steps) + steps
        sampled = np.append(precisions[ranks[ranks < len(precisions)] - 1], precisions[-1:])
        return _interpolated(np.pad(sampled, (0, len(steps) - len(sampled))))

    def kitti_ap(self, repeats: Ints | None = None, *, points: int = 40) -> float:
        """Return KITTI's AP in percent, over 40 recall points or the older 11."""
        curve = self.kitti_curve(repeats)
        return 100 * float(np.mean(curve[::4] if points == 11 else curve[1:]))

    def area(self, repeats: Ints | None = None) -> float:
        """Return the area under the interpolated curve, in percent. NaN without labels."""
        labels, precisions = self._precisions(repeats)
        return 100 * float(_interpolated(precisions).sum()) / labels if labels else math.nan

    def _precisions(self, repeats: Ints | None) -> tuple[int, Floats]:
        """Return the count of labels, and the precision at each true positive's score in turn."""
        if repeats is None:
            repeats = np.ones(len(self._labels), int)
        thresholds = self._true_scores.repeat(repeats[self._true_frames])
        totals = np.cumsum(self._steps[:, 1:] * repeats[self._step_frames, None], axis=0)
        reached = np.searchsorted(-self._steps[:, 0], -thresholds, side="right")
        true, false = np.vstack([np.zeros(2), totals])[reached].T
        return int(self._labels @ repeats), true / np.maximum(true + false, 1)


def kitti_statistics(
    labels: Annotations,
    results: Annotations,
    name: str,
    difficulty: Difficulty,
    accepted: Bools | None = None,
) -> MatchStatistics:
    """Match one frame's results to its labels as KITTI does, at every score threshold at once.

    Args:
        labels: The frame's L labels.
        results: Its N detections. Those called `name` are scored.
        name: The class.
        difficulty: Which labels count.
        accepted: L x N: further pairs that may match, though their names differ. As with KITTI's
            neighbouring classes, a match to a label of another name is neither right nor wrong.
    """
    name = name.lower()
    min_iou = 0.7 if name in GROUPS["vehicle"] else 0.5
    counted = labels.named([name]) & difficulty.admits(labels)
    # A detection that is too small can take a label, whatever its class, but never counts.
    small = _heights(results.boxes) < difficulty.min_height
    used = small | results.named([name])
    boxes, scores, small = results.boxes[used], results.scores[used], small[used]
    eligible = labels.named([name, _NEIGHBOURS.get(name, name)])[:, None]
    if accepted is not None:
        eligible = eligible | (accepted[:, used] & ~small)
    overlaps = ious(labels.boxes, boxes)
    overlaps[~eligible | (overlaps <= min_iou)] = 0
    contested = np.flatnonzero(overlaps.any(axis=1))

    # Thresholds come from giving each label the free detection with the highest score.
    free, true_scores = np.ones(len(scores), bool), []
    for label in contested:
        if len(options := np.flatnonzero(free & (overlaps[label] > 0))):
            best = options[scores[options].argmax()]
            free[best] = False
            if counted[label] and not small[best]:
                true_scores.append(scores[best])

    # Counts come from giving it the free one with the highest IoU, and a small one only at need.
    thresholds = np.unique(scores[~small | overlaps.any(axis=0)])[::-1]
    waiting, true_positives = scores >= thresholds[:, None], np.zeros(len(thresholds))
    for label in contested:
        options = np.flatnonzero(overlaps[label])
        preferences = np.where(small[options], min_iou / 2, overlaps[label, options])
        offered = np.where(waiting[:, options], preferences, 0)
        chosen, matched = options[offered.argmax(axis=1)], offered.any(axis=1)
        waiting[matched, chosen[matched]] = False
        true_positives += matched & ~small[chosen] & counted[label]
    regions = labels.boxes[labels.named(["DontCare"])]
    dont_care = (shares_inside(boxes, regions) > min_iou).any(axis=1)
    false_positives = waiting[:, ~small & ~dont_care].sum(axis=1)
    changes = np.diff([true_positives, false_positives], prepend=0)
    steps = np.column_stack([thresholds, *changes])
    return MatchStatistics(int(counted.sum()), np.array(true_scores), steps)


def class_statistics(
    detections: Detections,
    frame: LabelledFrame,
    classes: Sequence[str],
    name: str,
    difficulty: Difficulty,
) -> MatchStatistics:
    """Apply `kitti_statistics` under the rules of the frame's data set.

    Where its labels called `name` accept other classes too, detections of those are scored as
    `name`, whether right or wrong.
    """
    labels, labelled = frame.objects, frame.dataset.labels(classes)
    merged = frame.dataset.accepts([name.lower()], classes)[0] & labelled
    names = np.where(merged[detections.class_ids], name, "")
    results = Annotations.flat(names.tolist(), detections.boxes, detections.scores)
    accepted = frame.dataset.accepts(labels.names, classes)[:, detections.class_ids]
    return kitti_statistics(labels, results, name, difficulty, accepted)


def group_statistics(
    detections: Detections,
    frame: LabelledFrame,
    classes: Sequence[str],
    group: str,
    image_height: int,
) -> MatchStatistics:
    """Match one frame's detections of one of the `GROUPS` to its labels of that group, for AP50."""
    labels, min_height = frame.objects, _MIN_HEIGHT_SHARE * image_height
    truths = labels.boxes[labels.named(GROUPS[group])]
    counted = _heights(truths) >= min_height
    rows = in_group(classes, group)[detections.class_ids]
    boxes, scores = detections.boxes[rows], detections.scores[rows]

    label_ids = assign(ious(boxes, truths), scores)
    true = np.isin(label_ids, np.flatnonzero(counted))
    ignored = (
        (_heights(boxes) < min_height)
        | (ious(boxes, labels.boxes[labels.named(_RIDDEN)]) > _RIDDEN_IOU).any(axis=1)
        | in_unscored_region(boxes, frame)
        | ~frame.dataset.labels(classes)[detections.class_ids[rows]]
    )
    false = (label_ids == UNMATCHED) & ~ignored
    steps = np.column_stack([scores, true, false])[true | false]
    return MatchStatistics(int(counted.sum()), scores[true], steps)


def in_group(classes: Sequence[str], group: str) -> Bools:
    """Mark the classes that belong to one of the `GROUPS`."""
    return np.isin(road_names(classes), GROUPS[group])


def ap_entry(curve: PrecisionRecall) -> dict[str, float]:
    """Return what the report lists for one class and difficulty."""
    return {"labels": curve.labels, "ap40": curve.kitti_ap(), "ap11": curve.kitti_ap(points=11)}


def official_ap(
    frames: Sequence[tuple[Annotations, Annotations]],
) -> dict[str, dict[str, dict[str, float]]]:
    """Score pairs of labels and results: an `ap_entry` by benchmark class and difficulty."""
    return {
        name: {
            level: ap_entry(
                PrecisionRecall([kitti_statistics(*pair, name, difficulty) for pair in frames])
            )
            for level, difficulty in DIFFICULTIES.items()
        }
        for name in BENCHMARK_CLASSES
    }


def _heights(boxes: Floats) -> Floats:
    return boxes[:, 3] - boxes[:, 1]


def _interpolated(precisions: Floats) -> Floats:
    """Replace each precision by the highest at that recall or beyond."""
    return np.maximum.accumulate(precisions[::-1])[::-1]
