"""KITTI's raw drives: images, scans, poses, and the calibration in the date's folder."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import RigidTransform, Rotation

from udet_ros.io.frame_source import ReadErrors, Source, image_frames
from udet_ros.io.images import list_images
from udet_ros.io.kitti import CAMERA_HEIGHT_M, CalibrationFile, camera_offset, read_scan
from udet_ros.structures.camera import Frame, Scan
from udet_ros.structures.poses import Pose
from udet_ros.structures.transforms import (
    FOOTPRINT_FRAME,
    OPTICAL_IN_BODY,
    Transform,
    TransformTree,
)
from udet_ros.utils.arrays import Floats
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import numbered_lines, read_numbers, read_text

_log = logging.getLogger(__name__)

CAMERA_NAMES = ("camera_gray_left", "camera_gray_right", "camera_color_left", "camera_color_right")
"""By KITTI's camera number. They name frames and topics, as in kitti2bag."""
GREY_CAMERAS = CAMERA_NAMES[:2]

BASE_ON_GROUND = Transform("base_link", FOOTPRINT_FRAME, RigidTransform.identity())
"""In kitti2bag's tree, `base_link` is on the road below the rear axle."""

_LIDAR_FRAME = "velo_link"
_EARTH_RADIUS_M = 6_378_137
_IMU_IN_BASE = RigidTransform.from_translation([-1.405, 0.32, 0.93])


def is_drive(path: Path) -> bool:
    """Tell whether a folder has a raw drive's layout."""
    return any(path.glob("image_0[0-3]/data"))


class Drive:
    """One synced and rectified drive."""

    def __init__(self, path: Path) -> None:
        self._path, self._date = path, path.resolve().parent
        self.cameras = [n for n in range(4) if (path / f"image_0{n}" / "data").is_dir()]
        if not self.cameras:
            raise UdetError(f"{path} is not a KITTI raw drive: it has no image_02/data")
        optics = self._date / "calib_cam_to_cam.txt"
        self._calibration = CalibrationFile(optics) if optics.exists() else None
        if not self._calibration:
            _log.warning("%s is missing, so there will be no positions in metres", optics)
        self.transforms = self._transforms(self._calibration) if self._calibration else []

    def source(self, number: int | None = None) -> Source:
        """Open one camera. The default is the left colour one, or else the first."""
        if number is None:
            number = 2 if 2 in self.cameras else self.cameras[0]
        folder, frame_id = self._path / f"image_0{number}", CAMERA_NAMES[number]
        images, times = list_images(folder / "data"), _read_stamps(folder / "timestamps.txt")
        if not images:
            raise UdetError(f"{folder / 'data'} holds no images")
        for name, image in images.items():
            if not (name.isdecimal() and int(name) < len(times)):
                raise UdetError(f"{folder / 'timestamps.txt'} has no line for {image.name}")
        stamps, errors = [times[int(name)] for name in images], ReadErrors()
        camera = None
        if self._calibration:
            # The offset from camera 0 is in the transforms, so P must not hold it as well.
            stated = self._calibration.camera(number)
            centred = np.reshape(stated.projection, (3, 4)) * [1, 1, 1, 0]
            camera = replace(stated, projection=tuple(centred.ravel().tolist()))
        tree = TransformTree(self.transforms)
        extrinsics = tree.extrinsics(frame_id)
        in_imu, from_lidar = tree.matrix("imu_link", frame_id), tree.matrix(frame_id, _LIDAR_FRAME)
        poses = {} if in_imu is None else _read_poses(self._path / "oxts/data", errors)
        scans = self._path / "velodyne_points/data"

        def frames() -> Iterator[Frame]:
            for frame in image_frames(images.values(), stamps, errors):
                frame = replace(frame, frame_id=frame_id, camera=camera, extrinsics=extrinsics)
                if in_imu is not None and frame.name in poses:
                    frame = replace(frame, pose=Pose("odom", poses[frame.name] @ in_imu))
                if from_lidar is not None and scans.is_dir():
                    frame = with_scan(frame, scans / f"{frame.name}.bin", from_lidar, errors)
                yield frame

        return Source(frames, len(images), errors, self.transforms)

    def _transforms(self, calibration: CalibrationFile) -> list[Transform]:
        """Link each camera to `base_link`, through the lidar and the IMU if those are known."""
        links = [BASE_ON_GROUND]
        files = [self._date / f"calib_{pair}.txt" for pair in ("imu_to_velo", "velo_to_cam")]
        if all(file.exists() for file in files):
            imu_to_lidar, lidar_to_camera = (CalibrationFile(file).transform() for file in files)
            rectify = RigidTransform.from_rotation(calibration.rotation("R_rect_00"))
            links.append(Transform("base_link", "imu_link", _IMU_IN_BASE))
            links.append(Transform("imu_link", _LIDAR_FRAME, imu_to_lidar.inv()))
            parent, camera_0 = "imu_link", (rectify * lidar_to_camera * imu_to_lidar).inv()
        else:
            raised = RigidTransform.from_translation([0, 0, CAMERA_HEIGHT_M])
            parent, camera_0 = "base_link", raised * OPTICAL_IN_BODY
        for number in self.cameras:
            baseline = RigidTransform.from_translation(-camera_offset(calibration.camera(number)))
            links.append(Transform(parent, CAMERA_NAMES[number], camera_0 * baseline))
        return links


def with_scan(frame: Frame, path: Path, to_optical: Floats, errors: ReadErrors) -> Frame:
    """Give a frame its scan. It has no lag: the cameras fire as the lidar sweeps past them."""
    if not path.exists():
        return replace(frame, remarks=(f"some frames have no scan in {path.parent}",))
    try:
        return replace(frame, ranges=Scan(read_scan(path), _LIDAR_FRAME, to_optical))
    except UdetError as error:
        errors.add(error)
        return frame


def _read_poses(folder: Path, errors: ReadErrors) -> dict[str, Floats]:
    """Return the IMU's 4 x 4 poses by frame name, with x east and y north of its first place.

    A line of oxts starts with latitude and longitude in degrees, altitude, roll, pitch and yaw.
    """
    rows = {}
    for path in sorted(folder.glob("[!.]*.txt")):
        try:
            rows[path.stem] = read_numbers(str(path), (read_text(path).split() + ["?"] * 6)[:6])
        except UdetError as error:
            errors.add(error)
    if not rows:
        return {}
    table = np.array(list(rows.values()))
    latitudes, longitudes = np.radians(table[:, :2]).T
    radius = _EARTH_RADIUS_M * np.cos(latitudes[0])  # Mercator's projection, true at the start.
    places = np.column_stack(
        [radius * longitudes, radius * np.arctanh(np.sin(latitudes)), table[:, 2]]
    )
    poses = RigidTransform.from_components(
        places - places[0], Rotation.from_euler("xyz", table[:, 3:])
    )
    return dict(zip(rows, poses.as_matrix(), strict=True))


def _read_stamps(path: Path) -> list[int]:
    """Return nanoseconds since 1970. The file names no time zone, so it is taken as UTC."""
    stamps = []
    for place, line in numbered_lines(path):
        try:
            date, time = line.replace("T", " ").split()
            stamps.append(int(np.datetime64(f"{date}T{time}", "ns").astype(np.int64)))
        except ValueError as error:
            raise UdetError(f"{place}: {line!r} is not like 2011-09-26 13:02:25.961") from error
    return stamps
