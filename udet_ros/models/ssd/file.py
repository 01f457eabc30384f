"""The model file: weights, architecture, calibration and provenance."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from udet_ros.models.ssd.architecture import Architecture
from udet_ros.structures.calibration import (
    METHODS,
    Calibration,
    FeatureStatistics,
    Method,
    RangeCalibration,
    SizePrior,
)
from udet_ros.utils.schema import Extended, Schema
from udet_ros.utils.tensor_files import Tensors, read_tensors, write_tensors

FORMAT_VERSION = 2
BUNDLED = {name: Path(__file__).with_name(f"{name}.safetensors") for name in ("default", "large")}
SUPERSEDED = ("5228362704d96a54787426387b2a826792751c0457214f2fb0af811ab80b6adc",)
"""Digests of earlier releases' bundled models, from which users' checkpoints may have begun."""


class LayerInput(Extended):
    """What a convolution receives, as far as rounding it to 8 bits needs to know."""

    later_fields = ("gains",)

    signed: bool
    limit: float
    """The largest magnitude that is kept."""
    means: tuple[float, ...]
    """Of each channel."""
    gains: tuple[PositiveFloat, ...] = ()
    """Each channel is multiplied by its gain first, and its weights divided. Empty for all 1."""


class Header(Schema):
    """All that is known about a model but its weights."""

    architecture: Architecture
    calibrations: dict[Method, Calibration] = {}
    """Empty until the model is calibrated."""
    int8: dict[str, LayerInput] = {}
    """By convolution. Empty if the model must run in float."""
    familiarity: FeatureStatistics | None = None
    size_priors: dict[str, SizePrior] = {}
    """By class. A class that has none gets no position."""
    ranges: RangeCalibration = RangeCalibration()
    provenance: dict[str, Any] = {}
    """How the model was made, as JSON values."""


@dataclass(frozen=True)
class Model:
    """A trained network as data. Reading one does not import torch."""

    header: Header
    weights: Tensors

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the network's outputs."""
        return self.header.architecture.classes

    @property
    def methods(self) -> tuple[Method, ...]:
        """The uncertainty methods that this model can run. The last is its default."""
        return METHODS if self.header.architecture.variances else ("redundancy",)

    @cached_property
    def digest(self) -> str:
        """SHA-256, in hexadecimal, of the header and the weights."""
        digest = hashlib.sha256(self.header.model_dump_json().encode())
        for name in sorted(self.weights):
            digest.update(name.encode() + self.weights[name].tobytes())
        return digest.hexdigest()

    def updated(self, **fields: object) -> "Model":
        """Return the same weights with these header fields replaced."""
        return Model(Header.checked(dict(self.header) | fields, "the model"), self.weights)

    @classmethod
    def load(cls, path: Path | None = None) -> "Model":
        """Read a model file, or a bundled model by name. Nothing is unpickled or downloaded."""
        path = path or BUNDLED["default"]
        if not path.is_file():
            path = BUNDLED.get(str(path), path)
        values, weights = read_tensors(path, "model", FORMAT_VERSION)
        return cls(Header.checked(values, path), weights)

    def save(self, path: Path) -> None:
        """Write the model file."""
        header = self.header.model_dump(mode="json")
        write_tensors(path, "model", FORMAT_VERSION, header, self.weights)
