"""Identities and velocities, from filters that take each detection's own covariance as noise.

A track has two constant-velocity Kalman filters: one on its box's four edges in pixels, which
decides association, and one on its position in metres, which gives the velocity. The cost of
pairing a track with a detection is a negative log likelihood in nats:

    4 log(1 + d^2 / 4) + log(det S) / 2 - 2 log(width * height) + penalties

S is the covariance of the difference of the two boxes [px^2], and d its Mahalanobis length. This is
a Student's t with four degrees of freedom, in units of the box's size. The assignment of least
cost wins, and a detection that is left over starts a track.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from udet_ros.scene.kalman import KalmanFilters
from udet_ros.scene.localization import UNKNOWN_COVARIANCE, Positions
from udet_ros.structures.boxes import edge_scales, ious
from udet_ros.structures.detections import Detections
from udet_ros.utils.arrays import Bools, Floats, Ints

_CONFIRMING_SCORE = 0.85
"""A track is tentative, with no id, until the decaying sum of its detections' scores is this."""
_SCORE_DECAY_S = 0.3
_MAX_UNSEEN_S = 1.0
_MAX_TENTATIVE_UNSEEN_S = 0.15

_GATE = 30.0
"""The d^2 beyond which a pair cannot match."""
_GATE_BYPASS_IOU = 0.3
"""An overlap that lets a pair through the gate, since errors have heavier tails than a Gaussian."""
_NEW_TRACK_COST = 6.0
_CLASS_COST = 2.0
_UNSEEN_COST_PER_S = 4.0
_TENTATIVE_COST = 3.0
_LOW_SCORE_COST = 3.0

# A box mostly shifts or grows as a whole. These are covariances of left, top, right and bottom,
# in units of the box's width and height.
_SHIFT = np.tile(np.diag([1.0, 0.15]), (2, 2))
_GROWTH = np.outer([-1, -1, 1, 1], [-1, -1, 1, 1])
_BOX_RATE_PRIOR = 3.0**2 * _SHIFT + 0.3**2 * _GROWTH + 0.3**2 * np.eye(4)
"""Per s^2."""
_BOX_PROCESS_NOISE = 1.5**2 * _SHIFT + 0.2**2 * _GROWTH + 0.3**2 * np.eye(4)
"""Per s^3."""

_VELOCITY_PRIOR = np.diag([8.0, 1.0, 15.0]) ** 2
"""In m^2 / s^2, relative to a moving camera."""
_POSITION_PROCESS_NOISE = np.diag([3.0, 1.0, 3.0]) ** 2
"""In m^2 / s^3. It includes the camera's own braking and turning."""


@dataclass(frozen=True)
class Tracks:
    """One row for each of N detections. An object that was only predicted has none."""

    ids: Ints
    """N, from 1. Zero until the track is confirmed, and if frames are not tracked."""
    velocity_valid: Bools
    """N: whether the velocity is known, which takes an id and two positions."""
    velocities: Floats
    """N x 3, relative to the camera in its optical frame, in metres a second."""
    covariances: Floats
    """N x 3 x 3, of the velocities. Huge where they are unknown."""

    @classmethod
    def unknown(cls, count: int) -> Self:
        """Return rows for detections that are not tracked."""
        covariances = np.tile(UNKNOWN_COVARIANCE, (count, 1, 1))
        return cls(np.zeros(count, int), np.zeros(count, bool), np.zeros((count, 3)), covariances)


class Tracker(Protocol):
    """Follows the objects of one camera from frame to frame."""

    def __call__(self, detections: Detections, positions: Positions, stamp: int) -> Tracks:
        """Take in the next frame, with its stamp in nanoseconds."""

    def reset(self) -> None:
        """Forget every object."""


class NullTracker:
    """For unrelated pictures, which get no ids or velocities."""

    def __call__(self, detections: Detections, positions: Positions, stamp: int) -> Tracks:
        """Leave every detection untracked."""
        return Tracks.unknown(len(detections))

    def reset(self) -> None:
        """Do nothing: it keeps no state."""


