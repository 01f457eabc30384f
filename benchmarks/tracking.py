"""Identities on two labelled sequences, for three trackers that are given the same detections."""

import importlib
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.timing import DRIVE
from udet_ros import Detections, Detector
from udet_ros.io.sources import open_source
from udet_ros.scene.localization import Positions
from udet_ros.scene.tracking import KalmanTracker
from udet_ros.structures.annotations import UNSCORED
from udet_ros.structures.boxes import ious, shares_inside
from udet_ros.utils.arrays import Floats, Ints
from udet_ros.utils.files import read_yaml

SEQUENCES = {"0000": DRIVE, "0001": "kitti_tracking/image_02/0001"}
_MIN_OVERLAP = 0.5


class Tracked(NamedTuple):
    """One frame's identities and their N x 4 boxes."""

    ids: Ints
    boxes: Floats


type Follow = Callable[[Detections, int], Tracked]


def ours(constant: Floats | None = None) -> Follow:
    """Return our tracker, with each detection's covariance or with one 4 x 4 for all."""
    tracker = KalmanTracker()

    def follow(found: Detections, stamp: int) -> Tracked:
        if constant is not None:
            found = replace(found, box_covariances=np.tile(constant, (len(found), 1, 1)))
        ids = tracker(found, Positions.unknown(len(found)), stamp).ids
        return Tracked(ids[ids > 0], found.boxes[ids > 0])

    return follow


def byte_track() -> Follow:
    """Return Ultralytics' ByteTrack, with its own default settings."""
    importlib.import_module("benchmarks.rivals")  # Takes Ultralytics offline first.
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers.byte_tracker import BYTETracker
    from ultralytics.utils import ROOT

    settings = read_yaml(ROOT / "cfg/trackers/bytetrack.yaml")
    tracker = BYTETracker(Namespace(**settings))

    def follow(found: Detections, _stamp: int) -> Tracked:
        rows = np.column_stack([found.boxes, found.scores, found.class_ids])
        tracks = tracker.update(Boxes(rows, (375, 1242))).reshape(-1, 8)
        return Tracked(tracks[:, 4].astype(int), found.boxes[tracks[:, 7].astype(int)])

    return follow


def score(labels: Path, outputs: Sequence[Tracked]) -> Counter[str]:
    """Count identity matches (Ristani et al.) and identity switches (CLEAR MOT)."""
    table = np.array([line.split() for line in labels.read_text().splitlines()])
    counts: Counter[str] = Counter()
    together: Counter[tuple[int, int]] = Counter()
    last: dict[int, int] = {}
    for number, (ids, boxes) in enumerate(outputs):
        rows = table[table[:, 0].astype(int) == number]
        real, corners = ~np.isin(rows[:, 2], UNSCORED), rows[:, 6:10].astype(float)
        truths, overlaps = rows[real, 1].astype(int), ious(corners[real], boxes)
        near = overlaps > _MIN_OVERLAP
        excused = (shares_inside(boxes, corners[~real]) > 0.5).any(axis=1) & ~near.any(axis=0)
        counts.update(labels=len(truths), outputs=int((~excused).sum()))
        together.update((truths[i], ids[j]) for i, j in zip(*np.nonzero(near), strict=True))
        kept = np.array([last.get(truth, -1) for truth in truths])[:, None] == ids
        # As in CLEAR MOT, the last frame's pairs are kept wherever they still overlap.
        gains = np.where(near, overlaps + kept, 0)
        for i, j in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
            if near[i, j]:
                counts["switches"] += last.get(truths[i], ids[j]) != ids[j]
                last[truths[i]] = ids[j]
    shared = np.zeros(np.max(list(together), axis=0) + 1)
    for pair, frames in together.items():
        shared[pair] = frames
    counts["matches"] = int(shared[linear_sum_assignment(shared, maximize=True)].sum())
    return counts


def run(options: Namespace) -> None:
    """Compare at the default score cut, and at the one where ByteTrack starts tracks."""
    detector = Detector.load()
    seen = {
        name: [
            (detector(f.image).detections, f.stamp)
            for f in open_source(options.data / path).frames()
        ]
        for name, path in SEQUENCES.items()
    }
    for cut in (detector.min_score, 0.25):
        kept = {
            name: [(d[d.scores >= cut], at) for d, at in frames] for name, frames in seen.items()
        }
        typical = np.median(
            np.concatenate([d.box_covariances for s in kept.values() for d, _ in s]), 0
        )
        makers: dict[str, Callable[[], Follow]] = {
            "ours": ours,
            "ours, constant noise": partial(ours, typical),
            "ByteTrack": byte_track,
        }
        for title, make in makers.items():
            total: Counter[str] = Counter()
            for name, frames in kept.items():
                follow, labels = make(), options.data / f"kitti_tracking/label_02/{name}.txt"
                total += score(labels, [follow(*frame) for frame in frames])
            idf1 = 200 * total["matches"] / (total["labels"] + total["outputs"])
            print(f"cut {cut:.2f}  {title:<22}IDF1 {idf1:.1f}  switches {total['switches']}")
    print(f"{sum(map(len, seen.values()))} frames, {total['labels']} labelled boxes")
