"""Identities and velocities, from filters that take each detection's own covariance as noise."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from udet_ros.arrays import Bools, Floats, Ints
from udet_ros.boxes import edge_scales, ious
from udet_ros.detections import UNKNOWN_VARIANCE, Detections
from udet_ros.scene.kalman import Filters
from udet_ros.scene.positions import Positions

_MAX_UNSEEN_S = 1.0
_GATE = 30.0
"""The squared Mahalanobis distance over four edges beyond which a pair cannot match."""
_SURE_OVERLAP = 0.3
"""An IoU that lets a pair match anyway, since errors have heavier tails than a Gaussian."""
_NEW_OBJECT_COST = 6.0
"""Of taking a detection for a new object. Costs are in nats."""
_CLASS_COST = 4.0
_UNSEEN_COST_PER_S = 4.0

# Edges mostly move together. These are covariances in (box extents a second) squared.
_SHIFT = np.tile(np.diag([1.0, 0.15]), (2, 2))
_GROWTH = np.outer([-1, -1, 1, 1], [-1, -1, 1, 1])
_START_RATES = 3.0**2 * _SHIFT + 0.3**2 * _GROWTH + 0.3**2 * np.eye(4)
_BOX_AGILITY = 1.5**2 * _SHIFT + 0.2**2 * _GROWTH + 0.3**2 * np.eye(4)

_START_SPEEDS = np.diag([8.0, 1.0, 15.0]) ** 2
"""Relative to a moving camera, in (metres a second) squared."""
_AGILITY = np.diag([3.0, 1.0, 3.0])[None] ** 2
"""In metres squared a second cubed. It includes the camera's own braking and turning."""


@dataclass(frozen=True)
class Tracks:
    """One row for each of N detections. An object that was only predicted has none."""

    ids: Ints
    """N, from 1. Zero if the frames are not tracked."""
    moving: Bools
    """N: whether the velocity is known, which takes two positions."""
    velocities: Floats
    """N x 3, relative to the camera in its optical frame, in metres a second."""
    covariances: Floats
    """N x 3 x 3, of the velocities. Huge where they are unknown."""

    @classmethod
    def unknown(cls, count: int) -> "Tracks":
        """Return rows for detections that are not tracked."""
        blank = Positions.unknown(count)
        return cls(np.zeros(count, int), blank.valid, blank.centres, blank.covariances)


class _Facts(NamedTuple):
    ids: Ints
    seen: Ints
    """The stamp of the last detection."""
    classes: Floats
    """The last class probabilities, as unit vectors."""
    located: Bools


class Tracker:
    """Follows the objects of one camera."""

    def __init__(self) -> None:
        self._last_id = 0
        self._stamp = 0
        self._state: tuple[_Facts, Filters, Filters] | None = None

    def reset(self) -> None:
        """Forget every object. Ids are not reused."""
        self._state = None

    def __call__(self, detections: Detections, positions: Positions, stamp: int) -> Tracks:
        """Take in a frame, with its stamp in nanoseconds. Time that stands or jumps back resets."""
        seconds, self._stamp = (stamp - self._stamp) / 1e9, stamp
        count, probabilities = len(detections), detections.class_probabilities
        facts = _Facts(
            np.zeros(count, int),
            np.full(count, stamp),
            probabilities / np.linalg.norm(probabilities, axis=1, keepdims=True),
            positions.valid,
        )
        rates = _by_extents(_START_RATES, detections.boxes)
        boxes = Filters.start(detections.boxes, detections.box_covariances, rates)
        places = Filters.start(positions.centres, positions.covariances, _START_SPEEDS)
        moving, state = np.zeros(count, bool), (facts, boxes, places)

        if self._state and 0 < seconds <= _MAX_UNSEEN_S:
            old, old_boxes, old_places = self._state
            agility = _by_extents(_BOX_AGILITY, old_boxes.means[:, :4])
            old_boxes = old_boxes.predicted(seconds, agility)
            old_places = old_places.predicted(seconds, _AGILITY)
            unseen = (stamp - old.seen) / 1e9
            penalties = _CLASS_COST * (1 - old.classes @ facts.classes.T)
            rows, found = _pair(
                old_boxes, detections, penalties + _UNSEEN_COST_PER_S * unseen[:, None]
            )
            facts.ids[found] = old.ids[rows]
            measured = detections.boxes[found], detections.box_covariances[found]
            boxes.put(found, old_boxes.take(rows).corrected(*measured))
            unseen[rows] = np.inf

            both = old.located[rows] & positions.valid[found]
            rows, found = rows[both], found[both]
            measured = positions.centres[found], positions.covariances[found]
            places.put(found, old_places.take(rows).corrected(*measured))
            moving[found] = True
            waiting = np.flatnonzero(unseen <= _MAX_UNSEEN_S)
            state = (
                _Facts(*(np.concatenate([a, b[waiting]]) for a, b in zip(facts, old, strict=True))),
                boxes.joined(old_boxes.take(waiting)),
                places.joined(old_places.take(waiting)),
            )

        ids = state[0].ids
        new = np.flatnonzero(ids == 0)
        ids[new] = self._last_id + 1 + np.arange(len(new))
        self._last_id += len(new)
        self._state = state
        return _report(ids[:count].copy(), moving, places, positions)


