"""Errors of positions on the ground plane."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.detector import Detector, RawOutput
from udet_ros.evaluation.average_precision import DIFFICULTIES
from udet_ros.evaluation.matching import BOX_SCORE, UNMATCHED, match
from udet_ros.io.kitti import camera_offset
from udet_ros.pipeline import Pipeline
from udet_ros.scene.tracking import NullTracker
from udet_ros.structures.camera import Frame
from udet_ros.structures.gaussians import ELLIPSE_90, squared_distances
from udet_ros.utils.arrays import Floats

_NEAR_M = 20
_NO_PIXELS = np.zeros((0, 0, 3), np.uint8)


class Ranged(NamedTuple):
    """N true positives, on x and z of the optical frame, in metres."""

    centres: Floats
    covariances: Floats
    truths: Floats


def locate_hits(
    detector: Detector,
    frames: Sequence[LabelledFrame],
    seen: Sequence[RawOutput],
    *,
    grounded: bool = True,
) -> Ranged:
    """Locate the true positives that are at most moderately hard and have a labelled cuboid."""
    pipeline = Pipeline(detector.tuned(min_score=BOX_SCORE), tracker=NullTracker())
    parts = [Ranged(np.empty((0, 2)), np.empty((0, 2, 2)), np.empty((0, 2)))]
    for frame, evidence in zip(frames, seen, strict=True):
        if frame.camera is None:
            continue
        view = Frame(
            _NO_PIXELS, camera=frame.camera, extrinsics=frame.extrinsics if grounded else None
        )
        scene, labels = (
            pipeline.build_scene(view, pipeline.detector.postprocess(evidence)),
            frame.objects,
        )
        matched = match(scene.result.detections, scene.result.classes, labels).labels
        usable = np.append(DIFFICULTIES["moderate"].admits(labels) & labels.placed, False)
        rows = scene.positions.valid & (matched != UNMATCHED) & usable[matched]
        truths = labels.cuboids[matched[rows], 3:6] + camera_offset(frame.camera)
        centres, covariances = scene.positions.centres[rows], scene.positions.covariances[rows]
        parts.append(Ranged(centres[:, ::2], covariances[:, ::2, ::2], truths[:, ::2]))
    return Ranged(*map(np.concatenate, zip(*parts, strict=True)))


def range_figures(ranged: Ranged) -> dict[str, dict[str, float]]:
    """Return the median range error and the 90% ellipse's coverage, as shares, near and far."""
    errors, ranges = ranged.centres - ranged.truths, np.linalg.norm(ranged.truths, axis=1)
    distances = squared_distances(errors, ranged.covariances)
    shares = np.abs(np.linalg.norm(ranged.centres, axis=1) / ranges - 1)
    groups = {
        "all": ranges > 0,
        f"under {_NEAR_M} m": ranges < _NEAR_M,
        f"from {_NEAR_M} m": ranges >= _NEAR_M,
    }
    return {
        name: {
            "count": int(rows.sum()),
            "range_error": float(np.median(shares[rows])),
            "coverage_90": float(np.mean(distances[rows] <= ELLIPSE_90**2)),
        }
        for name, rows in groups.items()
        if rows.any()
    }
