"""One camera's publishers."""

from typing import Any

from rclpy.node import Node
from rclpy.qos_overriding_options import QoSOverridingOptions

from udet_ros.detector import Detector
from udet_ros.messages.common import header_message
from udet_ros.messages.detections import label_info
from udet_ros.messages.markers import no_markers
from udet_ros.messages.outputs import OUTPUTS, grid_message, ground_link
from udet_ros.pipeline import Scene
from udet_ros.ros.mounts import Mounts
from udet_ros.ros.types import RosTypes, latched, message_class
from udet_ros.scene.grid import unknown_grid
from udet_ros.structures.transforms import Transform

_DEPTH = 5
"""Reliable, keep last: a slow subscriber loses old messages and never blocks the node."""


class Publishers:
    """Builds each message only if its topic has a subscriber."""

    def __init__(self, node: Node, prefix: str, mounts: Mounts) -> None:
        self._node, self._mounts, self._types = node, mounts, RosTypes()
        self._publishers = {
            topic: node.create_publisher(
                message_class(output.type),
                prefix + topic,
                _DEPTH,
                qos_overriding_options=QoSOverridingOptions.with_default_policies(),
            )
            for topic, output in OUTPUTS.items()
        }
        self._publishers["label_info"] = node.create_publisher(
            message_class("vision_msgs/LabelInfo"), prefix + "label_info", latched()
        )
        self._last: tuple[str, Transform | None] | None = None

    def describe(self, detector: Detector) -> None:
        """Publish the class names and the score cut."""
        message = label_info(self._types, detector.model.classes, detector.min_score)
        self._publishers["label_info"].publish(message)

    def publish(self, header: Any, scene: Scene) -> None:
        """Publish a scene under its image's header."""
        if link := ground_link(scene.frame):
            self._mounts.announce(link, scene.frame.stamp)
        self._last = header.frame_id, link
        for topic, output in OUTPUTS.items():
            publisher = self._publishers[topic]
            if publisher.get_subscription_count():
                message = output.build(self._types, header, scene)
                if message is not None:
                    publisher.publish(message)

    def retract(self, stamp: int) -> None:
        """Take back the grid and the markers, which would otherwise stand as if still true."""
        if self._last:
            frame_id, link = self._last
            header = header_message(self._types, stamp, frame_id)
            self._publishers["markers"].publish(no_markers(self._types, header))
            if link:
                grid = grid_message(self._types, stamp, link, unknown_grid())
                self._publishers["risk_grid"].publish(grid)

    def close(self) -> None:
        """Destroy the publishers."""
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)
