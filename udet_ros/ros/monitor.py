"""Watching the cameras: diagnostics, warnings, and taking back what has gone stale."""

import logging
import time
from collections.abc import Sequence

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from udet_ros.messages.images import IMAGE_TYPES
from udet_ros.ros.channel import CameraStream
from udet_ros.ros.health import WARN, Condition
from udet_ros.utils.memory import release_freed_memory

_log = logging.getLogger(__name__)

_TICK_S = 0.2
_TICKS_A_REPORT = 5
_TICKS_A_TRIM = 25
_LOG_EVERY_S = 10.0
_SILENT = ("stale", "refusing", "busy")
"""States in which the last outputs no longer describe the world."""


class Monitor:
    """Publishes /diagnostics once a second and on each change of state."""

    def __init__(self, node: Node, channels: Sequence[CameraStream]) -> None:
        self._node, self._channels = node, channels
        self._states: list[str] = []
        self._ticks = 0
        self._logged: dict[tuple[str, str], float] = {}
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        # Simulated time stops with the bag, which is just when a camera goes stale.
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        self._timer = node.create_timer(_TICK_S, self._tick, clock=steady)

    def close(self) -> None:
        """Stop watching."""
        self._node.destroy_timer(self._timer)
        self._node.destroy_publisher(self._publisher)

    def _tick(self) -> None:
        for channel in self._channels:
            for subscription in channel.subscriptions:
                subscription.follow()
        now, self._ticks = time.monotonic(), self._ticks + 1
        if self._ticks % _TICKS_A_TRIM == 0:
            release_freed_memory()  # Images that come and go leave holes.
        conditions = [channel.health.condition(now) for channel in self._channels]
        last, self._states = self._states, [condition.state for condition in conditions]
        if last == self._states and self._ticks % _TICKS_A_REPORT:
            return
        report, stamp = DiagnosticArray(), self._node.get_clock().now()
        report.header.stamp = stamp.to_msg()
        for number, (channel, condition) in enumerate(zip(self._channels, conditions, strict=True)):
            if condition.state in _SILENT:
                channel.outlet.retract(stamp.nanoseconds)
            condition = self._completed(channel, condition)
            if last and last[number] != condition.state:
                self._log(channel, condition, now)
            report.status.append(self._status(channel, condition, now))
        self._publisher.publish(report)

    def _completed(self, channel: CameraStream, condition: Condition) -> Condition:
        """Add what the camera's own health cannot know."""
        if condition.state == "no input":
            name, space = self._node.get_name(), self._node.get_namespace()
            own = dict(self._node.get_publisher_names_and_types_by_node(name, space))
            topics = [
                topic + " (needs image_transport:=compressed)" * ("Compressed" in kinds[0])
                for topic, kinds in self._node.get_topic_names_and_types()
                if kinds[0] in IMAGE_TYPES
                and topic not in own
                and self._node.count_publishers(topic)
            ]
            found = f"images are published on: {', '.join(topics) or 'no topic'}"
            return condition._replace(message=f"{condition.message}; {found}")
        if warning := channel.pipeline.detector.model.warning:
            level = max(condition.level, WARN)
            return condition._replace(level=level, message=f"{condition.message}; {warning}")
        return condition

    def _log(self, channel: CameraStream, condition: Condition, now: float) -> None:
        key = channel.name, condition.state
        if now - self._logged.get(key, -_LOG_EVERY_S) >= _LOG_EVERY_S:
            self._logged[key] = now
            level = logging.INFO if condition.state in ("ok", "waiting") else logging.WARNING
            _log.log(level, "%s: %s", channel.name or "camera", condition.message)

    def _status(self, channel: CameraStream, condition: Condition, now: float) -> DiagnosticStatus:
        detector = channel.pipeline.detector
        values = {
            "state": condition.state,
            "topic": channel.topic,
            **channel.health.figures(now),
            **channel.notes,
            "backend": detector.model.backend,
            "model": detector.model.digest[:16],
            "method": detector.method,
            "calibrated": str(detector.calibrated).lower(),
        }
        return DiagnosticStatus(
            level=bytes([condition.level]),
            name=f"{self._node.get_fully_qualified_name()}: {channel.name or 'camera'}",
            message=condition.message,
            hardware_id=channel.topic,
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
