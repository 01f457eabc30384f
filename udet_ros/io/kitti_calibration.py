"""KITTI's calibration files: a name and its numbers on each line."""

from pathlib import Path

import numpy as np

from udet_ros.arrays import Floats
from udet_ros.errors import UdetError
from udet_ros.files import numbered_lines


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
        try:
            return np.asarray_chkfinite(values, dtype=float).reshape(shape)
        except ValueError as error:
            raise UdetError(f"{place}: {name} needs {np.prod(shape)} numbers: {error}") from error
