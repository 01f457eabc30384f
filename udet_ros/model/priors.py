"""The stored numbers that turn boxes into positions in metres."""

from pydantic import PositiveFloat

from udet_ros.schema import Schema

_Row = tuple[float, float, float]


class SizePrior(Schema):
    """A class's extent along x, y and z of a level optical frame, over its usual orientations."""

    mean: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    """In metres."""
    covariance: tuple[_Row, _Row, _Row]
    """In metres squared."""


class RangeCalibration(Schema):
    """Corrections to positions and their covariances, fitted to labelled frames."""

    scale: PositiveFloat = 1
    """Multiplies each position."""
    along: PositiveFloat = 1
    """Multiplies the deviation along the line of sight."""
    across: PositiveFloat = 1
    """Multiplies the deviation across it."""
