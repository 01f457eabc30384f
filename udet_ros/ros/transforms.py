"""The node's side of /tf_static: where cameras are mounted, and the frames of their grids."""

import threading
from typing import Any

import numpy as np
from rclpy.node import Node

from udet_ros.messages.common import read_transforms, transforms_message
from udet_ros.ros.topics import RosMessageFactory, latched, message_class
from udet_ros.structures.transforms import Extrinsics, Transform, TransformTree

_MAX_BROADCAST_LINKS = 64
"""A camera that keeps changing its frame_id must not grow the message for ever."""


class StaticTransforms:
    """A listener and a broadcaster, which all cameras and their worker threads share."""

    def __init__(self, node: Node) -> None:
        self._node, kind = node, message_class("tf2_msgs/TFMessage")
        self._tree = TransformTree()  # It is replaced whole, so readers need no lock.
        self._lock = threading.Lock()
        self._broadcast: dict[str, Transform] = {}
        self._publisher = node.create_publisher(kind, "/tf_static", latched())
        self._subscription = node.create_subscription(kind, "/tf_static", self._on_tf, latched(100))

    def extrinsics(self, frame_id: str) -> Extrinsics | None:
        """Return the height and tilt of an optical frame, if the static transforms give them."""
        return self._tree.extrinsics(frame_id)

    def broadcast(self, link: Transform, stamp: int) -> None:
        """Publish a link if it is new or has moved."""
        with self._lock:
            last = self._broadcast.get(link.child)
            if last and np.array_equal(last.pose.as_matrix(), link.pose.as_matrix()):
                return
            # A late subscriber gets only the last message, so each one holds every link.
            links = dict([*self._broadcast.items(), (link.child, link)][-_MAX_BROADCAST_LINKS:])
            self._publisher.publish(transforms_message(RosMessageFactory(), stamp, links.values()))
            self._broadcast = links

    def close(self) -> None:
        """Stop listening and publishing."""
        self._node.destroy_subscription(self._subscription)
        self._node.destroy_publisher(self._publisher)

    def _on_tf(self, message: Any) -> None:
        self._tree = TransformTree([*self._tree, *read_transforms(message)])