def _by_extents(covariance: Floats, boxes: Floats) -> Floats:
    """Turn a 4 x 4 covariance in box extents into N x 4 x 4 in pixels."""
    extents = np.maximum(edge_scales(boxes), 1)
    return covariance * extents[:, :, None] * extents[:, None]


def _pair(tracks: Filters, detections: Detections, penalties: Floats) -> tuple[Ints, Ints]:
    """Return the most likely pairs, as indices of tracks and of detections."""
    predicted, spread = tracks.means[:, :4], tracks.covariances[:, :4, :4]
    errors = detections.boxes - predicted[:, None]
    overlapping = ious(predicted, detections.boxes) > _SURE_OVERLAP
    # One edge beyond the gate puts all four beyond it, so most pairs need no inverse.
    variances = spread.diagonal(axis1=1, axis2=2)[:, None] + detections.edge_deviations**2
    rows, columns = np.nonzero(overlapping | (errors**2 < _GATE * variances).all(axis=2))
    errors, sums = errors[rows, columns], spread[rows] + detections.box_covariances[columns]
    distances = (errors * np.linalg.solve(sums, errors[..., None])[..., 0]).sum(axis=1)
    volumes = np.linalg.slogdet(sums)[1] - 2 * np.log(edge_scales(detections.boxes)).sum(1)[columns]
    # Minus the log density of a Student's t, relative to the box's size.
    costs = 4 * np.log1p(distances / 4) + volumes / 2 + penalties[rows, columns]
    allowed = ((distances < _GATE) | overlapping[rows, columns]) & (costs < _NEW_OBJECT_COST)
    gains = np.zeros(penalties.shape)
    gains[rows, columns] = (_NEW_OBJECT_COST - costs) * allowed
    rows, columns = linear_sum_assignment(gains, maximize=True)
    paired = gains[rows, columns] > 0
    return rows[paired], columns[paired]


def _report(ids: Ints, moving: Bools, places: Filters, positions: Positions) -> Tracks:
    velocities = places.means[:, 3:] * moving[:, None]
    # An object's unknown size scales all its positions alike, so no filter averages that away.
    squared_ranges = (positions.centres**2).sum(axis=1) + 1e-9
    scale_variances = positions.covariances.trace(axis1=1, axis2=2) / squared_ranges
    scaled = scale_variances[:, None, None] * velocities[:, :, None] * velocities[:, None]
    covariances = np.where(
        moving[:, None, None], places.covariances[:, 3:, 3:] + scaled, np.eye(3) * UNKNOWN_VARIANCE
    )
    return Tracks(ids, moving, velocities, covariances)
