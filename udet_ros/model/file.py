"""The model file: weights, architecture, calibration and provenance."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from udet_ros.errors import UdetError
from udet_ros.model.architecture import Architecture
from udet_ros.model.calibration import METHODS, Calibration, Method
from udet_ros.model.network import Network
from udet_ros.model.tensor_files import read_tensors, write_tensors
from udet_ros.schema import Schema

FORMAT_VERSION = 1
BUNDLED = Path(__file__).with_name("default.safetensors")


class _Header(Schema):
    architecture: Architecture
    calibrations: dict[Method, Calibration]
    provenance: dict[str, Any]


@dataclass(frozen=True)
class Model:
    """A trained network, with what is known about it."""

    network: Network
    calibrations: dict[Method, Calibration] = field(default_factory=dict)
    """Empty until the model is calibrated."""
    provenance: dict[str, Any] = field(default_factory=dict)
    """How the model was made, as JSON values."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the network's outputs."""
        return self.network.architecture.classes

    @property
    def methods(self) -> tuple[Method, ...]:
        """The uncertainty methods that this model can run. The last is its default."""
        return METHODS if self.network.architecture.variances else ("redundancy",)

    @classmethod
    def load(cls, path: Path | None = None) -> "Model":
        """Read a model file, or the bundled one. Nothing is unpickled or downloaded."""
        path = path or BUNDLED
        values, weights = read_tensors(path, "model", FORMAT_VERSION)
        header = _Header.checked(values, path)
        network = Network(header.architecture)
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise UdetError(f"{path}: the weights do not fit the architecture: {error}") from error
        return cls(network.eval().requires_grad_(False), header.calibrations, header.provenance)

    def save(self, path: Path) -> None:
        """Write the model file."""
        header = _Header(
            architecture=self.network.architecture,
            calibrations=self.calibrations,
            provenance=self.provenance,
        )
        write_tensors(
            path, "model", FORMAT_VERSION, header.model_dump(mode="json"), self.network.state_dict()
        )