class _TrackTable(NamedTuple):
    """T tracks, one a row."""

    ids: Ints
    """Zero while a track is tentative."""
    last_seen: Ints
    """The stamp of its last detection, in nanoseconds."""
    score_sums: Floats
    has_position: Bools
    class_vectors: Floats
    """T x C: its last class probabilities, scaled to unit length."""
    box_filters: KalmanFilters
    position_filters: KalmanFilters

    @classmethod
    def start(cls, detections: Detections, positions: Positions, stamp: int) -> Self:
        """Start a tentative track from each detection."""
        boxes, probabilities = detections.boxes, detections.class_probabilities
        return cls(
            ids=np.zeros(len(detections), int),
            last_seen=np.full(len(detections), stamp, np.int64),
            score_sums=detections.scores.astype(float),
            has_position=positions.valid,
            class_vectors=probabilities / np.linalg.norm(probabilities, axis=1, keepdims=True),
            box_filters=KalmanFilters.start(
                boxes, detections.box_covariances, _in_pixels(_BOX_RATE_PRIOR, boxes)
            ),
            position_filters=KalmanFilters.start(
                positions.centres, positions.covariances, _VELOCITY_PRIOR
            ),
        )

    def predict(self, seconds: float) -> Self:
        """Return the tracks `seconds` later."""
        box_noise = _in_pixels(_BOX_PROCESS_NOISE, self.box_filters.means[:, :4])
        return self._replace(
            box_filters=self.box_filters.predict(seconds, box_noise),
            position_filters=self.position_filters.predict(seconds, _POSITION_PROCESS_NOISE),
        )

    def extended(self, other: "_TrackTable", rows: Ints) -> "_TrackTable":
        """Return these tracks followed by some rows of another table."""
        if not len(rows):
            return self
        return _TrackTable(
            np.concatenate([self.ids, other.ids[rows]]),
            np.concatenate([self.last_seen, other.last_seen[rows]]),
            np.concatenate([self.score_sums, other.score_sums[rows]]),
            np.concatenate([self.has_position, other.has_position[rows]]),
            np.concatenate([self.class_vectors, other.class_vectors[rows]]),
            self.box_filters.concatenate(other.box_filters.take(rows)),
            self.position_filters.concatenate(other.position_filters.take(rows)),
        )


class KalmanTracker:
    """The tracker that this module describes."""

    def __init__(self) -> None:
        self._last_id = 0
        self._stamp = 0
        self._table: _TrackTable | None = None

    def reset(self) -> None:
        """Forget every object. Ids are not reused."""
        self._table = None

    def __call__(self, detections: Detections, positions: Positions, stamp: int) -> Tracks:
        """Take in a frame, with its stamp in nanoseconds. A stamp that does not advance resets."""
        seconds, self._stamp = (stamp - self._stamp) / 1e9, stamp
        # Every detection starts as a new track. One that matches takes over the old track's state.
        current = _TrackTable.start(detections, positions, stamp)
        has_velocity = np.zeros(len(detections), bool)
        previous, coasting = current, np.empty(0, int)
        if self._table is not None and 0 < seconds <= _MAX_UNSEEN_S:
            previous = self._table.predict(seconds)
            unseen_s = (stamp - previous.last_seen) / 1e9
            old, new = _associate(previous, current, detections, unseen_s)

            decay = np.exp(-unseen_s[old] / _SCORE_DECAY_S)
            current.ids[new] = previous.ids[old]
            current.score_sums[new] += previous.score_sums[old] * decay
            measured = detections.boxes[new], detections.box_covariances[new]
            current.box_filters.put(new, previous.box_filters.take(old).update(*measured))

            alive = unseen_s <= np.where(previous.ids > 0, _MAX_UNSEEN_S, _MAX_TENTATIVE_UNSEEN_S)
            alive[old] = False
            coasting = np.flatnonzero(alive)

            located = previous.has_position[old] & positions.valid[new]
            old, new = old[located], new[located]
            measured = positions.centres[new], positions.covariances[new]
            current.position_filters.put(new, previous.position_filters.take(old).update(*measured))
            has_velocity[new] = True

        self._confirm(current)
        self._table = current.extended(previous, coasting)
        return _report(current, has_velocity, positions)

    def _confirm(self, table: _TrackTable) -> None:
        rows = np.flatnonzero((table.ids == 0) & (table.score_sums >= _CONFIRMING_SCORE))
        table.ids[rows] = self._last_id + 1 + np.arange(len(rows))
        self._last_id += len(rows)


