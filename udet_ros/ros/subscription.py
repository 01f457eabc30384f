"""A subscription that takes on its publishers' QoS."""

import logging
from collections.abc import Callable
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions

from udet_ros.ros.types import message_class
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)

_DEPTH = 2
_RELIABILITIES = {
    "reliable": ReliabilityPolicy.RELIABLE,
    "best_effort": ReliabilityPolicy.BEST_EFFORT,
    "system_default": ReliabilityPolicy.SYSTEM_DEFAULT,
}


class MatchingSubscription:
    """Reliable for a reliable publisher, whose large images best effort would mostly lose."""

    def __init__(
        self, node: Node, kind: str, topic: str, take: Callable[[Any], None], *, late: bool = False
    ) -> None:
        """Subscribe to a resolved topic. With `late`, ask for a latched message too."""
        self._node, self._kind, self.topic, self._take, self._late = node, kind, topic, take, late
        # rclpy's own overriding would freeze whichever reliability came first.
        name = f"qos_overrides.{topic}.subscription.reliability"
        if not node.has_parameter(name):
            about = f"auto (as the publisher), {', '.join(_RELIABILITIES)}"
            node.declare_parameter(
                name, "auto", ParameterDescriptor(description=about, read_only=True)
            )
        chosen = node.get_parameter(name).value
        if chosen not in ("auto", *_RELIABILITIES):
            raise UdetError(f"{name} must be auto or one of {', '.join(_RELIABILITIES)}")
        self._fixed = _RELIABILITIES.get(chosen)
        self._policies = ReliabilityPolicy.RELIABLE, DurabilityPolicy.VOLATILE
        self._policies = self._wanted()
        self._subscription = self._subscribe()

    def follow(self) -> None:
        """Subscribe again if the publishers have changed. Call it a few times a second."""
        if (wanted := self._wanted()) != self._policies:
            _log.info(
                "matching the publisher of %s: %s, %s", self.topic, *(p.short_key for p in wanted)
            )
            self.close()
            self._policies = wanted
            self._subscription = self._subscribe()

    def close(self) -> None:
        """Unsubscribe."""
        self._node.destroy_subscription(self._subscription)

    def _wanted(self) -> tuple[Any, Any]:
        reliability, durability = self._policies
        if offers := [
            end.qos_profile for end in self._node.get_publishers_info_by_topic(self.topic)
        ]:
            # Each policy's weaker kind is compatible with every publisher.
            reliable = all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
            kept = all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers)
            reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
            latch = kept and self._late
            durability = DurabilityPolicy.TRANSIENT_LOCAL if latch else DurabilityPolicy.VOLATILE
        return reliability if self._fixed is None else self._fixed, durability

    def _subscribe(self) -> Any:
        reliability, durability = self._policies
        return self._node.create_subscription(
            message_class(self._kind),
            self.topic,
            self._take,
            QoSProfile(depth=_DEPTH, reliability=reliability, durability=durability),
            qos_overriding_options=QoSOverridingOptions(
                [QoSPolicyKind.HISTORY, QoSPolicyKind.DEPTH]
            ),
        )
