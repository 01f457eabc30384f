"""One camera's output topics."""

from typing import Any

from rclpy.node import Node
from rclpy.qos_overriding_options import QoSOverridingOptions

from udet_ros.detector import Detector
from udet_ros.messages.common import header_message
from udet_ros.messages.detections import label_info
from udet_ros.messages.markers import no_markers
from udet_ros.messages.outputs import OUTPUTS, ground_link, risk_grid_message
from udet_ros.messages.tracks import keep_out_grid, track_array
from udet_ros.pipeline import Scene
from udet_ros.ros.topics import RosMessageFactory, latched, message_class
from udet_ros.ros.transforms import Transforms
from udet_ros.scene.grid import unknown_grid

_OUTPUT_DEPTH = 5
"""Reliable, keep last: a slow subscriber loses old messages and never blocks the node."""


class Publishers:
    """A message is built only if its topic has a subscriber."""

    def __init__(self, node: Node, prefix: str, transforms: Transforms) -> None:
        self._node, self._transforms, self._factory = node, transforms, RosMessageFactory()
        self._publishers = {
            topic: node.create_publisher(
                message_class(output.type),
                prefix + topic,
                _OUTPUT_DEPTH,
                qos_overriding_options=QoSOverridingOptions.with_default_policies(),
            )
            for topic, output in OUTPUTS.items()
        }
        self._publishers["label_info"] = node.create_publisher(
            message_class("vision_msgs/LabelInfo"), prefix + "label_info", latched()
        )
        self._last: tuple[Scene, float] | None = None
        """The last scene, and when its image arrived, in seconds on the steady clock."""

    def publish_labels(self, detector: Detector) -> None:
        """Publish the classes and the score cut, for late joiners too."""
        message = label_info(self._factory, detector.model.classes, detector.min_score)
        self._publishers["label_info"].publish(message)

    def publish(self, header: Any, scene: Scene, arrival: float) -> None:
        """Publish a scene under its image's header."""
        if link := ground_link(scene):
            self._transforms.broadcast(link, scene.frame.stamp)
        self._last = scene, arrival
        for topic, output in OUTPUTS.items():
            if self._publishers[topic].get_subscription_count():
                self._publish(topic, output.build(self._factory, header, scene))

    def outdate(self, now: float) -> None:
        """Replace what consumers would keep as if it were still true. Tracks coast and expire."""
        if self._last is None:
            return
        (scene, arrival), factory = self._last, self._factory
        stamp, situation = (
            self._node.get_clock().now().nanoseconds,
            scene.situation.coasted(now - arrival),
        )
        self._publish(
            "markers", no_markers(factory, header_message(factory, stamp, situation.frame_id))
        )
        self._publish("risk_grid", risk_grid_message(factory, stamp, scene, unknown_grid()))
        self._publish("tracks", track_array(factory, situation))
        self._publish("keep_out", keep_out_grid(factory, situation))

    def close(self) -> None:
        """Leave every topic."""
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)

    def _publish(self, topic: str, message: Any | None) -> None:
        if message is not None:
            self._publishers[topic].publish(message)
