"""The fitted numbers that make a candidate source's scores, covariances and positions true."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, field_validator

from udet_ros.utils.arrays import Floats
from udet_ros.utils.schema import Schema
from udet_ros.utils.tensor_files import VERSION_KEY, read_tensors, write_tensors

FORMAT_VERSION = 1
"""Of a calibration that is stored in a file of its own."""

Method = Literal["attenuation", "redundancy", "fused", "size_and_score"]
METHODS: tuple[Method, ...] = ("attenuation", "redundancy", "fused")
"""Those of a dense network with variance outputs."""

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
    "purity",
    "coverage",
]
MissFeature = Literal["coverage", "weak", "confident", "coverage_by_confident"]
type _Row3 = tuple[float, float, float]
type _Row4 = tuple[float, float, float, float]


class MethodCalibration(Schema):
    """One method's regressions. `uncertainty.estimates` states those of edges and scores."""

    edge_weights: dict[EdgeFeature, float]
    """Of the log of an edge's variance, relative to the box's extent squared."""
    edge_biases: _Row4 = (0, 0, 0, 0)
    class_edge_biases: dict[str, float] = {}
    edge_shifts: dict[str, _Row4] = {}
    """By class: each edge's mean error, as a share of the box's extent, which is taken off."""
    correlations: tuple[_Row4, _Row4, _Row4, _Row4] = (
        (1, 0, 0, 0),
        (0, 1, 0, 0),
        (0, 0, 1, 0),
        (0, 0, 0, 1),
    )
    score_weights: dict[ScoreFeature, float] = {"logit": 1}
    """Of the logit of the score."""
    class_score_biases: dict[str, float] = {}
    min_score: float = Field(default=0.2, ge=0, le=1, description="The default score cut.")
    outer_margins: dict[float, float] = {}
    """By confidence, in edge deviations. `uncertainty.outer_boxes` states them."""
    miss_weights: dict[MissFeature, float] = {}
    """Of the logit of the miss map, which `uncertainty.miss_map` states. Empty if there is none."""
    miss_bias: float = 0

    @field_validator("correlations")
    @classmethod
    def _positive_definite(cls, rows: tuple[_Row4, ...]) -> tuple[_Row4, ...]:
        matrix = np.array(rows)
        if not np.array_equal(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] <= 0:
            raise ValueError("must be symmetric and positive definite")
        return rows


UNCALIBRATED: dict[Method, MethodCalibration] = {
    "attenuation": MethodCalibration(edge_weights={"learned": 1}),
    "redundancy": MethodCalibration(edge_weights={"redundancy": 0.5}, edge_biases=(-1.3,) * 4),
    "size_and_score": MethodCalibration(
        edge_weights={"extent": -0.3, "logit": -0.2}, edge_biases=(-3.6,) * 4
    ),
    "fused": MethodCalibration(edge_weights={"learned": 0.5, "redundancy": 0.5}),
}
"""Without learned variances these are cautious: wider than most detectors' errors."""


class FeatureStatistics(Schema):
    """A Gaussian over the F scene features of the calibration frames."""

    mean: tuple[float, ...]
    whitening: tuple[tuple[float, ...], ...]
    """F x F: takes centred features to uncorrelated ones of unit variance."""
    limit: PositiveFloat
    """The Mahalanobis distance at which a frame is degraded."""


class SizePrior(Schema):
    """The size of a class's objects."""

    mean: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    """In metres."""
    covariance: tuple[_Row3, _Row3, _Row3]
    """In metres squared."""
    of_sides: bool = False
    """Whether the three are the object's own width, height and length. Earlier releases stored its
    extents along x, y and z of a level optical frame, over its usual headings."""

    @property
    def side_statistics(self) -> tuple[Floats, Floats]:
        """The means and the deviations of the width, the height and the length, in metres."""
        means, deviations = np.array(self.mean), np.sqrt(np.diagonal(self.covariance))
        if not self.of_sides:
            # Turning an object trades one extent for the other, which moves their mean along the
            # line x + z = constant by about a third of their deviation.
            narrow, long = sorted((0, 2), key=lambda axis: means[axis])
            turned = min(0.7 * deviations[narrow], 0.4 * means[narrow])
            means = np.array([means[narrow] - turned, means[1], means[long] + turned / 3])
            deviations = means * max(deviations[1] / means[1], 0.1)
            deviations[1] = self.covariance[1][1] ** 0.5
        return means, deviations


class RangeCalibration(Schema):
    """Corrections to positions and their covariances, fitted to labelled frames."""

    scale: PositiveFloat = 1
    """Multiplies each position."""
    along: PositiveFloat = 1
    """Multiplies the deviation along the line of sight."""
    across: PositiveFloat = 1
    """Multiplies the deviation across it."""


class Calibration(Schema):
    """All that is fitted to one candidate source's outputs. It knows nothing of the network."""

    methods: dict[Method, MethodCalibration] = {}
    """A method that is missing runs uncalibrated."""
    feature_statistics: FeatureStatistics | None = None
    size_priors: dict[str, SizePrior] = {}
    """By class. A class that has none gets no position."""
    ranges: RangeCalibration = RangeCalibration()
    provenance: dict[str, Any] = {}
    """What it was fitted to: the number of `calibration_frames`, and the `calibration_drives`."""

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote."""
        header, _ = read_tensors(path, "calibration", FORMAT_VERSION)
        del header[VERSION_KEY]
        return cls.checked(header, path)

    def save(self, path: Path) -> None:
        """Write the calibration alone, as a safetensors file that has only a header."""
        write_tensors(path, "calibration", FORMAT_VERSION, self.model_dump(mode="json"), {})
