"""KITTI's text formats: label files, result files and calibration files."""

import math
from pathlib import Path

import numpy as np
from scipy.spatial.transform import RigidTransform, Rotation

from udet_ros.structures.annotations import Annotations
from udet_ros.structures.camera import CameraInfo
from udet_ros.utils.arrays import Floats
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import numbered_lines, read_numbers

CAMERA_HEIGHT_M = 1.65
"""The height of the cameras on KITTI's car above the road."""

_LABEL_FIELDS = 15
# Columns of the numbers that follow an object's type.
_TRUNCATION, _OCCLUSION, _BOX, _CUBOID, _SCORE = 0, 1, slice(3, 7), slice(7, 14), 14


def label_files(folder: Path) -> list[Path]:
    """Return a folder's label or result files."""
    if not (files := sorted(folder.glob("[!.]*.txt"))):
        raise UdetError(f"there are no .txt files in {folder}")
    return files


def read_annotations(path: Path, *, scored: bool = False) -> Annotations:
    """Read a label file or, if `scored`, a result file, whose lines end with a score."""
    kind, expected = ("result", _LABEL_FIELDS + 1) if scored else ("label", _LABEL_FIELDS)
    names, rows = [], []
    for place, line in numbered_lines(path):
        name, *fields = line.split()
        if len(fields) + 1 != expected:
            raise UdetError(
                f"{place}: a KITTI {kind} has {expected} fields, but this has {len(fields) + 1}"
            )
        row = read_numbers(place, fields)
        left, top, right, bottom = row[_BOX]
        if right < left or bottom < top:
            raise UdetError(f"{place}: the box is not in the order left, top, right, bottom")
        names.append(name.lower())
        rows.append(row)
    table = np.array(rows, dtype=float).reshape(-1, expected - 1)
    return Annotations(
        names=np.array(names, dtype=str),
        boxes=table[:, _BOX],
        truncations=table[:, _TRUNCATION],
        occlusions=table[:, _OCCLUSION],
        cuboids=table[:, _CUBOID],
        scores=table[:, _SCORE] if scored else np.full(len(table), math.nan),
    )


def result_line(name: str, box: Floats, score: float) -> str:
    """Format a 2D detection, with KITTI's placeholders for the 3D fields."""
    corners = " ".join(f"{edge:.2f}" for edge in box)
    return (
        f"{'_'.join(name.split())} -1 -1 -10 {corners} -1 -1 -1 -1000 -1000 -1000 -10 {score:.6f}\n"
    )


class CalibrationFile:
    """The matrices of a calibration file, which has a name and its numbers on each line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[str, tuple[str, list[str]]] = {}
        for place, line in numbered_lines(path):
            name, *values = line.replace(":", " ", 1).split() or [""]
            if name in self._lines:
                raise UdetError(f"{place}: {name} is given twice")
            self._lines[name] = place, values

    def matrix(self, name: str, *shape: int) -> Floats:
        """Return the named line's numbers, row by row, in this shape."""
        if name not in self._lines:
            raise UdetError(f"{self._path} has no line for {name}")
        place, values = self._lines[name]
        if len(values) != np.prod(shape):
            raise UdetError(f"{place}: {name} needs {np.prod(shape)} numbers, not {len(values)}")
        return np.reshape(read_numbers(place, values), shape)

    def camera(self, number: int = 2) -> CameraInfo:
        """Return a rectified camera. 2 is the left colour one. Raw and object files both work."""
        name, size = f"P{number}", [0, 0]
        if f"P_rect_0{number}" in self._lines:
            name = f"P_rect_0{number}"
            size = self.matrix(f"S_rect_0{number}", 2).astype(int).tolist()
        projection = self.matrix(name, 3, 4)
        if np.linalg.matrix_rank(projection[:, :3]) < 3:
            raise UdetError(f"{self._path}: {name} is singular; check its focal lengths")
        return CameraInfo(
            (size[0], size[1]),
            tuple(projection.ravel().tolist()),
            tuple(projection[:, :3].ravel().tolist()),
        )

    def rotation(self, name: str) -> Rotation:
        """Return the named 3 x 3 matrix as a rotation."""
        return self._as_rotation(self.matrix(name, 3, 3), name)

    def _as_rotation(self, matrix: Floats, name: str) -> Rotation:
        if not np.isclose(np.linalg.det(matrix), 1, atol=0.1):
            raise UdetError(f"{self._path}: {name} is not a rotation")
        return Rotation.from_matrix(matrix)

    def transform(self) -> RigidTransform:
        """Return the transform x -> R x + T between two sensors, in metres."""
        return RigidTransform.from_components(self.matrix("T", 3), self.rotation("R"))

    def lidar_to_camera(self) -> RigidTransform:
        """Return the lidar's pose in camera 2's optical frame, from an object or tracking file."""
        object_set = "Tr_velo_to_cam" in self._lines
        matrix = self.matrix("Tr_velo_to_cam" if object_set else "Tr_velo_cam", 3, 4)
        rotation = self._as_rotation(matrix[:, :3], "the lidar's transform")
        to_camera_0 = RigidTransform.from_components(matrix[:, 3], rotation)
        rectify = self.rotation("R0_rect" if object_set else "R_rect")
        return RigidTransform.from_components(camera_offset(self.camera()), rectify) * to_camera_0


def camera_offset(camera: CameraInfo) -> Floats:
    """Return what to add to a point in camera 0's frame, in metres, to have it in this one's."""
    projection = np.reshape(camera.projection, (3, 4))
    return np.linalg.solve(projection[:, :3], projection[:, 3])


def read_scan(path: Path) -> Floats:
    """Read a Velodyne scan as N x 3 float32 points, in metres in the lidar's frame."""
    data = path.read_bytes()
    if len(data) % 16:
        raise UdetError(f"{path} is cut off, or is not a scan of float32 x, y, z and reflectance")
    return np.asfortranarray(np.frombuffer(data, "<f4").reshape(-1, 4)[:, :3])
