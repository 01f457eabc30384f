"""Identities, velocities and keep-out regions on KITTI's tracking sequences.

Every tracker is given the same detections: RRC's published cars, and our own where there are
images.
"""

import importlib
import tarfile
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.stats import chi2

from benchmarks.identities import MIN_OVERLAP, Pairing, identity_metrics
from benchmarks.timing import DRIVE
from udet_ros import Detections, Detector
from udet_ros.evaluation.matching import assign
from udet_ros.io.kitti import CAMERA_HEIGHT_M, CalibrationFile, camera_offset
from udet_ros.io.sources import open_source
from udet_ros.scene.localization import Localizer
from udet_ros.scene.objects import regions
from udet_ros.scene.tracking import KalmanTracker, Tracks, Viewpoint
from udet_ros.structures.boxes import edge_scales, ious, shares_inside
from udet_ros.structures.camera import CameraInfo
from udet_ros.structures.gaussians import squared_distances
from udet_ros.structures.poses import Pose
from udet_ros.structures.transforms import OPTICAL_IN_BODY, Extrinsics
from udet_ros.utils.arrays import Floats, Ints
from udet_ros.utils.files import read_yaml

TUNING, HELD_BACK = ("0000", "0001", "0002", "0003", "0004"), ("0005", "0006", "0018", "0020")
WITH_IMAGES = {"0000": DRIVE, "0001": "kitti_tracking/image_02/0001"}
_SIZES = {721: (1242, 375), 707: (1224, 370), 718: (1241, 376)}
"""Of the images, by focal length."""
_TENTH_NS = 10**8
_MIN_HEIGHT_PX = 25
_PARKED_SPEED = 0.3


class Recording(NamedTuple):
    """One sequence."""

    labels: list[np.ndarray]
    """For each frame, the fields of its labels as text."""
    detections: list[Detections]
    camera: CameraInfo
    poses: Floats
    """F x 4 x 4, of the optical frame in one whose z is up."""


type Follow = Callable[[Recording], Iterator[Ints]]
"""Gives the id of each detection of each frame, or 0."""


def read_recording(folder: Path, name: str, classes: Sequence[str]) -> Recording:
    """Read a sequence with RRC's cars, which get a covariance from their size and score."""
    table = np.array([line.split() for line in (folder / f"label_02/{name}.txt").open()])
    camera = CalibrationFile(folder / f"calib/{name}.txt").camera()
    poses = np.loadtxt(folder / f"poses/{name}.txt")[:, 1:].reshape(-1, 4, 4)
    found, detections = np.loadtxt(folder / f"detections/Car/{name}.txt", delimiter=","), []
    for number in range(len(poses)):
        rows = found[(found[:, 0] == number) & (found[:, 3:5] > found[:, 1:3] + 1).all(axis=1)]
        boxes, scores, car = rows[:, 1:5], rows[:, 5], np.full(len(rows), classes.index("Car"))
        deviations = (0.02 + 0.04 * (1 - scores[:, None])) * edge_scales(boxes) + 0.5
        probabilities = np.eye(len(classes))[car] * scores[:, None]
        covariances = np.eye(4) * deviations[:, None] ** 2
        detections.append(
            Detections(boxes, covariances, boxes, scores, car, probabilities, probabilities, car)
        )
    labels = [table[table[:, 0].astype(int) == number] for number in range(len(poses))]
    return Recording(labels, detections, camera, OPTICAL_IN_BODY.as_matrix() @ poses)


def track(recording: Recording, detector: Detector) -> Iterator[Tracks]:
    """Run our localiser and tracker, with a detector's size priors."""
    tracker, extrinsics = KalmanTracker(), Extrinsics(CAMERA_HEIGHT_M)
    size = _SIZES[int(recording.camera.projection[0])]
    camera, calibration = recording.camera.model(size), detector.calibration
    locate = Localizer(detector.model.classes, calibration.size_priors, calibration.ranges)
    for number, (found, pose) in enumerate(
        zip(recording.detections, recording.poses, strict=False)
    ):
        positions = locate(found, size, camera, extrinsics)
        view = Viewpoint((number + 1) * _TENTH_NS, extrinsics, Pose("odom", pose), camera, size)
        yield tracker(found, positions, view)


