"""Identities and velocities, from filters that take each detection's own covariance as noise.

A track has a constant-velocity Kalman filter on its box's four edges in pixels, on which
`association` pairs it with a detection, and the filters of `motion` on its position in metres. A
detection that is left over starts a track. If the camera's pose is known, each box is first moved
as a standing object's would be.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from udet_ros.scene.association import PredictedTracks, associate
from udet_ros.scene.kalman import KalmanFilters
from udet_ros.scene.localization import UNKNOWN_COVARIANCE, Positions
from udet_ros.scene.motion import FROM_CAMERA, IN_FIXED_FRAME, MotionFilters
from udet_ros.scene.objects import EXISTENCE_DECAY_S, MAX_UNSEEN_S, Objects
from udet_ros.structures.boxes import edge_scales
from udet_ros.structures.camera import CameraModel
from udet_ros.structures.detections import CONFIDENT_SCORE, Detections
from udet_ros.structures.poses import Pose
from udet_ros.structures.transforms import LEVEL, Extrinsics
from udet_ros.utils.arrays import Bools, Floats, Ints

_CONFIRMING_SCORE = 0.85
"""A track is tentative, with no id, until the decaying sum of its detections' scores is this."""
_SCORE_DECAY_S = 0.3
_SCORE_PERIOD_S = 0.1
"""Detections closer in time count for less, so that a fast camera confirms no weaker ones."""
_REMEMBERED_S = 4.0
"""How long a track waits if the camera's pose is known. It is reported only for `MAX_UNSEEN_S`."""
_MAX_TENTATIVE_UNSEEN_S = 0.15

# A box mostly shifts or grows as a whole. These are covariances of left, top, right and bottom,
# in units of the box's width and height.
_SHIFT = np.tile(np.diag([1.0, 0.15]), (2, 2))
_GROWTH = np.outer([-1, -1, 1, 1], [-1, -1, 1, 1])
_BOX_RATE_PRIOR = 3.0**2 * _SHIFT + 0.3**2 * _GROWTH + 0.3**2 * np.eye(4)
"""Per s^2."""
_BOX_PROCESS_NOISE = 1.5**2 * _SHIFT + 0.2**2 * _GROWTH + 0.3**2 * np.eye(4)
"""Per s^3."""
_OWN_MOTION_SHARE = 0.05
"""Of that noise: what is left once the camera's own motion is known."""
_LOST_RATE_S = 0.15

_MAX_SPEED, _MAX_ACCELERATION, _MAX_TURN_RATE = 70.0, 20.0, 2.0
"""Of a camera, in m/s, m/s^2 and rad/s. A pose that changes by more has jumped."""
_NEAR_M, _FAR_M = 4.0, 1000.0
_POSE_NOISE_M, _POSE_NOISE_RAD = 0.2, 0.02


@dataclass(frozen=True)
class Tracks:
    """One row for each of N detections. An object that was only predicted is in `objects` alone."""

    ids: Ints
    """N, from 1. Zero until the track is confirmed, and if frames are not tracked."""
    velocity_valid: Bools
    """N: whether the velocity is known, which takes an id and two positions."""
    velocities: Floats
    """N x 3, relative to the camera in its optical frame, in metres a second."""
    covariances: Floats
    """N x 3 x 3, of the velocities. Huge where they are unknown."""
    objects: Objects


class Viewpoint(NamedTuple):
    """When and from where a frame was seen."""

    time: int
    """In nanoseconds."""
    extrinsics: Extrinsics = LEVEL
    pose: Pose | None = None
    camera: CameraModel | None = None
    size: tuple[float, float] = (np.inf, np.inf)
    """The image's width and height, in pixels."""

    @property
    def matrix(self) -> Floats:
        """4 x 4: from the optical frame to that of the tracks. With no pose they are the same."""
        return self.pose.matrix if self.pose else np.eye(4)


class Tracker(Protocol):
    """Follows the objects of one camera from frame to frame."""

    def __call__(self, detections: Detections, positions: Positions, view: Viewpoint) -> Tracks:
        """Take in the next frame."""

    def reset(self) -> None:
        """Forget every object."""


class NullTracker:
    """For unrelated pictures, which get no ids or velocities."""

    def __call__(self, detections: Detections, positions: Positions, view: Viewpoint) -> Tracks:
        """Take every detection as a new object."""
        first = KalmanTracker()(detections, positions, view)
        objects = replace(first.objects, ids=np.zeros_like(first.objects.ids))
        return replace(first, ids=np.zeros_like(first.ids), objects=objects)

    def reset(self) -> None:
        """Do nothing: it keeps no state."""


class _TrackTable(NamedTuple):
    """T tracks, one a row."""

    ids: Ints
    """Zero while a track is tentative."""
    first_seen: Ints
    last_seen: Ints
    """The times of its first and last detections, in nanoseconds."""
    score_sums: Floats
    class_probabilities: Floats
    """T x C, of its last detection."""
    box_means: Floats
    box_covariances: Floats
    position_counts: Ints
    existences: Floats
    sizes: Floats
    axes: Floats
    motion_means: Floats
    motion_covariances: Floats
    motion_weights: Floats
    motion_noise: Floats
    motion_residuals: Floats

    @property
    def boxes(self) -> KalmanFilters:
        """The filters on the boxes. Their arrays are the table's."""
        return KalmanFilters(self.box_means, self.box_covariances)

    @property
    def motions(self) -> MotionFilters:
        """The filters on the positions. Their arrays are the table's."""
        return MotionFilters._make(self[-len(MotionFilters._fields) :])


