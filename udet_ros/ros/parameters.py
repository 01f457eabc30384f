"""Declaring a schema's fields as ROS parameters, with their descriptions and ranges."""

from collections.abc import Collection
from typing import Any, TypeVar

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from udet_ros.utils.errors import UdetError
from udet_ros.utils.schema import Schema

_SchemaT = TypeVar("_SchemaT", bound=Schema)


def declare[SchemaT: Schema](
    node: Node, defaults: SchemaT, changeable: Collection[str] = (), prefix: str = ""
) -> SchemaT:
    """Declare `prefix` + each field, and return the values in force. The rest are read-only."""
    values = {}
    for name, rules in defaults.model_json_schema()["properties"].items():
        # The schema checks types, so that an integer passes for a float.
        descriptor = ParameterDescriptor(
            description=rules["description"], read_only=name not in changeable, dynamic_typing=True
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
