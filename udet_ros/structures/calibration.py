"""The stored numbers that turn raw evidence into true scores and covariances."""

from typing import Literal, get_args

import numpy as np
from pydantic import Field, PositiveFloat, field_validator

from udet_ros.utils.schema import Schema

Method = Literal["attenuation", "redundancy", "fused"]
METHODS: tuple[Method, ...] = get_args(Method)

EdgeFeature = Literal["learned", "redundancy", "extent", "logit"]
ScoreFeature = Literal[
    "logit",
    "probability",
    "learned",
    "redundancy",
    "support",
    "disagreement",
    "height",
    "smallness",
]
_Row = tuple[float, float, float, float]


class Calibration(Schema):
    """One method's two regressions. `uncertainty.features` defines their inputs."""

    edge_weights: dict[EdgeFeature, float]
    """Of the log of an edge's variance, relative to the box's extent squared."""
    edge_biases: _Row = (0, 0, 0, 0)
    class_edge_biases: dict[str, float] = {}
    correlations: tuple[_Row, _Row, _Row, _Row] = (
        (1, 0, 0, 0),
        (0, 1, 0, 0),
        (0, 0, 1, 0),
        (0, 0, 0, 1),
    )
    score_weights: dict[ScoreFeature, float] = {"logit": 1}
    """Of the logit of the score."""
    class_score_biases: dict[str, float] = {}
    min_score: float = Field(default=0.2, ge=0, le=1, description="The default score cut.")

    @field_validator("correlations")
    @classmethod
    def _positive_definite(cls, rows: tuple[_Row, ...]) -> tuple[_Row, ...]:
        matrix = np.array(rows)
        if not np.array_equal(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] <= 0:
            raise ValueError("must be symmetric and positive definite")
        return rows


UNCALIBRATED: dict[Method, Calibration] = {
    "attenuation": Calibration(edge_weights={"learned": 1}),
    "redundancy": Calibration(edge_weights={"redundancy": 1}),
    "fused": Calibration(edge_weights={"learned": 0.5, "redundancy": 0.5}),
}


class FeatureStatistics(Schema):
    """A Gaussian over the F scene features of the calibration frames."""

    mean: tuple[float, ...]
    whitening: tuple[tuple[float, ...], ...]
    """F x F: takes features less their mean to independent ones of unit variance."""
    limit: PositiveFloat
    """The Mahalanobis distance at which a frame is degraded."""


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
