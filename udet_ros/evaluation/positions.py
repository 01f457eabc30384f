"""How near positions are to those of the labelled cuboids, on the ground plane."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.detector import Detector
from udet_ros.evaluation.average_precision import DIFFICULTIES
from udet_ros.evaluation.matching import match
from udet_ros.evaluation.metrics import mean
from udet_ros.io.kitti import camera_offset
from udet_ros.pipeline import Pipeline
from udet_ros.scene.tracking import NullTracker
from udet_ros.structures.camera import Frame
from udet_ros.structures.detections import CONFIDENT_SCORE, Result
from udet_ros.structures.gaussians import ELLIPSE_90, squared_distances
from udet_ros.utils.arrays import Bools, Floats, Ints

_NEAR_M = 20
_NO_PIXELS = np.zeros((0, 0, 3), np.uint8)


class MatchedPositions(NamedTuple):
    """N confident true positives whose labels have a cuboid, on x and z of the optical frame."""

    centres: Floats
    """N x 2, in metres."""
    covariances: Floats
    """N x 2 x 2, in metres squared."""
    truths: Floats
    """N x 2: the cuboids' centres, in metres."""
    frame_ids: Ints
    valid: Bools
    """N: false where the position was withheld."""
    moderate: Bools
    """N: whether the label is at most moderately hard."""

    def select(self, rows: Bools) -> "MatchedPositions":
        """Return the marked rows."""
        return MatchedPositions._make(column[rows] for column in self)


def match_positions(
    detector: Detector,
    frames: Sequence[LabelledFrame],
    results: Sequence[Result],
    *,
    use_extrinsics: bool = True,
) -> MatchedPositions:
    """Localise the detections of the frames that have a camera, and pair them with their labels."""
    pipeline = Pipeline(detector, tracker=NullTracker())
    points, marks = np.empty((0, 2)), np.empty(0, bool)
    parts = [MatchedPositions(points, np.empty((0, 2, 2)), points, np.empty(0, int), marks, marks)]
    for frame_id, (frame, result) in enumerate(zip(frames, results, strict=True)):
        if frame.camera is None:
            continue
        confident = result.detections[result.detections.scores >= CONFIDENT_SCORE]
        extrinsics = frame.extrinsics if use_extrinsics else None
        view = Frame(_NO_PIXELS, camera=frame.camera, extrinsics=extrinsics)
        positions = pipeline.build_scene(view, replace(result, detections=confident)).positions
        labels, label_ids = frame.objects, match(confident, frame, result.classes).label_ids
        rows = np.isin(label_ids, np.flatnonzero(labels.placed))
        truths = labels.cuboids[label_ids[rows], 3:6] + camera_offset(frame.camera)
        parts.append(
            MatchedPositions(
                centres=positions.centres[rows, ::2],
                covariances=positions.covariances[rows, ::2, ::2],
                truths=truths[:, ::2],
                frame_ids=np.full(rows.sum(), frame_id),
                valid=positions.valid[rows],
                moderate=DIFFICULTIES["moderate"].admits(labels)[label_ids[rows]],
            )
        )
    return MatchedPositions._make(map(np.concatenate, zip(*parts, strict=True)))


def position_metrics(matched: MatchedPositions) -> dict[str, dict[str, float]]:
    """Return the median range error and the 90% ellipse's coverage, as shares.

    The first three rows take labels that are at most moderately hard, and the last takes all.
    """
    near = np.linalg.norm(matched.truths, axis=1) < _NEAR_M
    groups = {
        "all": matched.moderate,
        f"under {_NEAR_M} m": matched.moderate & near,
        f"from {_NEAR_M} m": matched.moderate & ~near,
        "with hard and cut-off objects": np.ones(len(near), bool),
    }
    return {name: _row(matched.select(rows)) for name, rows in groups.items() if rows.any()}


def _row(matched: MatchedPositions) -> dict[str, float]:
    located = matched.select(matched.valid)
    ratios = np.linalg.norm(located.centres, axis=1) / np.linalg.norm(located.truths, axis=1)
    distances = squared_distances(located.centres - located.truths, located.covariances)
    return {
        "count": len(ratios),
        "withheld": int((~matched.valid).sum()),
        "range_error": float(np.median(np.abs(ratios - 1))) if len(ratios) else math.nan,
        "coverage_90": mean(distances <= ELLIPSE_90**2),
    }