def _take[Columns: tuple[Any, ...]](table: Columns, rows: Ints) -> Columns:
    """Return a copy of some rows of a named tuple of arrays."""
    return type(table)(*(column[rows] for column in table))


def _put(table: tuple[Any, ...], rows: Ints | slice, values: tuple[Any, ...]) -> None:
    for column, part in zip(table, values, strict=True):
        column[rows] = part


class KalmanTracker:
    """The tracker that this module describes."""

    def __init__(self) -> None:
        self._last_id = 0
        self._table: _TrackTable | None = None
        self._view = Viewpoint(0)
        self._camera_velocity: Floats | None = None

    def reset(self) -> None:
        """Forget every object. Ids are not reused."""
        self._table = None

    def __call__(self, detections: Detections, positions: Positions, view: Viewpoint) -> Tracks:
        """Take in a frame. Time that does not advance, or a pose that jumps, resets the tracks."""
        earlier, self._view = self._view, view
        seconds = (view.time - earlier.time) / 1e9
        if not (0 < seconds <= MAX_UNSEEN_S and self._follows(earlier, view, seconds)):
            self._table = self._camera_velocity = None
        dynamics = IN_FIXED_FRAME if view.pose else FROM_CAMERA
        axes = view.matrix[:3, :3] @ view.extrinsics.optical_to_level.T
        up, count = -axes[:, 1], len(detections)
        rotation, origin = view.matrix[:3, :3], view.matrix[:3, 3]
        centres = positions.centres @ rotation.T + origin
        noise = rotation @ positions.covariances @ rotation.T

        # Every detection starts as a new track. One that matches takes over the old track's state.
        boxes = detections.boxes
        table = _TrackTable(
            np.zeros(count, int),
            np.full(count, view.time, np.int64),
            np.full(count, view.time, np.int64),
            detections.scores.astype(float),
            detections.class_probabilities,
            *KalmanFilters.start(
                boxes, detections.box_covariances, _in_pixels(_BOX_RATE_PRIOR, boxes)
            ),
            positions.valid.astype(int),
            detections.scores.astype(float),
            positions.sizes.copy(),
            np.tile(axes, (count, 1, 1)),
            *MotionFilters.start(centres, noise, dynamics, up),
        )
        if previous := self._table:
            _predict_boxes(previous, earlier, view)
            _put(previous.motions, slice(None), previous.motions.predict(seconds, dynamics, up))
            previous.existences[:] *= np.exp(-seconds / EXISTENCE_DECAY_S)
            table = _continued(previous, table, detections, view)

        confirmed = np.flatnonzero((table.ids == 0) & (table.score_sums >= _CONFIRMING_SCORE))
        table.ids[confirmed] = self._last_id + 1 + np.arange(len(confirmed))
        self._last_id += len(confirmed)
        self._table = table
        return _report(table, positions.valid, earlier, view)

    def _follows(self, earlier: Viewpoint, view: Viewpoint, seconds: float) -> bool:
        """Tell whether a camera can have moved between two poses, and note its velocity."""
        if not (earlier.pose and view.pose):
            return earlier.pose is view.pose
        velocity = (view.matrix[:3, 3] - earlier.matrix[:3, 3]) / seconds
        if self._camera_velocity is None:
            change, limit = velocity, _MAX_SPEED
        else:
            change, limit = velocity - self._camera_velocity, _MAX_ACCELERATION * seconds
        self._camera_velocity = velocity
        cosine = ((earlier.matrix[:3, :3] * view.matrix[:3, :3]).sum() - 1) / 2
        return bool(
            earlier.pose.fixed_frame == view.pose.fixed_frame
            and np.linalg.norm(change) <= limit + _POSE_NOISE_M / seconds
            and np.arccos(cosine.clip(-1, 1)) <= _MAX_TURN_RATE * seconds + _POSE_NOISE_RAD
        )


def _predict_boxes(table: _TrackTable, earlier: Viewpoint, view: Viewpoint) -> None:
    """Bring the box filters to a frame's time, in place."""
    seconds = (view.time - earlier.time) / 1e9
    noise = _in_pixels(_BOX_PROCESS_NOISE, table.box_means[:, :4])
    if view.pose and view.camera:
        _move_with_camera(table, earlier.matrix, view.matrix, view.camera.matrix)
        noise *= _OWN_MOTION_SHARE
        # The rates of a box that is lost are mostly noise, which would carry it far away.
        kept = np.ones_like(table.box_means)
        kept[table.last_seen < earlier.time, 4:] = np.exp(-seconds / _LOST_RATE_S)
        table.box_means[:] *= kept
        table.box_covariances[:] *= kept[:, :, None] * kept[:, None]
    _put(table.boxes, slice(None), table.boxes.predict(seconds, noise))