def ours(recording: Recording, detector: Detector, *, constant: bool = False) -> Iterator[Ints]:
    """Track with each detection's covariance, or with their median for all."""
    if constant:
        typical = np.median(np.concatenate([d.box_covariances for d in recording.detections]), 0)
        alike = [
            replace(found, box_covariances=np.tile(typical, (len(found), 1, 1)))
            for found in recording.detections
        ]
        recording = recording._replace(detections=alike)
    return (tracks.ids for tracks in track(recording, detector))


def byte_track(recording: Recording) -> Iterator[Ints]:
    """Track with Ultralytics' ByteTrack, at its own default settings."""
    importlib.import_module("benchmarks.rivals")  # Takes Ultralytics offline first.
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers.byte_tracker import BYTETracker
    from ultralytics.utils import ROOT

    tracker = BYTETracker(Namespace(**read_yaml(ROOT / "cfg/trackers/bytetrack.yaml")))
    for found in recording.detections:
        rows = np.column_stack([found.boxes, found.scores, found.class_ids])
        tracks, ids = (
            tracker.update(Boxes(rows, (375, 1242))).reshape(-1, 8),
            np.zeros(len(rows), int),
        )
        ids[tracks[:, 7].astype(int)] = tracks[:, 4]
        yield ids


def pairings(recording: Recording, follow: Follow, names: Sequence[str]) -> list[Pairing]:
    """Pair labels of these classes with tracks. As on KITTI, those on other labels are excused."""
    frames = []
    for ids, found, labels in zip(
        follow(recording), recording.detections, recording.labels, strict=False
    ):
        boxes, corners = found.boxes[ids > 0], labels[:, 6:10].astype(float)
        truncations, occlusions = labels[:, 3:5].astype(float).T
        scored = np.isin(labels[:, 2], names) & (truncations < 1) & (occlusions < 3)
        overlaps = ious(corners, boxes)
        excused = (overlaps[~scored] > MIN_OVERLAP).any(axis=0)
        excused |= (shares_inside(boxes, corners[labels[:, 2] == "DontCare"]) > 0.5).any(axis=1)
        excused |= boxes[:, 3] - boxes[:, 1] < _MIN_HEIGHT_PX
        kept = ~excused | (overlaps[scored] > MIN_OVERLAP).any(axis=0)
        truths = labels[scored, 1].astype(int)
        frames.append(Pairing(truths, ids[ids > 0][kept], overlaps[scored][:, kept]))
    return frames


def _true_states(recording: Recording) -> dict[tuple[int, int], tuple[Floats, Floats]]:
    """Return each label's centre and its footprint's 4 corners, by frame and identity."""
    states, signs = {}, np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) / 2
    for number, (labels, pose) in enumerate(zip(recording.labels, recording.poses, strict=True)):
        for label in labels[labels[:, 2] != "DontCare"]:
            height, width, length, x, y, z, yaw = label[10:17].astype(float)
            centre = np.array([x, y - height / 2, z]) + camera_offset(recording.camera)
            sides = [
                [length * np.cos(yaw), 0, -length * np.sin(yaw)],
                [width * np.sin(yaw), 0, width * np.cos(yaw)],
            ]
            points = np.vstack([centre, centre + signs @ sides]) @ pose[:2, :3].T + pose[:2, 3]
            states[number, int(label[1])] = points[0], points[1:]
    return states


