"""`Types` for rclpy, and the QoS of our topics."""

import array
import importlib
from functools import cache
from typing import Any

from numpy.typing import NDArray
from rclpy.qos import DurabilityPolicy, QoSProfile


@cache
def message_class(name: str) -> Any:
    """Import the class of `package/Name`."""
    package, message = name.split("/")
    return getattr(importlib.import_module(f"{package}.msg"), message)


class RosTypes:
    """Builds rclpy's messages."""

    def __call__(self, name: str, /, **fields: Any) -> Any:
        """Build a message."""
        return message_class(name)(**fields)

    def numbers(self, values: NDArray[Any]) -> "array.array[Any]":
        """Copy to an `array.array`, the one container that rclpy does not check item by item."""
        numbers = array.array(values.dtype.char)
        numbers.frombytes(values.data.cast("B"))
        return numbers


def latched(depth: int = 1) -> QoSProfile:
    """Return a profile whose last messages reach late joiners too."""
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)
