"""The message classes that conversions are given: rclpy's, or those of `rosbags`."""

from typing import Any, Protocol

from numpy.typing import NDArray


class Types(Protocol):
    """Builds messages."""

    def __call__(self, name: str, /, **fields: Any) -> Any:
        """Build a `package/Name`. Fields that are left out are zero or empty."""

    def numbers(self, values: NDArray[Any]) -> Any:
        """Wrap a flat array, of the field's own type, for a field of unbounded length."""


def full_name(name: str) -> str:
    """Turn `package/Name` into `package/msg/Name`."""
    return name.replace("/", "/msg/")
