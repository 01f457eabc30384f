"""The labelled objects of one image, whatever format they were read from."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from udet_ros.utils.arrays import Bools, Floats

UNSCORED = ("DontCare", "Misc", "Person_sitting")
"""Label types on which a detection counts as neither a true nor a false positive."""

_SYNONYMS = {"person": "pedestrian", "train": "tram", "motorbike": "motorcycle"}


def road_names(classes: Sequence[str]) -> list[str]:
    """Return class names in lower case, with COCO's as ours unless ours is among them too."""
    lowered = [name.lower() for name in classes]
    ours = [_SYNONYMS.get(name, name) for name in lowered]
    return [own if name in lowered else name for own, name in zip(lowered, ours, strict=True)]


@dataclass(frozen=True)
class Annotations:
    """N objects, with the fields of a KITTI label."""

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
    def flat(cls, names: Sequence[str], boxes: Floats, scores: Floats | None = None) -> Self:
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
