"""rclpy's message classes, topic names and QoS, and a subscription that matches its publisher."""

import array
import importlib
import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from numpy.typing import NDArray
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions

from udet_ros.messages.common import full_name
from udet_ros.messages.images import IMAGE_TYPES
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)

_DEPTH = 2
_RELIABILITIES = {
    "reliable": ReliabilityPolicy.RELIABLE,
    "best_effort": ReliabilityPolicy.BEST_EFFORT,
    "system_default": ReliabilityPolicy.SYSTEM_DEFAULT,
}


@cache
def message_class(name: str) -> Any:
    """Import the class of `package/Name`."""
    package, message = name.split("/")
    return getattr(importlib.import_module(f"{package}.msg"), message)


class RosMessageFactory:
    """The `MessageFactory` for rclpy."""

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


def remapped(node: Node, topic: str) -> str | None:
    """Return the name that a remapping rule gives a topic, or None if there is no rule."""
    resolved: str = node.resolve_topic_name(topic)
    return None if resolved == node.resolve_topic_name(topic, only_expand=True) else resolved


def image_topics(node: Node) -> list[str]:
    """List the topics on which other nodes publish images, for a message to the user."""
    own = dict(node.get_publisher_names_and_types_by_node(node.get_name(), node.get_namespace()))
    return [
        f"{topic} (needs image_transport:=compressed)" if "Compressed" in kinds[0] else topic
        for topic, kinds in node.get_topic_names_and_types()
        if kinds[0] in IMAGE_TYPES and topic not in own and node.count_publishers(topic)
    ]


class MatchingSubscription:
    """A subscription that takes on its publishers' reliability.

    No fixed choice works: a reliable subscription hears nothing from a best-effort publisher, and
    a best-effort one loses most of a reliable publisher's large images.
    """

    def __init__(
        self,
        node: Node,
        kind: str,
        topics: Sequence[str],
        callback: Callable[[Any], None],
        *,
        latch: bool = False,
    ) -> None:
        """Subscribe to the first of these resolved topics that has a publisher of this kind.

        With `latch`, also get a latched last message.
        """
        self._node, self._kind, self._topics = node, kind, topics
        self.topic = topics[0]
        self._callback, self._latch = callback, latch
        # rclpy's own override parameter would fix the reliability at the first subscription's.
        name = f"qos_overrides.{self.topic}.subscription.reliability"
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
        self.topic, self._policies = self._wanted()
        self._subscription = self._subscribe()

    def match_publishers(self) -> None:
        """Subscribe again if the publishers have changed. Call it a few times a second."""
        topic, policies = self._wanted()
        if (topic, policies) != (self.topic, self._policies):
            _log.info(
                "matching the publisher of %s: %s, %s", topic, *(p.short_key for p in policies)
            )
            self.close()
            self.topic, self._policies = topic, policies
            self._subscription = self._subscribe()

    def close(self) -> None:
        """Unsubscribe."""
        self._node.destroy_subscription(self._subscription)

    def _offers(self, topic: str) -> list[Any]:
        ends = self._node.get_publishers_info_by_topic(topic)
        return [end.qos_profile for end in ends if end.topic_type == full_name(self._kind)]

    def _wanted(self) -> tuple[str, tuple[Any, Any]]:
        """Return the topic to subscribe to, with its reliability and durability."""
        reliability, durability = self._policies
        published = ((topic, found) for topic in self._topics if (found := self._offers(topic)))
        topic, offers = next(published, (self.topic, []))
        if offers:
            # Best effort and volatile are compatible with every publisher.
            reliability, durability = ReliabilityPolicy.BEST_EFFORT, DurabilityPolicy.VOLATILE
            if all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers):
                reliability = ReliabilityPolicy.RELIABLE
            all_latched = all(o.durability == DurabilityPolicy.TRANSIENT_LOCAL for o in offers)
            if self._latch and all_latched:
                durability = DurabilityPolicy.TRANSIENT_LOCAL
        return topic, (reliability if self._fixed is None else self._fixed, durability)

    def _subscribe(self) -> Any:
        reliability, durability = self._policies
        return self._node.create_subscription(
            message_class(self._kind),
            self.topic,
            self._callback,
            QoSProfile(depth=_DEPTH, reliability=reliability, durability=durability),
            qos_overriding_options=QoSOverridingOptions(
                [QoSPolicyKind.HISTORY, QoSPolicyKind.DEPTH]
            ),
        )
