"""What a back end is given, and what it offers. Nothing here imports torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from udet_ros.utils.arrays import Floats, Image

if TYPE_CHECKING:
    from torch import nn

type Precision = Literal["float32", "float16", "int8"]


@dataclass(frozen=True)
class ModuleSpec:
    """A torch module of static shape, which is built only if the back end needs it."""

    build: Callable[[], "nn.Module"]
    """The module takes 1 x H x W x 3 uint8 and returns a dict of float32 tensors."""
    input_size: tuple[int, int]
    """W and H, in pixels."""
    cache_key: str
    """Differs whenever the module's weights, precision or code do."""


@dataclass(frozen=True)
class GraphSpec:
    """An ONNX graph that takes 1 x H x W x 3 uint8 and gives float32 tensors."""

    contents: bytes
    input_size: tuple[int, int]
    """W and H, in pixels."""
    half: bool = False
    """Whether it was exported in half precision."""


class Backend(Protocol):
    """A network that is compiled for one input size. One thread may use it at a time."""

    input_buffer: Image
    """H x W x 3 uint8, which the caller fills."""

    def run(self) -> dict[str, Floats]:
        """Process `input_buffer`, and return the outputs by name. The next call overwrites them."""
