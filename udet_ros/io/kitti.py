"""KITTI's text formats: label files, result files and calibration files."""

import math
from pathlib import Path

import numpy as np

from udet_ros.structures.annotations import Annotations
from udet_ros.structures.camera import CameraInfo
from udet_ros.utils.arrays import Floats
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import numbered_lines, read_numbers

CAMERA_HEIGHT_M = 1.65
"""The height of the cameras on KITTI's car above the road."""

_LABEL_FIELDS = 15


def label_files(folder: Path) -> list[Path]:
    """Return a folder's label or result files."""
    if not (files := sorted(folder.glob("[!.]*.txt"))):
        raise UdetError(f"there are no .txt files in {folder}")
    return files


def read_annotations(path: Path, *, scored: bool = False) -> Annotations:
    """Read a label file or, if `scored`, a result file, whose lines end with a score."""
    names, rows = [], []
    expected = _LABEL_FIELDS + scored
    for place, line in numbered_lines(path):
        name, *fields = line.split()
        if len(fields) + 1 != expected:
            kind = "result" if scored else "label"
            raise UdetError(
                f"{place}: a KITTI {kind} has {expected} fields, but this has {len(fields) + 1}"
            )
        row = read_numbers(place, fields)
        if row[5] < row[3] or row[6] < row[4]:
            raise UdetError(f"{place}: the box is not in the order left, top, right, bottom")
        names.append(name.lower())
        rows.append([*row[3:7], *row[:2], *row[7:14], row[-1] if scored else math.nan])
    table = np.array(rows, dtype=float).reshape(-1, 14)
    return Annotations(
        np.array(names, dtype=str),
        table[:, :4],
        table[:, 4],
        table[:, 5],
        table[:, 6:13],
        table[:, 13],
    )


def result_line(name: str, box: Floats, score: float) -> str:
    """Format a 2D detection, with KITTI's placeholders for the 3D fields."""
    corners = " ".join(f"{edge:.2f}" for edge in box)
    return (
        f"{'_'.join(name.split())} -1 -1 -10 {corners} -1 -1 -1 -1000 -1000 -1000 -10 {score:.6f}\n"
    )


class CalibrationFile:
    """The matrices of one file, by name."""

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
        return CameraInfo(
            (size[0], size[1]),
            tuple(projection.ravel().tolist()),
            tuple(projection[:, :3].ravel().tolist()),
        )

    def pose(self) -> Floats:
        """Return R and T as a 4 x 4 matrix."""
        return np.vstack(
            [np.hstack([self.matrix("R", 3, 3), self.matrix("T", 3, 1)]), np.eye(4)[3]]
        )


def camera_offset(camera: CameraInfo) -> Floats:
    """Return what to add to a point in camera 0's frame, in metres, to have it in this one's."""
    projection = np.reshape(camera.projection, (3, 4))
    return np.linalg.solve(projection[:, :3], projection[:, 3])
