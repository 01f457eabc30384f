"""The model file: weights, architecture, calibration and provenance.

A model's digest covers its header as it is stored. So a file keeps its digest when the schemas
gain fields, and a new field needs only a default that leaves older models as they were.
"""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import PositiveFloat
from pydantic_core import to_json

from udet_ros.models.source import is_imported
from udet_ros.models.ssd.architecture import Architecture
from udet_ros.structures.calibration import Calibration
from udet_ros.utils.errors import UdetError
from udet_ros.utils.schema import Schema
from udet_ros.utils.tensor_files import VERSION_KEY, Tensors, read_tensors, write_tensors

FORMAT_VERSION = 3
BUNDLED = {name: Path(__file__).with_name(f"{name}.safetensors") for name in ("default", "large")}


class LayerInput(Schema):
    """What a convolution receives, as far as rounding it to 8 bits needs to know."""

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
    calibration: Calibration = Calibration()
    int8: dict[str, LayerInput] = {}
    """By convolution. Empty if the model must run in float."""
    provenance: dict[str, Any] = {}
    """How the model was trained, as JSON values."""


class Model:
    """A trained network as data. Reading one does not import torch."""

    def __init__(
        self, header: Header, weights: Tensors, stored: dict[str, Any] | None = None
    ) -> None:
        """`stored` is the header as the model's file has it, in that file's format."""
        self.header, self.weights = header, weights
        self._stored = stored or {VERSION_KEY: FORMAT_VERSION, **header.model_dump(mode="json")}

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        """Read a model file, or a bundled model by name. Nothing is unpickled or downloaded."""
        path = path or BUNDLED["default"]
        if not path.is_file():
            path = BUNDLED.get(str(path), path)
        if is_imported(path):
            raise UdetError(f"{path} is not one of our model files, which this needs")
        stored, weights = read_tensors(path, "model", FORMAT_VERSION)
        try:
            values = _migrate(stored)
        except (AttributeError, TypeError) as error:
            raise UdetError(f"{path} has a damaged header: {error}") from error
        return cls(Header.checked(values, path), weights, stored)

    def save(self, path: Path) -> None:
        """Write the model file. An unchanged model keeps its format, and so its digest."""
        write_tensors(path, "model", self._stored[VERSION_KEY], self._stored, self.weights)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the network's outputs."""
        return self.header.architecture.classes

    @cached_property
    def digest(self) -> str:
        """SHA-256, in hexadecimal, of the header and the weights."""
        digest = hashlib.sha256(_digested_text(self._stored))
        for name in sorted(self.weights):
            digest.update(name.encode() + self.weights[name].tobytes())
        return digest.hexdigest()

    def updated(self, **fields: object) -> "Model":
        """Return the same weights with these header fields replaced."""
        return Model(Header.checked(dict(self.header) | fields, "the model"), self.weights)


def _migrate(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of today's `Header`, given a stored header of any format."""
    header = dict(stored)
    # Format 2 added optional fields to format 1. Format 3 gathered the calibration in one object.
    if header.pop(VERSION_KEY) < 3:
        provenance = header.get("provenance", {})
        fitted_to = {k: v for k, v in provenance.items() if k.startswith("calibration_")}
        header["provenance"] = {k: v for k, v in provenance.items() if k not in fitted_to}
        header["calibration"] = {
            "methods": header.pop("calibrations", {}),
            "feature_statistics": header.pop("familiarity", None),
            "size_priors": header.pop("size_priors", {}),
            "ranges": header.pop("ranges", {}),
            "provenance": fitted_to,
        }
    return header


def _digested_text(stored: dict[str, Any]) -> bytes:
    """Return a stored header as the compact JSON that the digest covers."""
    header = dict(stored)
    if header.pop(VERSION_KEY) < 3:
        # These formats were digested after validation, which turns a real number's 1 into 1.0.
        header = json.loads(json.dumps(header), parse_int=float)
        header["provenance"] = stored.get("provenance", {})
        for name in stored["architecture"].keys() & {"width", "channels"}:
            header["architecture"][name] = stored["architecture"][name]
    return to_json(header, inf_nan_mode="null")
