"""KITTI's calibration files: a name and its numbers on each line."""

from pathlib import Path

import numpy as np

from udet_ros.structures.camera import Camera
from udet_ros.utils.arrays import Floats
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import numbered_lines, read_numbers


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

    def camera(self, number: int = 2) -> Camera:
        """Return a rectified camera. 2 is the left colour one. Raw and object files both work."""
        name, size = f"P{number}", [0, 0]
        if f"P_rect_0{number}" in self._lines:
            name = f"P_rect_0{number}"
            size = self.matrix(f"S_rect_0{number}", 2).astype(int).tolist()
        projection = self.matrix(name, 3, 4)
        return Camera(
            (size[0], size[1]),
            tuple(projection.ravel().tolist()),
            tuple(projection[:, :3].ravel().tolist()),
        )

    def pose(self) -> Floats:
        """Return R and T as a 4 x 4 matrix."""
        return np.vstack(
            [np.hstack([self.matrix("R", 3, 3), self.matrix("T", 3, 1)]), np.eye(4)[3]]
        )


def camera_offset(camera: Camera) -> Floats:
    """Return what to add to a point in camera 0's frame, in metres, to have it in this one's."""
    projection = np.reshape(camera.projection, (3, 4))
    return np.linalg.solve(projection[:, :3], projection[:, 3])
