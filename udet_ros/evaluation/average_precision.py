"""KITTI's official 2D average precision."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from udet_ros.structures.annotations import Annotations
from udet_ros.structures.boxes import ious, shares_inside
from udet_ros.utils.arrays import Bools, Floats

BENCHMARK_CLASSES = ("Car", "Pedestrian", "Cyclist")

_VEHICLES = ("car", "van", "truck", "tram")
_NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}
"""Labels that a detection of the class may match without being right or wrong."""
_RECALL_STEPS = 40


class Difficulty(NamedTuple):
    """The hardest label that counts."""

    min_height: int
    max_occlusion: int
    max_truncation: float

    def admits(self, labels: Annotations) -> Bools:
        """Mark the labels that are at most this hard."""
        return (
            (labels.boxes[:, 3] - labels.boxes[:, 1] >= self.min_height)
            & (labels.occlusions <= self.max_occlusion)
            & (labels.truncations <= self.max_truncation)
        )


DIFFICULTIES = {
    "easy": Difficulty(40, 0, 0.15),
    "moderate": Difficulty(25, 1, 0.3),
    "hard": Difficulty(25, 2, 0.5),
}


class MatchStatistics(NamedTuple):
    """What one frame adds to one class's AP. Any selection of frames can be summed."""

    labels: int
    hit_scores: Floats
    """The scores of true detections, from which the thresholds are taken."""
    steps: Floats
    """D x 3: a score, and the change in true and in false positives when it is let in."""


def tally(
    labels: Annotations, results: Annotations, name: str, difficulty: Difficulty
) -> MatchStatistics:
    """Match one frame's results to its labels, at every score threshold at once."""
    name = name.lower()
    min_overlap = 0.7 if name in _VEHICLES else 0.5
    relevant = labels.named([name, _NEIGHBOURS.get(name, name)])
    counted = (labels.named([name]) & difficulty.admits(labels))[relevant]
    # A detection that is too small can take a label, whatever its class, but never counts.
    small = results.boxes[:, 3] - results.boxes[:, 1] < difficulty.min_height
    used = small | results.named([name])
    boxes, scores, small = results.boxes[used], results.scores[used], small[used]
    if not len(scores):
        return MatchStatistics(int(counted.sum()), np.empty(0), np.empty((0, 3)))
    overlaps = ious(labels.boxes[relevant], boxes)

    # Thresholds come from matching by score.
    free, hit_scores = np.ones(len(scores), bool), []
    for row, counts in zip(overlaps > min_overlap, counted, strict=True):
        best = np.where(row & free, scores, -np.inf).argmax()
        if row[best] and free[best]:
            free[best] = False
            hit_scores += [scores[best]] * bool(counts and not small[best])

    # Counts come from matching by overlap.
    thresholds = np.unique(scores)[::-1]
    waiting, hits = scores >= thresholds[:, None], np.zeros(len(thresholds))
    for row, counts in zip(overlaps, counted, strict=True):
        preferences = waiting * ((row > min_overlap) * np.where(small, min_overlap / 2, row))
        chosen, matched = preferences.argmax(axis=1), preferences.any(axis=1)
        waiting[matched, chosen[matched]] = False
        hits += matched & ~small[chosen] & counts
    unlabelled = shares_inside(boxes, labels.boxes[labels.named(["DontCare"])]) > min_overlap
    misses = (waiting & ~small & ~unlabelled.any(axis=1)).sum(axis=1)
    steps = np.column_stack([thresholds, np.diff(hits, prepend=0), np.diff(misses, prepend=0)])
    return MatchStatistics(int(counted.sum()), np.array(hit_scores), steps)


def precisions(tallies: Sequence[MatchStatistics]) -> Floats:
    """Return the interpolated precision at the 41 recalls 0, 1/40, ... 1. NaN without labels."""
    labels = sum(part.labels for part in tallies)
    if not labels:
        return np.full(_RECALL_STEPS + 1, np.nan)
    hit_scores = np.sort(np.concatenate([part.hit_scores for part in tallies]))[::-1]
    thresholds, recall = [], 0.0
    for rank, score in enumerate(hit_scores, start=1):
        next_is_nearer = (rank + 1) / labels - recall < recall - rank / labels
        if rank == len(hit_scores) or not next_is_nearer:
            thresholds.append(score)
            recall += 1 / _RECALL_STEPS
    steps = np.concatenate([part.steps for part in tallies])
    hits, misses = ((steps[:, 0] >= np.array(thresholds)[:, None]) @ steps[:, 1:]).T
    curve = np.zeros(_RECALL_STEPS + 1)
    curve[: len(hits)] = hits / np.maximum(hits + misses, 1)
    return np.maximum.accumulate(curve[::-1])[::-1]


def average_precision(tallies: Sequence[MatchStatistics], points: int = 40) -> float:
    """Return AP in percent, over 40 recall points or the older 11."""
    curve = precisions(tallies)
    return 100 * float(np.mean({40: curve[1:], 11: curve[::4]}[points]))


def ap_table(
    frames: Sequence[tuple[Annotations, Annotations]], classes: Sequence[str] = BENCHMARK_CLASSES
) -> dict[str, dict[str, dict[str, float]]]:
    """Score pairs of labels and results: `labels`, `ap40` and `ap11` by class and difficulty."""

    def cell(name: str, difficulty: Difficulty) -> dict[str, float]:
        tallies = [tally(labels, results, name, difficulty) for labels, results in frames]
        return {
            "labels": sum(part.labels for part in tallies),
            "ap40": average_precision(tallies),
            "ap11": average_precision(tallies, 11),
        }

    return {
        name: {level: cell(name, difficulty) for level, difficulty in DIFFICULTIES.items()}
        for name in classes
    }
