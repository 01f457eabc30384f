"""The stored numbers that tell a familiar scene from a strange one."""

from pydantic import PositiveFloat

from udet_ros.schema import Schema


class Familiarity(Schema):
    """A Gaussian over the F scene features of the calibration frames."""

    mean: tuple[float, ...]
    whitening: tuple[tuple[float, ...], ...]
    """F x F: takes features less their mean to independent ones of unit variance."""
    limit: PositiveFloat
    """The Mahalanobis distance at which a frame is degraded."""
