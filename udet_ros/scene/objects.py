"""Tracked objects in metres, and the ground that a planner should keep out of.

An object's region is its footprint swept over the ellipse of its position. Errors have heavier
tails than a Gaussian, so the ellipse's Mahalanobis radius for a confidence c is that of a Student's
t:

    radius^2 = (nu - 2) ((1 - c)^(-2 / nu) - 1)

A camera's error is a factor of the range r, so a point of the ellipse that lies e nearer than its
centre is moved to r (1 - exp(-e / r)) nearer. A doubtful, distant object then never reaches the
camera.
"""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import exprel

from udet_ros.scene.grid import CELL_M, UNKNOWN, Grid
from udet_ros.scene.kalman import KalmanFilters
from udet_ros.scene.motion import FROM_CAMERA
from udet_ros.utils.arrays import Bools, Floats, Ints

MAX_UNSEEN_S = 1.0
"""How long an object coasts without a detection."""
EXISTENCE_DECAY_S = 1.0

_TAIL = 4.0
"""nu, fitted so that regions hold the labelled footprints of KITTI's tracking sequences."""
_CORNER_NOISE = 0.11
"""The deviation of a corner, from the unknown size and heading, as a share of the longer side."""
_SIDE_CELLS = 320
"""The grid reaches 80 m each way from the camera."""
_ANGLES = (np.arange(16) + 0.5) * np.pi / 8
_NORMALS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_SUBPIXEL_BITS = 4
_NEAR_M, _FAR_M = 5.0, 1000.0


@dataclass(frozen=True)
class Objects:
    """N objects that were detected in this frame, or that coast since a recent one.

    They are in the fixed frame if the camera's pose is known, and otherwise in its optical frame.
    """

    ids: Ints
    """As in `Tracks`. Zero for a new object whose track is not yet confirmed."""
    class_ids: Ints
    existences: Floats
    """The smoothed score of its detections, which decays while it is unseen."""
    positions: Floats
    """N x 3 centres, in metres."""
    velocities: Floats
    """N x 3, in metres a second."""
    covariances: Floats
    """N x 6 x 6, of the position and then the velocity."""
    sizes: Floats
    """N x 3, in metres: extents along the columns of `axes`."""
    axes: Floats
    """N x 3 x 3: the camera's level axes (right, down, forward) when it last saw the object."""
    moving_probabilities: Floats
    """0.5 if the camera's pose is unknown."""
    ages: Floats
    """Seconds since its first detection."""
    unseen_for: Floats
    """Seconds since its last."""

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, selection: Ints | Bools) -> "Objects":
        return Objects(*(getattr(self, field.name)[selection] for field in fields(self)))

    def coasted(self, seconds: float) -> "Objects":
        """Return the objects after this long with no frame, less those that have expired."""
        filters = KalmanFilters(np.hstack([self.positions, self.velocities]), self.covariances)
        means, covariances = filters.predict(seconds, FROM_CAMERA.acceleration[0] ** 2 * np.eye(3))
        later = replace(
            self,
            existences=self.existences * np.exp(-seconds / EXISTENCE_DECAY_S),
            positions=means[:, :3],
            covariances=covariances,
            ages=self.ages + seconds,
            unseen_for=self.unseen_for + seconds,
        )
        return later[later.unseen_for <= MAX_UNSEEN_S]


class KeepOut(NamedTuple):
    """A square grid on the ground, whose rows run along y and columns along x."""

    cells: Grid
    """100 wherever an object may be, and otherwise `UNKNOWN`. No cell is ever free."""
    origin: tuple[float, float]
    """The corner of the first cell, in metres. It moves by whole cells, so nothing jitters."""


def regions(objects: Objects, to_plane: Floats, camera: Floats, confidence: float) -> Floats:
    """Return N x 16 x 2 corners of polygons that each hold an object at this confidence.

    `to_plane` is 2 x 4: it takes homogeneous points of the objects' frame to x and y on the ground.
    `camera` is the camera's x and y there.
    """
    turn, shift = to_plane[:, :3], to_plane[:, 3]
    radius = np.sqrt((_TAIL - 2) * ((1 - confidence) ** (-2 / _TAIL) - 1))
    # The furthest point of a sum of convex shapes, along a normal, is the sum of their own.
    corner_noise = (_CORNER_NOISE * objects.sizes[:, ::2].max(axis=1))[:, None, None] ** 2
    spreads = turn @ objects.covariances[:, :3, :3] @ turn.T + corner_noise * np.eye(2)
    stretched = _NORMALS @ spreads
    on_ellipse = radius * stretched / np.sqrt((stretched * _NORMALS).sum(axis=2, keepdims=True))
    halves = turn @ objects.axes * objects.sizes[:, None] / 2
    on_footprint = np.sign(_NORMALS @ halves) @ halves.swapaxes(1, 2)
    centres = (objects.positions @ turn.T + shift)[:, None]
    sight = centres - camera
    nearer = -(on_ellipse * sight).sum(axis=2) / ((sight**2).sum(axis=2) + _NEAR_M**2)  # e / r
    on_ellipse *= exprel(-nearer.clip(min=0))[..., None]
    return np.asarray(centres + on_ellipse + on_footprint)


class Plane(NamedTuple):
    """The ground that a keep-out grid lies on."""

    frame_id: str
    """A frame whose z is up."""
    transform: Floats
    """2 x 4, as `regions` takes it."""
    camera: Floats
    """The camera's x and y, in metres."""
    height: float
    """The ground's z, in metres."""


@dataclass(frozen=True)
class Situation:
    """All that a planner is told of one camera's objects, at one time."""

    stamp: int
    frame_id: str
    fixed: bool
    camera: Floats
    """4 x 4: the optical frame's pose in that frame."""
    state: str
    """A result's, or `stale`."""
    classes: tuple[str, ...]
    objects: Objects
    confidence: float
    plane: Plane | None
    """None if neither the camera's pose nor its mounting is known."""
    bearings: Floats
    """M x 2 x 2 directions on the plane, between which lies a detection that has no position."""

    def coasted(self, seconds: float) -> "Situation":
        """Return the situation after this long with no frame."""
        return replace(
            self,
            stamp=self.stamp + round(seconds * 1e9),
            state="stale",
            objects=self.objects.coasted(seconds),
            bearings=self.bearings if seconds <= MAX_UNSEEN_S else self.bearings[:0],
        )

    def keep_out(self) -> KeepOut:
        """Mark every cell that an object's region, or a bearing, touches."""
        assert self.plane
        camera = self.plane.camera
        origin = (np.rint(camera / CELL_M) - _SIDE_CELLS // 2) * CELL_M
        polygons = regions(self.objects, self.plane.transform, camera, self.confidence)
        # Widening by half a cell makes a polygon cover the centre of each cell that it touches.
        shapes = list(polygons + np.sign(_NORMALS) * CELL_M / 2)
        for first, second in self.bearings / np.linalg.norm(self.bearings, axis=2, keepdims=True):
            middle = (first + second) / np.linalg.norm(first + second)
            shapes.append(camera + _FAR_M * np.array([0 * first, first, middle, second]))
        cells = np.full((_SIDE_CELLS, _SIDE_CELLS), UNKNOWN, np.int8)
        for shape in shapes:
            corners = ((shape - origin).clip(-1e4, 1e4) / CELL_M - 0.5) * 2**_SUBPIXEL_BITS
            cv2.fillPoly(cells, [np.rint(corners).astype(np.int32)], (100,), shift=_SUBPIXEL_BITS)
        return KeepOut(cells, (float(origin[0]), float(origin[1])))
