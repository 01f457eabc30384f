"""Reading fast topics cheaply. rclpy wakes Python for every message, at about 0.5 ms each."""

from collections.abc import Iterator
from typing import Any

from rclpy.callback_groups import CallbackGroup
from rclpy.node import Node


class Gate(CallbackGroup):  # type: ignore[misc]
    """Keeps the executor from waiting on subscriptions, except for one message after `open`."""

    def __init__(self) -> None:
        super().__init__()
        self._open = False

    def guard(self, subscription: Any) -> None:
        """Put a subscription behind the gate."""
        # Under Fast DDS an unread message also wakes a wait for its subscription's events.
        for entity in (subscription, *subscription.event_handlers):
            entity.callback_group = self

    def open(self) -> None:
        """Let the next message through."""
        self._open = True

    def can_execute(self, _entity: Any) -> bool:
        """Tell the executor whether to wait for a message."""
        return self._open

    def beginning_execution(self, _entity: Any) -> bool:
        """Take one message."""
        was_open, self._open = self._open, False
        return was_open

    def ending_execution(self, _entity: Any) -> None:
        """Do nothing."""


def follow_clock(node: Node, gate: Gate) -> None:
    """Let the node take the newest message of /clock, which is the only one that it keeps."""
    for subscription in node.subscriptions:  # rclpy subscribes anew when use_sim_time is set.
        if subscription.msg_type.__name__ == "Clock":
            gate.guard(subscription)
    gate.open()


def drain(subscription: Any) -> Iterator[bytes]:
    """Yield the serialised messages that wait in a guarded subscription's queue."""
    with subscription.handle:
        while taken := subscription.handle.take_message(subscription.msg_type, True):
            yield taken[0]
