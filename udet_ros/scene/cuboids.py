"""Fitting an upright cuboid of unknown heading to a box, as a posterior over a grid.

All lengths are metres in the camera's level frame (x right, y down, z forward). The cuboid has the
centre (X, Y, Z), the sides (W, H, L) and the heading u, a unit vector in x and z. Each edge of the
box is a ray that grazes it, with the slope l, r = x / z or t, b = y / z:

    reach(m) = (L |ux - m uz| + W |uz + m ux|) / 2          d = (L |uz| + W |ux|) / 2
    left     X = l Z + reach(l)                             top      Y - H / 2 = t Z + |t| d
    right    X = r Z - reach(r)                             bottom   Y + H / 2 = b Z - |b| d

For each heading and depth Z of the grid, those leave residuals: the two values of X must agree, the
top must lie H above the bottom, and the bottom on the ground. An edge at the image's border is only
a bound, so its residuals may have one sign at no cost.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from udet_ros.utils.arrays import Bools, Floats

_ANGLES = np.radians([0, 12, 35, 62, 90, 118, 145, 168, 0])
_HEADING_PRIOR = np.array([0.58, 0.09, 0.04, 0.03, 0.1, 0.03, 0.04, 0.09, 0.07])
"""Most road users lie along the camera's axis or across it. These are KITTI's shares, smoothed."""
_SCALES = np.array([1.0] * 8 + [0.66])[:, None]
"""Of the sides, with each heading. The last row is a child, whom only the ground can tell from an
adult further away."""
_CHILD_SPREAD = 0.1
"""Of a child's height, as a share of an adult's."""
_MAX_CHILD_WIDTH_M = 0.9
_UX, _UZ = np.sin(_ANGLES)[:, None], np.cos(_ANGLES)[:, None]
_STEPS = np.linspace(0, 1, 20)

_OUTLINE_NOISE_M = 0.04
"""How far a real object's top or bottom lies from its cuboid's."""
_SPAN_NOISE = 0.1
"""Of the cuboid's reach: headings between the grid's, rounded corners and occlusion."""
_TAIL = 6.0
"""Degrees of freedom of each residual's Student's t."""
_CLEARANCE_M = 1.3
"""The vehicle that carries the camera keeps other objects about this far from it."""


class EdgeRays(NamedTuple):
    """The rays through the edges of N boxes: left, top, right, bottom."""

    slopes: Floats
    """N x 4."""
    variances: Floats
    """N x 4, of the slopes."""
    cut: Bools
    """N x 4: whether the edge is the image's border, beyond which the object may go on."""


class Sides(NamedTuple):
    """The width, height and length of N objects, before their boxes are seen."""

    means: Floats
    """N x 3."""
    variances: Floats
    """N x 3."""

    @property
    def may_be_child(self) -> Bools:
        """N: whether it is as narrow as a person or a rider."""
        return self.means[:, 0] < _MAX_CHILD_WIDTH_M


class Ground(NamedTuple):
    """The ground at each of N objects, which lies at y = its height + pitch Z."""

    heights: Floats
    variances: Floats
    """Huge where nothing is known."""
    pitch: float
    """In radians. Objects stand upright on the ground, so they lean with it."""


