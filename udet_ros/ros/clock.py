"""Following simulated time cheaply."""

from typing import Any

from rclpy.callback_groups import CallbackGroup
from rclpy.node import Node


class ClockThrottle(CallbackGroup):  # type: ignore[misc]
    """Lets the node take one message of /clock for each call of `allow`.

    A simulator may send a thousand a second, and rclpy would wake Python for every one. Its
    subscription keeps only the newest, so the node's time is as fresh as the last call.
    """

    def __init__(self, node: Node) -> None:
        super().__init__()
        self._node, self._allowed = node, True

    def allow(self) -> None:
        """Let the next message through. rclpy subscribes anew whenever `use_sim_time` is set."""
        self._allowed = True
        for subscription in self._node.subscriptions:
            if subscription.msg_type.__name__ == "Clock":
                # Under Fast DDS an unread message also wakes a wait for its subscription's events.
                for entity in (subscription, *subscription.event_handlers):
                    entity.callback_group = self

    def can_execute(self, _entity: Any) -> bool:
        """Tell the executor whether to wait for a message."""
        return self._allowed

    def beginning_execution(self, _entity: Any) -> bool:
        """Take one message."""
        allowed, self._allowed = self._allowed, False
        return allowed

    def ending_execution(self, _entity: Any) -> None:
        """Do nothing."""
