"""The boxes that a network proposes, and what the detector returns."""

from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

import numpy as np

from udet_ros.structures.gaussians import deviations
from udet_ros.utils.arrays import Bools, Floats, Ints

MAX_CLASS_VARIANCE = 0.25
"""No probability can vary more than a fair coin does."""

UNKNOWN_VARIANCE = 1e9
"""What stands for a quantity that was not measured. Zero would claim certainty."""

MAX_CANDIDATES = 1024
"""Of a frame. A source passes on only its best."""
MIN_PROBABILITY = 0.02
"""Candidates below this are background: they neither make nor support a detection."""

CONFIDENT_SCORE = 0.3
"""Covariances are fitted to detections that score this much. The miss map shows what they miss."""

State = Literal["ok", "degraded", "blind"]


class Candidates(NamedTuple):
    """K boxes of C classes before suppression, in a network's input pixels."""

    boxes: Floats
    """K x 4: left, top, right, bottom."""
    probabilities: Floats
    """K x C, each from 0 to 1. Background has no column."""
    box_variances: Floats | None = None
    """K x 4 learned variances of the edges, in pixels squared."""
    class_variances: Floats | None = None
    """K x C learned variances of the probabilities."""


@dataclass(frozen=True)
class Detections:
    """N objects of C classes, best score first. Indexing selects from every field together."""

    boxes: Floats
    """N x 4: left, top, right, bottom, in image pixels. (0, 0) is the top left corner."""
    box_covariances: Floats
    """N x 4 x 4, symmetric and positive definite, in pixels squared, ordered as `boxes`."""
    outer_boxes: Floats
    """N x 4, as `boxes`. If a detection is right, this holds its true box at the `confidence`."""
    scores: Floats
    """N: the probability that the class is right and the box has an IoU over 0.5."""
    class_ids: Ints
    """N indices into `Result.classes`."""
    class_probabilities: Floats
    """N x C, as the network gives them. For our SSD, the rest of 1 is background."""
    class_variances: Floats
    """N x C: the variance of each class probability, above 0 and at most 0.25."""
    supports: Ints
    """N: how many predicted boxes were merged into each detection."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: slice | Ints | Bools) -> "Detections":
        return Detections(*(getattr(self, field.name)[selection] for field in fields(self)))

    @property
    def own_class_variances(self) -> Floats:
        """N: the variance of the probability of each detection's own class."""
        return self.class_variances[np.arange(len(self)), self.class_ids]

    @property
    def edge_deviations(self) -> Floats:
        """N x 4: the standard deviation of each edge, in pixels."""
        return deviations(self.box_covariances)


@dataclass(frozen=True)
class Result:
    """Everything found in one frame."""

    detections: Detections
    heatmap: Floats | None
    """Class variance, 0 to 0.25, as float32 at a quarter of the image's sides (rounded up).
    None for a detector that gives one box an object."""
    miss_map: Floats | None
    """The probability that a place shows a road user that no confident detection covers, as
    float32 of the heatmap's shape. None if the model has no calibrated map of road users."""
    image_size: tuple[int, int]
    """Width and height of the image, in pixels."""
    classes: tuple[str, ...]
    """The model's class names."""
    method: str
    """Where the uncertainty came from: attenuation, redundancy, fused or size_and_score."""
    calibrated: bool
    """Whether scores and covariances were fitted to labelled frames."""
    confidence: float
    """The probability that an outer box holds its object."""
    outer_boxes_calibrated: bool
    """Whether that was fitted to labelled frames. If not, it assumes Gaussian errors."""
    trust: float | None
    """From 0 (blocked, or unlike the calibration frames) to 1. None for a model that is
    uncalibrated, or has no features of the scene."""
    state: State
    """`blind` if there is nothing to see, `ok` if trust is at least 0.5, or else `degraded`."""

    @property
    def labels(self) -> list[str]:
        """The class name of each detection."""
        return [self.classes[class_id] for class_id in self.detections.class_ids]
