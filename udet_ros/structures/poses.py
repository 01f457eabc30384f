"""The camera's pose in a fixed frame at an image's stamp, from moving and static transforms."""

from bisect import bisect_left
from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import RigidTransform, Rotation

from udet_ros.structures.transforms import Transform, TransformTree
from udet_ros.utils.arrays import Floats
from udet_ros.utils.errors import UdetError

FIXED_FRAMES = ("odom", "map", "world")
"""In order of preference. `odom` is first because it never jumps."""

_KEPT_SAMPLES = 400
_MAX_EXTRAPOLATION_NS = 150_000_000
_MAX_GAP_NS = 1_500_000_000
_REWIND_NS = 500_000_000
"""A stamp this far behind a link's newest means that time has started again."""
_DISPUTES = 3
_MAX_SPEED = 150.0
"""In m/s. A link that keeps moving faster has two publishers that disagree."""


class Pose(NamedTuple):
    """Where an optical frame is."""

    fixed_frame: str
    matrix: Floats
    """4 x 4 float64: takes its points, in metres, to the fixed frame, whose z is up."""


class Sample(NamedTuple):
    """A link at one time."""

    stamp: int
    """In nanoseconds."""
    parent: str
    values: Floats
    """The translation in metres, then a unit quaternion (x, y, z, w)."""


def is_fixed_frame(name: str) -> bool:
    """Tell one of `FIXED_FRAMES`, with any prefix."""
    return name.rpartition("/")[2] in FIXED_FRAMES


class PoseBuffer:
    """Recent samples of each moving link, as on /tf. One thread may use it at a time."""

    def __init__(self) -> None:
        self._samples: dict[str, deque[Sample]] = {}
        self._disputes: dict[str, deque[int]] = {}
        self._last_tree: tuple[TransformTree, dict[str, bytes], TransformTree] | None = None

    def add(self, child: str, sample: Sample) -> None:
        """Keep a sample of the link to this frame."""
        samples = self._samples.setdefault(child, deque(maxlen=_KEPT_SAMPLES))
        if samples and sample.stamp < samples[-1].stamp - _REWIND_NS:
            samples.clear()
        if samples:
            last = samples[-1]
            reach = 0.05 + _MAX_SPEED * abs(sample.stamp - last.stamp) / 1e9
            if (
                last.parent != sample.parent
                or np.abs(sample.values - last.values)[:3].max() > reach
            ):
                self._disputes.setdefault(child, deque(maxlen=_DISPUTES)).append(sample.stamp)
                samples.clear()  # Nothing lies between the two sides of a jump.
            elif sample.stamp <= last.stamp:
                return
        samples.append(sample)

    def with_steady_links(self, static: TransformTree) -> TransformTree:
        """Add the links that have never moved, such as a mounting that is sent once a second."""
        steady = {
            child: samples[-1]
            for child, samples in self._samples.items()
            if _is_steady(samples) and not is_fixed_frame(samples[0].parent)
        }
        values = {child: sample.values.tobytes() for child, sample in steady.items()}
        if self._last_tree is None or self._last_tree[:2] != (static, values):  # A tree has caches.
            links = [
                Transform(sample.parent, child, RigidTransform.from_matrix(_matrix(sample.values)))
                for child, sample in steady.items()
            ]
            self._last_tree = static, values, TransformTree([*links, *static])
        return self._last_tree[2]

    def pose(
        self, frame: str, stamp: int, static: TransformTree, fixed_frame: str = ""
    ) -> Pose | None:
        """Return a frame's pose at a stamp, or raise with the reason.

        With no `fixed_frame`, take the first of `FIXED_FRAMES` above it, with any prefix, or
        return None if there is none.
        """
        chain, parents = [frame.lstrip("/")], static.parents
        parents = {child: samples[-1].parent for child, samples in self._samples.items()} | parents
        while (parent := parents.get(chain[-1])) and parent not in chain:
            chain.append(parent)
        if fixed_frame:
            found = [name for name in chain if name == fixed_frame.lstrip("/")]
        else:
            found = [n for wanted in FIXED_FRAMES for n in chain if n.rpartition("/")[2] == wanted]
        if not found:
            if fixed_frame:
                raise UdetError(f"{chain[0]} is not below {fixed_frame} on /tf")
            return None
        matrix = np.eye(4)
        for child in chain[: chain.index(found[0])]:
            link = static.matrices.get(child)
            matrix = (self._link_at(child, stamp) if link is None else link) @ matrix
        return Pose(found[0], matrix)

    def _link_at(self, child: str, stamp: int) -> Floats:
        """Interpolate a link, extrapolate it a little, or hold it if it never moves."""
        samples, disputes = self._samples[child], self._disputes.get(child, ())
        link = f"the link from {samples[-1].parent} to {child}"
        if sum(abs(stamp - when) < _MAX_GAP_NS for when in disputes) == _DISPUTES:
            raise UdetError(f"two publishers disagree on {link}")
        index = bisect_left(samples, stamp, key=lambda sample: sample.stamp)
        index = min(max(index, 1), len(samples) - 1)
        before, after = samples[max(index - 1, 0)], samples[index]
        outside, gap = max(before.stamp - stamp, stamp - after.stamp), after.stamp - before.stamp
        if _is_steady(samples) and outside < 2 * _MAX_GAP_NS:
            return _matrix(after.values)
        if outside > _MAX_EXTRAPOLATION_NS or gap > _MAX_GAP_NS or (outside and not gap):
            raise UdetError(f"{link} is not known at the image's stamp")
        share, end = (stamp - before.stamp) / max(gap, 1), after.values.copy()
        if end[3:] @ before.values[3:] < 0:  # q and -q are the same rotation.
            end[3:] *= -1
        return _matrix(before.values + share * (end - before.values))


def _is_steady(samples: deque[Sample]) -> bool:
    ends = samples[0].values, samples[len(samples) // 2].values, samples[-1].values
    return len(samples) > 1 and bool(np.ptp(ends, axis=0).max() < 1e-9)


def _matrix(values: Floats) -> Floats:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_quat(values[3:]).as_matrix(), values[:3]
    return matrix


def pose_link(pose: Pose, frame: str, static: TransformTree) -> Transform:
    """Return the link from the fixed frame to a tree's root that puts its `frame` at a pose."""
    root = list(static.ancestors(frame))[-1]
    in_frame = static.matrix(frame, root)
    assert in_frame is not None
    return Transform(pose.fixed_frame, root, RigidTransform.from_matrix(pose.matrix @ in_frame))