def motion_metrics(recordings: Sequence[Recording], detector: Detector) -> dict[str, float]:
    """Score every tracked object that is detected on a label, or that coasts since it was."""
    rows = []
    for recording in recordings:
        states, identities = _true_states(recording), {}
        for number, tracks in enumerate(track(recording, detector)):
            labels, found = recording.labels[number], recording.detections[number]
            labels = labels[labels[:, 2] != "DontCare"]
            matches = assign(ious(found.boxes, labels[:, 6:10].astype(float)), found.scores)
            for track_id, match in zip(tracks.ids.tolist(), matches, strict=True):
                identities[track_id] = int(labels[match, 1]) if match >= 0 else -1
            objects = tracks.objects[tracks.objects.ids > 0]
            camera = recording.poses[number, :2, 3]
            polygons = regions(objects, np.eye(4)[:2], camera, 0.99) - camera
            for row, polygon in enumerate(polygons.astype(np.float32)):
                who = identities[objects.ids[row]]
                if (number, who) not in states:
                    continue
                near = [step for step in range(number - 3, number + 4) if (step, who) in states]
                centre, corners = states[number, who]
                velocity = (states[near[-1], who][0] - states[near[0], who][0]) * 10
                velocity /= max(near[-1] - near[0], 1)
                corners = (corners - camera).astype(np.float32)
                errors = np.array(
                    [objects.positions[row, :2] - centre, objects.velocities[row, :2] - velocity]
                )
                covariance = objects.covariances[row]
                rows.append(
                    [
                        *squared_distances(
                            errors, np.array([covariance[:2, :2], covariance[3:5, 3:5]])
                        ),
                        np.linalg.norm(velocity),
                        np.linalg.norm(objects.velocities[row, :2]),
                        all(cv2.pointPolygonTest(polygon, c.tolist(), False) >= 0 for c in corners),
                        cv2.contourArea(polygon) / cv2.contourArea(corners),
                        np.linalg.norm(errors[0]) / np.linalg.norm(centre - camera),
                    ]
                )
    by_position, by_velocity, true_speeds, speeds, held, areas, misses = np.array(rows, float).T
    return {
        "objects": len(rows),
        "median error over range, %": 100 * np.median(misses),
        "position in 90% region, %": 100 * np.mean(by_position < chi2.ppf(0.9, 2)),
        "velocity in 90% region, %": 100 * np.mean(by_velocity < chi2.ppf(0.9, 2)),
        "median speed of parked, m/s": np.median(speeds[true_speeds < _PARKED_SPEED]),
        "footprints held at 0.99, %": 100 * held.mean(),
        "median area over footprint's": np.median(areas),
    }


def _compare(
    title: str, detector: Detector, recordings: Sequence[Recording], names: Sequence[str]
) -> None:
    print(f"{title}: {sum(len(recording.detections) for recording in recordings)} frames")
    trackers: dict[str, Follow] = {
        "ours": partial(ours, detector=detector),
        "ours, constant noise": partial(ours, detector=detector, constant=True),
        "ByteTrack": byte_track,
    }
    for name, follow in trackers.items():
        figures = identity_metrics([pairings(recording, follow, names) for recording in recordings])
        print(f"  {name:<30}IDF1 {figures['IDF1']:.1f}  HOTA {figures['HOTA']:.1f}")


def run(options: Namespace) -> None:
    """Report on the held-back sequences, and on those with images."""
    detector = Detector.load()
    with (
        tempfile.TemporaryDirectory() as folder,
        tarfile.open(options.data / "kitti_tracks.tar.xz") as archive,
    ):
        archive.extractall(folder, filter="data")
        read = partial(read_recording, Path(folder), classes=detector.model.classes)
        held_back, filmed = list(map(read, HELD_BACK)), list(map(read, WITH_IMAGES))
    for index, path in enumerate(WITH_IMAGES.values()):
        frames = open_source(options.data / path).frames()
        filmed[index] = filmed[index]._replace(
            detections=[detector(f.image).detections for f in frames]
        )
    for title, recordings, names in (
        ("RRC's cars", held_back, ["Car"]),
        ("Our detections", filmed, detector.model.classes),
    ):
        _compare(title, detector, recordings, names)
        for name, value in motion_metrics(recordings, detector).items():
            print(f"  {name:<30}{value:.4g}")
