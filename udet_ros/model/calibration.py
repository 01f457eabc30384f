"""The stored numbers that turn raw evidence into true scores and covariances."""

from typing import Literal, get_args

import numpy as np
from pydantic import Field, field_validator

from udet_ros.schema import Schema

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