def _move_with_camera(table: _TrackTable, before: Floats, after: Floats, matrix: Floats) -> None:
    """Move each box as a standing object's would move between two 4 x 4 poses of the camera.

    The box filters are then left with the objects' own motion. `matrix` is the 3 x 3 intrinsics.
    """
    centres = table.motions.centres
    depths = np.where(table.position_counts > 0, (centres - before[:3, 3]) @ before[:3, 2], _FAR_M)
    focal, principal = matrix.diagonal()[:2], matrix[:2, 2]
    rays = (table.box_means[:, :4].reshape(-1, 2, 2) - principal) / focal
    points = np.dstack([rays, np.ones((len(rays), 2))]) * depths.clip(_NEAR_M)[:, None, None]
    points = (points @ before[:3, :3].T + (before[:3, 3] - after[:3, 3])) @ after[:3, :3]
    pixels = points[..., :2] / points[..., 2:].clip(_NEAR_M / 2) * focal + principal
    table.box_means[:, :4] = pixels.reshape(-1, 4).clip(-1e5, 1e5)


def _continued(
    previous: _TrackTable,
    current: _TrackTable,
    detections: Detections,
    view: Viewpoint,
) -> _TrackTable:
    """Hand predicted tracks to the detections that match them, and append those that coast."""
    unseen_s = (view.time - previous.last_seen) / 1e9
    predicted = PredictedTracks(
        previous.box_means[:, :4].clip(0, view.size * 2),
        previous.box_covariances[:, :4, :4],
        previous.class_probabilities,
        unseen_s,
        tentative=previous.ids == 0,
    )
    old, new = associate(predicted, detections)
    current.ids[new], current.first_seen[new] = previous.ids[old], previous.first_seen[old]
    current.score_sums[new] *= np.minimum(unseen_s[old] / _SCORE_PERIOD_S, 1)
    current.score_sums[new] += previous.score_sums[old] * np.exp(-unseen_s[old] / _SCORE_DECAY_S)
    current.existences[new] = np.maximum(current.existences[new], previous.existences[old])
    edges = detections.boxes[new], detections.box_covariances[new]
    _put(current.boxes, new, _take(previous.boxes, old).update(*edges))

    remembered_s = _REMEMBERED_S if view.pose else MAX_UNSEEN_S
    alive = unseen_s <= np.where(previous.ids > 0, remembered_s, _MAX_TENTATIVE_UNSEEN_S)
    alive[old] = False

    located = (previous.position_counts[old] > 0) & (current.position_counts[new] > 0)
    old, new = old[located], new[located]
    measured = current.motion_means[new, 0, :3], current.motion_noise[new]
    _put(current.motions, new, _take(previous.motions, old).update(*measured))
    current.position_counts[new] += previous.position_counts[old]
    coasting = _take(previous, np.flatnonzero(alive))
    return _TrackTable._make(map(np.concatenate, zip(current, coasting, strict=True)))


def _in_pixels(covariance: Floats, boxes: Floats) -> Floats:
    """Scale a 4 x 4 covariance from units of each box's width and height to N x 4 x 4 in px^2."""
    extents = np.maximum(edge_scales(boxes), 1)
    return covariance * extents[:, :, None] * extents[:, None]


def _report(table: _TrackTable, located: Bools, earlier: Viewpoint, view: Viewpoint) -> Tracks:
    """Read out a table whose first N rows are the tracks of this frame's detections."""
    count, (means, covariances) = len(located), table.motions.estimates()
    valid = located & (table.position_counts[:count] > 1) & (table.ids[:count] > 0)
    # The camera's own motion, v_c and omega, adds -v_c - omega x p to a relative velocity.
    seconds, to_optical = max(view.time - earlier.time, 1) / 1e9, view.matrix[:3, :3].T
    before = (means[:count, :3] - earlier.matrix[:3, 3]) @ earlier.matrix[:3, :3]
    now = (means[:count, :3] - view.matrix[:3, 3]) @ to_optical.T
    velocities = means[:count, 3:] @ to_optical.T + (now - before) / seconds
    velocity_covariances = to_optical @ covariances[:count, 3:, 3:] @ to_optical.T
    velocities[~valid], velocity_covariances[~valid] = 0, UNKNOWN_COVARIANCE

    unseen_for = (view.time - table.last_seen) / 1e9
    objects = Objects(
        ids=table.ids,
        class_ids=table.class_probabilities.argmax(axis=1),
        existences=table.existences,
        positions=means[:, :3],
        velocities=means[:, 3:],
        covariances=covariances,
        sizes=table.sizes,
        axes=table.axes,
        moving_probabilities=table.motion_weights[:, 1] if view.pose else np.full(len(means), 0.5),
        ages=(view.time - table.first_seen) / 1e9,
        unseen_for=unseen_for,
    )
    reported = (table.position_counts > 0) & (
        (table.ids > 0) | (table.existences >= CONFIDENT_SCORE)
    )
    reported &= unseen_for <= MAX_UNSEEN_S
    ids = table.ids[:count].copy()
    return Tracks(ids, valid, velocities, velocity_covariances, objects[reported])
