"""Links between coordinate frames, and a camera's pose over the ground.

Lengths are in metres. Three frames belong to a camera:

    optical   x right, y down, z along the lens's axis
    level     the optical frame with its pitch and roll removed, so that y is along gravity
    ground    on the road below the camera: x along its heading, y left, z up (REP 103)
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.transform import RigidTransform, Rotation

from udet_ros.utils.arrays import Floats

GROUND_TO_LEVEL = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])

OPTICAL_IN_BODY = RigidTransform.from_rotation(Rotation.from_matrix(GROUND_TO_LEVEL.T))
"""The pose of a level, forward-looking optical frame in one with x forward, y left and z up."""

FOOTPRINT_FRAME = "base_footprint"
"""By convention, the frame on the ground below a vehicle."""

_MAX_TILT = math.radians(60)
_LOWEST_M = 0.02
"""A camera this near the ground has a transform whose offset was left out."""
_CACHED_FRAMES = 64


@dataclass(frozen=True)
class Extrinsics:
    """A camera's height and tilt over flat ground."""

    height: float
    """Of the lens above the ground, in metres. 0 if only the tilt is known."""
    down: tuple[float, float, float] = (0, 1, 0)
    """The direction of gravity in the optical frame, as a unit vector."""

    @classmethod
    def pitched(cls, height: float, pitch: float) -> Self:
        """Describe a camera that looks `pitch` radians below the horizon, with no roll."""
        return cls(height, (0, math.cos(pitch), math.sin(pitch)))

    @property
    def is_upright(self) -> bool:
        """Whether y points about down, as in an optical frame that is the right way up."""
        return self.down[1] > math.cos(_MAX_TILT)

    @cached_property
    def optical_to_level(self) -> Floats:
        """The 3 x 3 rotation whose rows are the level frame's axes in the optical frame."""
        down = np.array(self.down)
        forward = np.array([0.0, 0, 1]) - down[2] * down  # The lens's axis, made horizontal.
        forward /= np.linalg.norm(forward)
        return np.array([np.cross(down, forward), down, forward])

    @cached_property
    def ground_axes(self) -> Floats:
        """The 3 x 3 rotation whose columns are the ground frame's axes in the optical frame."""
        axes: Floats = self.optical_to_level.T @ GROUND_TO_LEVEL
        return axes

    @cached_property
    def ground_pose(self) -> RigidTransform:
        """The pose of the ground frame in the optical frame."""
        origin = self.height * np.array(self.down)
        return RigidTransform.from_components(origin, Rotation.from_matrix(self.ground_axes))


LEVEL = Extrinsics(height=0)
"""The orientation that is assumed of a camera whose extrinsics are unknown."""


class Transform(NamedTuple):
    """A fixed link between two frames."""

    parent: str
    child: str
    pose: RigidTransform
    """Takes a point in the child frame to the parent frame."""


class TransformTree:
    """Static transforms, as on /tf_static. It never changes, so threads may share it.

    As in tf2, a frame has one parent, the last link given for it wins, and a leading slash in a
    frame's name means nothing.
    """

    def __init__(self, links: Iterable[Transform] = ()) -> None:
        self._links = {link.child: link for link in links}
        self.matrix = lru_cache(_CACHED_FRAMES)(self._find_matrix)
        """As `lookup`, but as 4 x 4."""
        self._cached_extrinsics = lru_cache(_CACHED_FRAMES)(self._find_extrinsics)

    def __iter__(self) -> Iterator[Transform]:
        return iter(self._links.values())

    @cached_property
    def parents(self) -> dict[str, str]:
        """Each frame's parent."""
        return {link.child: link.parent for link in self}

    @cached_property
    def matrices(self) -> dict[str, Floats]:
        """Each frame's 4 x 4 pose in its parent."""
        return {link.child: link.pose.as_matrix() for link in self}

    def ancestors(self, frame: str) -> dict[str, RigidTransform]:
        """Return the pose of `frame` in itself and in each of its ancestors, the root last."""
        frame = frame.lstrip("/")
        poses = {frame: RigidTransform.identity()}
        unvisited = dict(self._links)  # Each link is followed once, so a cycle ends.
        while link := unvisited.pop(frame, None):
            poses[link.parent] = link.pose * poses[frame]
            frame = link.parent
        return poses

    def lookup(self, target: str, source: str) -> RigidTransform | None:
        """Return the pose of `source` in `target`, or None if no links connect them."""
        target_poses = self.ancestors(target)
        for ancestor, pose in self.ancestors(source).items():
            if ancestor in target_poses:
                return target_poses[ancestor].inv() * pose
        return None

    def extrinsics(self, frame: str) -> Extrinsics | None:
        """Return the height and tilt of an optical frame that is linked to `FOOTPRINT_FRAME`."""
        return self._cached_extrinsics(frame)

    def _find_matrix(self, target: str, source: str) -> Floats | None:
        pose = self.lookup(target, source)
        return None if pose is None else pose.as_matrix()

    def _find_extrinsics(self, frame: str) -> Extrinsics | None:
        # With several robots, frames have a prefix such as `robot1/`.
        names = {name for link in self for name in (link.parent, link.child)}
        footprints = [name for name in names if name.rpartition("/")[2] == FOOTPRINT_FRAME]
        poses = {
            name: pose for name in footprints if (pose := self.lookup(name, frame)) is not None
        }
        if len(poses) > 1:
            own = frame.lstrip("/")
            prefixed = [
                name for name in poses if own.startswith(name.removesuffix(FOOTPRINT_FRAME))
            ]
            poses = {name: poses[name] for name in sorted(prefixed, key=len)[-1:]}
        if not poses:
            return None
        (pose,) = poses.values()
        height = float(pose.translation[2])
        x, y, z = pose.rotation.inv().apply([0, 0, -1]).tolist()
        return Extrinsics(height if height > _LOWEST_M else 0, (x, y, z))
