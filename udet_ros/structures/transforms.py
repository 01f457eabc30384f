"""Links between coordinate frames, and a camera's pose over the ground."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from udet_ros.utils.arrays import Floats

LEVEL_TO_OPTICAL = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])
"""Takes x forward, y left and z up (REP 103) to the optical frame of a level camera."""

FOOTPRINT_FRAME = "base_footprint"
"""By convention, the frame on the ground below a vehicle."""

_MAX_TILT = math.radians(60)


class Transform(NamedTuple):
    """A fixed link between two frames."""

    parent: str
    child: str
    pose: Floats
    """4 x 4: takes a point in the child frame to the parent frame."""


def chain(transforms: Iterable[Transform], frame: str) -> dict[str, Floats]:
    """Return the 4 x 4 pose of `frame` in itself and in each ancestor, the root last."""
    links = {link.child: link for link in transforms}
    poses: dict[str, Floats] = {frame: np.eye(4)}
    while (link := links.pop(frame, None)) is not None:
        poses[link.parent], frame = link.pose @ poses[frame], link.parent
    return poses


@dataclass(frozen=True)
class Extrinsics:
    """Where the ground is, as the camera sees it."""

    height: float
    down: tuple[float, float, float] = (0, 1, 0)
    """The direction of gravity in the optical frame, as a unit vector."""

    @classmethod
    def pitched(cls, height: float, pitch: float) -> "Extrinsics":
        """Describe a camera that looks `pitch` radians below the horizon."""
        return cls(height, (0, math.cos(pitch), math.sin(pitch)))

    @classmethod
    def find(cls, transforms: Iterable[Transform], frame: str) -> "Extrinsics | None":
        """Read the mounting of an optical frame from its links to `FOOTPRINT_FRAME`, if any."""
        links = list(transforms)
        camera, ground = chain(links, frame.lstrip("/")), chain(links, FOOTPRINT_FRAME)
        shared = next((name for name in camera if name in ground), None)
        if shared is None:
            return None
        pose = np.linalg.solve(ground[shared], camera[shared])
        x, y, z = (-pose[2, :3]).tolist()
        # A frame that is not optical, such as `camera_link`, would look rolled or pitched over.
        upright = y > math.cos(_MAX_TILT) and pose[2, 3] > 0
        return cls(float(pose[2, 3]), (x, y, z)) if upright else None

    @cached_property
    def levelling(self) -> Floats:
        """3 x 3: takes the optical frame to that of a level camera with the same heading."""
        down = np.array(self.down)
        forward = np.array([0.0, 0, 1]) - down[2] * down
        forward /= np.linalg.norm(forward)
        return np.array([np.cross(down, forward), down, forward])

    @cached_property
    def ground_pose(self) -> Floats:
        """4 x 4: takes the ground frame (below the camera, x forward, z up) to the optical one."""
        pose = np.eye(4)
        pose[:3, :3] = self.levelling.T @ LEVEL_TO_OPTICAL
        pose[:3, 3] = np.multiply(self.down, self.height)
        return pose
