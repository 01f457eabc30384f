"""Identities and velocities, from filters that take each detection's own covariance as noise."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from udet_ros.scene.kalman import Filters
from udet_ros.scene.localization import Positions
from udet_ros.structures.boxes import edge_scales, ious
from udet_ros.structures.detections import UNKNOWN_VARIANCE, Detections
from udet_ros.utils.arrays import Bools, Floats, Ints

_MAX_UNSEEN_S = 1.0
_CONFIRMING_EVIDENCE = 0.85
_MEMORY_S = 0.3
"""A track gets its id when its scores, fading over this time, add up to that much."""
_GATE = 30.0
"""The squared Mahalanobis distance over four edges beyond which a pair cannot match."""
_SURE_OVERLAP = 0.3
"""An IoU that lets a pair match anyway, since errors have heavier tails than a Gaussian."""
_NEW_OBJECT_COST = 6.0
"""Of taking a detection for a new object. Costs are in nats."""
_CLASS_COST = 2.0
_UNSEEN_COST_PER_S = 4.0
_TENTATIVE_COST = 3.0
_WEAKNESS_COST = 3.0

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
    """N, from 1. Zero until the track is confirmed, and if frames are not tracked."""
    velocity_valid: Bools
    """N: whether the velocity is known, which takes an id and two positions."""
    velocities: Floats
    """N x 3, relative to the camera in its optical frame, in metres a second."""
    covariances: Floats
    """N x 3 x 3, of the velocities. Huge where they are unknown."""

    @classmethod
    def unknown(cls, count: int) -> "Tracks":
        """Return rows for detections that are not tracked."""
        blank = Positions.unknown(count)
        return cls(np.zeros(count, int), blank.valid, blank.centres, blank.covariances)


_FACTS = np.dtype([("id", int), ("seen", np.int64), ("evidence", float), ("located", bool)])
"""Of a track. `id` is 0 until it is confirmed, and `seen` is its last detection's stamp."""


class _State(NamedTuple):
    facts: NDArray[Any]
    classes: Floats
    """The last class probabilities, as unit vectors."""
    boxes: Filters
    places: Filters


class Tracker:
    """Follows the objects of one camera."""

    def __init__(self) -> None:
        self._last_id = 0
        self._stamp = 0
        self._state: _State | None = None

    def reset(self) -> None:
        """Forget every object. Ids are not reused."""
        self._state = None

    def __call__(self, detections: Detections, positions: Positions, stamp: int) -> Tracks:
        """Take in a frame, with its stamp in nanoseconds. Time that stands or jumps back resets."""
        seconds, self._stamp = (stamp - self._stamp) / 1e9, stamp
        count, probabilities = len(detections), detections.class_probabilities
        facts = np.zeros(count, _FACTS)
        facts["seen"], facts["evidence"], facts["located"] = (
            stamp,
            detections.scores,
            positions.valid,
        )
        rates = _by_extents(_START_RATES, detections.boxes)
        state = _State(
            facts,
            probabilities / np.linalg.norm(probabilities, axis=1, keepdims=True),
            Filters.start(detections.boxes, detections.box_covariances, rates),
            Filters.start(positions.centres, positions.covariances, _START_SPEEDS),
        )
        moving = np.zeros(count, bool)
        if self._state and 0 < seconds <= _MAX_UNSEEN_S:
            state, moving = _continued(self._state, state, detections, positions, seconds, stamp)
        ids = state.facts["id"][:count]
        new = np.flatnonzero((ids == 0) & (state.facts["evidence"][:count] >= _CONFIRMING_EVIDENCE))
        ids[new] = self._last_id + 1 + np.arange(len(new))
        self._last_id += len(new)
        self._state = state
        return _report(
            ids.copy(), moving & (ids > 0), state.places.take(np.arange(count)), positions
        )


def _continued(
    old: _State,
    new: _State,
    detections: Detections,
    positions: Positions,
    seconds: float,
    stamp: int,
) -> tuple[_State, Bools]:
    """Continue old tracks in the rows of `new`, and append those that wait. Mark the velocities."""
    boxes = old.boxes.predicted(seconds, _by_extents(_BOX_AGILITY, old.boxes.means[:, :4]))
    places = old.places.predicted(seconds, _AGILITY)
    unseen, tentative = (stamp - old.facts["seen"]) / 1e9, old.facts["id"] == 0
    penalties = (
        _CLASS_COST * (1 - np.einsum("tc,dc->td", old.classes, new.classes))
        + (_UNSEEN_COST_PER_S * unseen + _TENTATIVE_COST * tentative)[:, None]
        - _WEAKNESS_COST * np.log(detections.scores + 1e-3)
    )
    rows, found = _pair(boxes, detections, penalties)
    new.facts["id"][found] = old.facts["id"][rows]
    new.facts["evidence"][found] += old.facts["evidence"][rows] * np.exp(-unseen[rows] / _MEMORY_S)
    measured = detections.boxes[found], detections.box_covariances[found]
    new.boxes.put(found, boxes.take(rows).corrected(*measured))
    unseen[rows] = np.inf

    both = old.facts["located"][rows] & positions.valid[found]
    rows, found, moving = rows[both], found[both], np.zeros(len(detections), bool)
    measured = positions.centres[found], positions.covariances[found]
    new.places.put(found, places.take(rows).corrected(*measured))
    moving[found] = True

    waiting = np.flatnonzero(unseen <= np.where(tentative, _MEMORY_S / 2, _MAX_UNSEEN_S))
    state = _State(
        np.concatenate([new.facts, old.facts[waiting]]),
        np.concatenate([new.classes, old.classes[waiting]]),
        new.boxes.joined(boxes.take(waiting)),
        new.places.joined(places.take(waiting)),
    )
    return state, moving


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
