"""The node's ROS parameters, declared from the settings' fields with descriptions and ranges."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from udet_ros.ros.settings import NodeSettings
from udet_ros.settings import TUNABLE, CameraSettings, Settings
from udet_ros.utils.errors import UdetError
from udet_ros.utils.schema import Schema


@dataclass(frozen=True)
class Parameters:
    """The values in force."""

    node: NodeSettings
    detector: Settings
    cameras: Mapping[str, CameraSettings]
    """By name. A node with one camera gives it an empty name."""

    @classmethod
    def declare(cls, node: Node) -> Self:
        """Declare every parameter on a node, and read the values that it was started with."""
        options = _declare(node, NodeSettings())
        detector = _declare(node, Settings(), live=TUNABLE)
        fields = CameraSettings.model_fields
        if not options.cameras:
            return cls(options, detector, {"": _declare(node, CameraSettings(), live=fields)})
        # With several cameras, the plain names only give the defaults of each camera's own.
        defaults = _declare(node, CameraSettings())
        cameras = {name: _declare(node, defaults, fields, f"{name}.") for name in options.cameras}
        return cls(options, detector, cameras)

    def updated(self, changes: Mapping[str, object]) -> Self:
        """Return the values after these changes, by parameter name. Raise if any is invalid."""
        return replace(
            self,
            detector=_updated(self.detector, changes),
            cameras={
                name: _updated(settings, changes, f"{name}." if name else "")
                for name, settings in self.cameras.items()
            },
        )


def _updated[SchemaT: Schema](
    old: SchemaT, changes: Mapping[str, object], prefix: str = ""
) -> SchemaT:
    values = {name: changes.get(prefix + name, value) for name, value in old}
    return old.checked(values, "parameters")


def _declare[SchemaT: Schema](
    node: Node, defaults: SchemaT, live: Collection[str] = (), prefix: str = ""
) -> SchemaT:
    """Declare `prefix` + each field, and return the values in force. Only `live` can change."""
    values = {}
    for name, rules in defaults.model_json_schema()["properties"].items():
        # The schema checks factory, so that an integer passes for a float.
        descriptor = ParameterDescriptor(
            description=rules["description"], read_only=name not in live, dynamic_typing=True
        )
        _add_constraints(descriptor, rules)
        default = getattr(defaults, name)
        try:
            values[name] = node.declare_parameter(
                prefix + name, list(default) if isinstance(default, tuple) else default, descriptor
            ).value
        except ParameterException as error:
            limits = descriptor.additional_constraints
            raise UdetError(f"the parameter {prefix}{name} must be {limits}") from error
    return defaults.checked(values, f"parameters {prefix}".rstrip(" ."))


def _add_constraints(descriptor: Any, rules: dict[str, Any]) -> None:
    if "enum" in rules:
        descriptor.additional_constraints = f"one of {', '.join(rules['enum'])}"
    elif "maximum" in rules:
        low, high = rules["minimum" if "minimum" in rules else "exclusiveMinimum"], rules["maximum"]
        descriptor.additional_constraints = f"from {low} to {high}"
        if rules["type"] == "integer":
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
        else:
            span = FloatingPointRange(from_value=float(low), to_value=float(high))
            descriptor.floating_point_range = [span]