class Posterior(NamedTuple):
    """For N objects: a weight for each of K headings and D depths, and what each would mean."""

    weights: Floats
    """N x K x D, summing to 1 for each object."""
    centres: Floats
    """3 x N x K x D: X, Y and Z."""
    noise: Floats
    """N x 3: the variances of X, Y and Z that remain when the heading and the depth are known."""
    sides: Sides

    def mean(self, values: Floats) -> Floats:
        """Average ... x N x K x D values over the grid."""
        return np.asarray((self.weights * values).sum(axis=(-2, -1)))

    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the N x M mean and the N x M x M covariance of M x N x K x D values."""
        means = self.mean(values)
        offsets = (values - means[..., None, None]) * np.sqrt(self.weights)
        rows = offsets.reshape(*means.shape, _ANGLES.size * _STEPS.size).swapaxes(0, 1)
        return means.T, rows @ rows.swapaxes(1, 2)

    @property
    def extents(self) -> Floats:
        """N x 3: the expected extents along x, y and z."""
        rows = self.weights.sum(axis=2).T * _SCALES
        sin, cos = np.abs([_UX[:, 0], _UZ[:, 0]]) @ rows
        width, height, length = self.sides.means.T
        return np.column_stack(
            [length * sin + width * cos, height * rows.sum(axis=0), length * cos + width * sin]
        )

    def surface_depths(self, slopes: Floats) -> Floats:
        """Return N x K x D depths at which N rays, of slope x / z, first meet the cuboid."""
        x, _, z = self.centres
        width, _, length = self.sides.means.T[..., None, None] * _SCALES
        slopes, entries = slopes[:, None, None], []
        for (ax, az), side in (((_UX, _UZ), length), ((_UZ, -_UX), width)):
            rate = slopes * ax + az  # The ray's progress along this axis, for each metre of depth.
            rate = np.copysign(np.maximum(np.abs(rate), 1e-3), rate)
            entries.append((x * ax + z * az) / rate - side / (2 * np.abs(rate)))
        return np.asarray(np.minimum(np.maximum(*entries), z + length / 2))


def depths_from_height(rays: EdgeRays, sides: Sides, pitch: float) -> tuple[Floats, Floats]:
    """Return the N depths of the bottom edges that the heights alone give, and their variances."""
    _, top, _, bottom = rays.slopes.T
    _, height, length = sides.means.T
    # A camera that is higher than the object sees the far end of its top.
    depths = (height + (top - pitch).clip(min=0) * length) / (bottom - top)
    relative = sides.variances[:, 1] / height**2
    relative += (rays.variances[:, 1] + rays.variances[:, 3]) / (bottom - top) ** 2
    return depths, relative * depths**2


def fit_cuboids(rays: EdgeRays, sides: Sides, ground: Ground) -> Posterior:
    """Weigh every heading and depth of the grid by the module's residuals."""
    left, top, right, bottom = rays.slopes.T[..., None, None]
    top, bottom = top - ground.pitch, bottom - ground.pitch
    left_noise, top_noise, right_noise, bottom_noise = rays.variances.T[..., None, None]
    left_cut, top_cut, right_cut, bottom_cut = rays.cut.T[..., None, None]
    width, height, length = sides.means.T[..., None, None] * _SCALES
    width_noise, height_noise, length_noise = sides.variances.T[..., None, None]
    height_noise = height_noise + (_SCALES < 1) * (_CHILD_SPREAD * height[:, :1]) ** 2
    floor, floor_noise = ground.heights[:, None, None], ground.variances[:, None, None]
    side_cut, height_cut = left_cut | right_cut, top_cut | bottom_cut

    def reach(slope: Floats) -> tuple[Floats, Floats]:
        """Return N x K x 1 means and variances."""
        along, across = np.abs(_UX - slope * _UZ) / 2, np.abs(_UZ + slope * _UX) / 2
        mean = length * along + width * across
        return mean, length_noise * along**2 + width_noise * across**2 + (_SPAN_NOISE * mean) ** 2

    half_depth = (length * np.abs(_UZ) + width * np.abs(_UX)) / 2
    half_depth_noise = (length_noise * _UZ**2 + width_noise * _UX**2) / 4
    likeliest = (height + (np.abs(top) + np.abs(bottom)) * half_depth) / (bottom - top)
    spread = np.sqrt(height_noise / height**2 + (top_noise + bottom_noise) / (bottom - top) ** 2)
    ratio = np.exp(np.clip(3.5 * spread, 0.4, 1.5))
    nearest, furthest = np.where(height_cut, 0, likeliest / ratio), likeliest * ratio
    z = nearest + (furthest - nearest) * _STEPS
    z_squared = z**2

    (left_reach, left_reach_noise), (right_reach, right_reach_noise) = reach(left), reach(right)
    x_by_left, x_by_right = left * z + left_reach, right * z - right_reach
    span_noise = 2 * (left_reach_noise + right_reach_noise) + (left_noise + right_noise) * z_squared
    weights = _likelihood(x_by_right - x_by_left, span_noise, side_cut)
    x = (x_by_left + x_by_right) / 2
    x = np.where(left_cut == right_cut, x, np.where(left_cut, x_by_right, x_by_left))

    y_top, y_bottom = top * z + np.abs(top) * half_depth, bottom * z - np.abs(bottom) * half_depth
    top_noise = top_noise * z_squared + _OUTLINE_NOISE_M**2
    bottom_noise = bottom_noise * z_squared + _OUTLINE_NOISE_M**2
    weights *= _likelihood(
        y_bottom - y_top - height, height_noise + top_noise + bottom_noise, height_cut
    )
    weights *= _likelihood(y_bottom - floor, floor_noise + bottom_noise, bottom_cut)
    if (only_top := bottom_cut & ~top_cut).any():
        roof = _likelihood(floor - y_top - height, floor_noise + height_noise + top_noise, top_cut)
        weights *= np.where(only_top, roof, 1)
    y = (y_top + y_bottom) / 2
    y = np.where(
        top_cut == bottom_cut, y, np.where(top_cut, y_bottom - height / 2, y_top + height / 2)
    )

    half_width = (length * np.abs(_UX) + width * np.abs(_UZ)) / 2
    gap = np.maximum(np.abs(x) - half_width, z - half_depth)
    weights *= (gap / _CLEARANCE_M).clip(0.01, 1) ** 2
    weights *= _HEADING_PRIOR[:, None] * (furthest - nearest)
    weights[~sides.may_be_child, -1] = 0
    # Residuals are in metres and edges are slopes, which takes a Jacobian. Cut objects are mostly
    # beside the vehicle, where a flat prior on the depth leaves no bias.
    weights *= np.where(height_cut, 1, z_squared)
    weights /= weights.sum(axis=(1, 2), keepdims=True)

    x_noise = np.where(side_cut, span_noise / 4, (left_noise + right_noise) * z_squared / 4)
    x_noise += np.where(left_cut & right_cut, (x_by_left - x_by_right) ** 2 / 12, 0)
    x_noise += _OUTLINE_NOISE_M**2 + (left_reach - right_reach) ** 2 * _SPAN_NOISE**2
    y_noise = (top_noise + bottom_noise + height_noise * height_cut) / 4
    noise = [(weights * part).sum(axis=(1, 2)) for part in (x_noise, y_noise, half_depth_noise)]
    return Posterior(weights, np.array([x, y + ground.pitch * z, z]), np.column_stack(noise), sides)


def _likelihood(residuals: Floats, variances: Floats, is_bound: Bools) -> Floats:
    """Return the density of residuals or, for a bound, the chance that they are not above 0."""
    deviations = np.sqrt(variances)
    standard = residuals / deviations
    likelihoods = (1 + standard**2 / _TAIL) ** (-(_TAIL + 1) / 2) / deviations
    rows = is_bound[:, 0, 0]
    likelihoods[rows] = ndtr(-standard[rows]) + 1e-6
    return np.asarray(likelihoods)