def _in_pixels(covariance: Floats, boxes: Floats) -> Floats:
    """Scale a 4 x 4 covariance from units of each box's width and height to N x 4 x 4 in px^2."""
    extents = np.maximum(edge_scales(boxes), 1)
    return covariance * extents[:, :, None] * extents[:, None]


def _associate(
    tracks: _TrackTable, current: _TrackTable, detections: Detections, unseen_s: Floats
) -> tuple[Ints, Ints]:
    """Return the most likely pairs, as indices of tracks and of detections."""
    predicted = tracks.box_filters.means[:, :4]
    predicted_covariances = tracks.box_filters.covariances[:, :4, :4]
    errors = detections.boxes - predicted[:, None]
    overlapping = ious(predicted, detections.boxes) > _GATE_BYPASS_IOU
    # If one edge alone is beyond the gate then so is d^2, so most pairs need no matrix inverse.
    variances = predicted_covariances.diagonal(axis1=1, axis2=2)[:, None]
    edges_in_gate = (errors**2 < _GATE * (variances + detections.edge_deviations**2)).all(axis=2)
    rows, columns = np.nonzero(overlapping | edges_in_gate)

    errors = errors[rows, columns]
    covariances = predicted_covariances[rows] + detections.box_covariances[columns]
    squared = (errors * np.linalg.solve(covariances, errors[..., None])[..., 0]).sum(axis=1)
    class_similarities = (tracks.class_vectors[rows] * current.class_vectors[columns]).sum(axis=1)
    costs = (
        4 * np.log1p(squared / 4)
        + np.linalg.slogdet(covariances).logabsdet / 2
        - np.log(edge_scales(detections.boxes)).sum(axis=1)[columns]
        + _CLASS_COST * (1 - class_similarities)
        + _UNSEEN_COST_PER_S * unseen_s[rows]
        + np.where(tracks.ids[rows] == 0, _TENTATIVE_COST, 0)
        - _LOW_SCORE_COST * np.log(detections.scores[columns] + 1e-3)
    )
    allowed = ((squared < _GATE) | overlapping[rows, columns]) & (costs < _NEW_TRACK_COST)

    savings = np.zeros(overlapping.shape)
    savings[rows, columns] = np.where(allowed, _NEW_TRACK_COST - costs, 0)
    rows, columns = linear_sum_assignment(savings, maximize=True)
    paired = savings[rows, columns] > 0
    return rows[paired], columns[paired]


def _report(table: _TrackTable, has_velocity: Bools, positions: Positions) -> Tracks:
    """Read out the tracks of this frame's detections.

    An error in an object's assumed size scales all its positions, and so its velocity v, by one
    factor that no filter averages away. Its variance, tr(cov p) / |p|^2, times v v' is added.
    """
    valid, filters = has_velocity & (table.ids > 0), table.position_filters
    velocities = np.where(valid[:, None], filters.means[:, 3:], 0)
    squared_ranges = (positions.centres**2).sum(axis=1) + 1e-9
    scale_variances = positions.covariances.trace(axis1=1, axis2=2) / squared_ranges
    from_scale = scale_variances[:, None, None] * velocities[:, :, None] * velocities[:, None]
    covariances = filters.covariances[:, 3:, 3:] + from_scale
    covariances[~valid] = UNKNOWN_COVARIANCE
    return Tracks(table.ids.copy(), valid, velocities, covariances)
