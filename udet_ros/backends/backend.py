"""What the detector needs of a back end."""

from typing import Literal, Protocol

from udet_ros.utils.arrays import Floats, Image

Precision = Literal["float32", "float16", "int8"]


class Backend(Protocol):
    """A `InferenceModule` module, compiled for one input size."""

    canvas: Image
    """The input buffer, which the caller fills."""

    def run(self) -> Floats:
        """Process `canvas`. The packed output is valid until the next call."""
