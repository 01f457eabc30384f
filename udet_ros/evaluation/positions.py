"""How near positions are to those of the labelled cuboids, on the ground plane."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.detector import Detector
from udet_ros.evaluation.matching import match
from udet_ros.evaluation.metrics import mean
from udet_ros.io.kitti import camera_offset
from udet_ros.pipeline import Pipeline
from udet_ros.scene.tracking import NullTracker
from udet_ros.structures.camera import Frame
from udet_ros.structures.detections import Result
from udet_ros.structures.gaussians import ELLIPSE_90, squared_distances
from udet_ros.utils.arrays import Bools, Floats, Ints

_BANDS_M = {
    "under 6 m": (0, 6),
    "6 to 15 m": (6, 15),
    "15 to 30 m": (15, 30),
    "beyond": (30, math.inf),
}
_SIDE_ON = math.cos(math.radians(30))
_NO_PIXELS = np.zeros((0, 0, 3), np.uint8)


class MatchedPositions(NamedTuple):
    """N true positives whose labels have a cuboid, on x and z of the optical frame."""

    centres: Floats
    """N x 2, in metres."""
    covariances: Floats
    """N x 2 x 2, in metres squared."""
    truths: Floats
    """N x 2: the cuboids' centres, in metres."""
    frame_ids: Ints
    valid: Bools
    """N: false where the position was withheld."""
    side_on: Bools
    """N: whether it is a car within 30 degrees of square to the camera's axis."""

    def select(self, rows: Bools) -> "MatchedPositions":
        """Return the marked rows."""
        return MatchedPositions._make(column[rows] for column in self)


def match_positions(
    detector: Detector,
    frames: Sequence[LabelledFrame],
    results: Sequence[Result],
    *,
    use_extrinsics: bool = True,
    use_scans: bool = False,
) -> MatchedPositions:
    """Localise the detections of the frames that have a camera, and pair them with their labels.

    Only those at the detector's score cut count and, with `use_scans`, only frames that have one.
    """
    pipeline = Pipeline(detector, tracker=NullTracker())
    points, marks = np.empty((0, 2)), np.empty(0, bool)
    parts = [MatchedPositions(points, np.empty((0, 2, 2)), points, np.empty(0, int), marks, marks)]
    for frame_id, (frame, result) in enumerate(zip(frames, results, strict=True)):
        if frame.camera is None or (use_scans and not frame.read_scan):
            continue
        found = result.detections[result.detections.scores >= detector.min_score]
        extrinsics = frame.extrinsics if use_extrinsics else None
        scan = frame.read_scan() if use_scans and frame.read_scan else None
        view = Frame(_NO_PIXELS, camera=frame.camera, extrinsics=extrinsics, ranges=scan)
        positions = pipeline.build_scene(view, replace(result, detections=found)).positions
        labels, label_ids = frame.objects, match(found, frame, result.classes).label_ids
        rows = np.isin(label_ids, np.flatnonzero(labels.placed))
        side_on = labels.named(["Car"]) & (np.abs(np.cos(labels.cuboids[:, 6])) > _SIDE_ON)
        truths = labels.cuboids[label_ids[rows], 3:6] + camera_offset(frame.camera)
        parts.append(
            MatchedPositions(
                centres=positions.centres[rows, ::2],
                covariances=positions.covariances[rows, ::2, ::2],
                truths=truths[:, ::2],
                frame_ids=np.full(rows.sum(), frame_id),
                valid=positions.valid[rows],
                side_on=side_on[label_ids[rows]],
            )
        )
    return MatchedPositions._make(map(np.concatenate, zip(*parts, strict=True)))


def position_metrics(matched: MatchedPositions) -> dict[str, dict[str, float]]:
    """Return the medians of the range's error, and the 90% ellipse's coverage, by true range."""
    ranges = np.linalg.norm(matched.truths, axis=1)
    groups = {"all": ranges >= 0}
    groups |= {name: (ranges >= low) & (ranges < high) for name, (low, high) in _BANDS_M.items()}
    groups["side-on cars"] = matched.side_on
    return {name: _row(matched.select(rows)) for name, rows in groups.items() if rows.any()}


def _row(matched: MatchedPositions) -> dict[str, float]:
    located = matched.select(matched.valid)
    ranges = np.linalg.norm(located.truths, axis=1)
    errors = np.linalg.norm(located.centres, axis=1) - ranges
    distances = squared_distances(located.centres - located.truths, located.covariances)
    return {
        "count": len(ranges),
        "withheld": int((~matched.valid).sum()),
        "range_error": float(np.median(np.abs(errors) / ranges)) if len(ranges) else math.nan,
        "bias_m": float(np.median(errors)) if len(ranges) else math.nan,
        "coverage_90": mean(distances <= ELLIPSE_90**2),
    }
