"""KITTI's label and result files: one object a line."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from udet_ros.utils.arrays import Bools, Floats
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import numbered_lines, read_numbers

UNSCORED = ("DontCare", "Misc", "Person_sitting")
"""Regions where a detection is neither right nor wrong."""

_LABEL_FIELDS = 15


@dataclass(frozen=True)
class Annotations:
    """The N objects of one file."""

    names: NDArray[np.str_]
    """N type names, in lower case."""
    boxes: Floats
    """N x 4: left, top, right, bottom, in pixels."""
    truncations: Floats
    """N: the share of the object outside the image."""
    occlusions: Floats
    """N: 0 visible, 1 partly hidden, 2 largely hidden, 3 unknown."""
    cuboids: Floats
    """N x 7: height, width, length; x, y, z of the base's centre in metres; yaw. -1 if unknown."""
    scores: Floats
    """N: the confidence of a result. NaN for a label."""

    @classmethod
    def flat(
        cls, names: Sequence[str], boxes: Floats, scores: Floats | None = None
    ) -> "Annotations":
        """Make whole, visible objects of which only the boxes are known."""
        count = len(names)
        return cls(
            names=np.array([name.lower() for name in names], dtype=str),
            boxes=boxes.reshape(count, 4),
            truncations=np.zeros(count),
            occlusions=np.zeros(count),
            cuboids=np.full((count, 7), -1.0),
            scores=np.full(count, math.nan) if scores is None else scores,
        )

    @property
    def placed(self) -> Bools:
        """Mark the objects whose cuboid is known."""
        return np.asarray((self.cuboids[:, [0, 1, 2, 5]] > 0).all(axis=1))

    def named(self, names: Collection[str]) -> Bools:
        """Mark the objects of any of these types, whatever their letter case."""
        return np.isin(self.names, [name.lower() for name in names])


def label_files(folder: Path) -> list[Path]:
    """Return a folder's label or result files."""
    if not (files := sorted(folder.glob("[!.]*.txt"))):
        raise UdetError(f"there are no .txt files in {folder}")
    return files


def read_objects(path: Path, *, scored: bool = False) -> Annotations:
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
