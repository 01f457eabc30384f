"""The node's side of /tf_static: where cameras are mounted, and the frames of their grids."""

import threading
from typing import Any

import numpy as np
from rclpy.node import Node

from udet_ros.messages.common import read_transforms, transforms_message
from udet_ros.ros.types import RosTypes, latched, message_class
from udet_ros.structures.transforms import Extrinsics, Transform

_MAX_LINKS = 64
"""Of our own. A camera that keeps changing its frame_id must not grow the message for ever."""


class Mounts:
    """Callbacks replace `_known` whole, so workers read it without a lock."""

    def __init__(self, node: Node) -> None:
        self._node, kind = node, message_class("tf2_msgs/TFMessage")
        self._known: tuple[dict[str, Transform], dict[str, Extrinsics | None]] = {}, {}
        self._lock = threading.Lock()
        self._announced: dict[str, Transform] = {}
        self._publisher = node.create_publisher(kind, "/tf_static", latched())
        self._subscription = node.create_subscription(kind, "/tf_static", self._take, latched(100))

    def of(self, frame_id: str) -> Extrinsics | None:
        """Return the mounting of an optical frame, if the static transforms give it."""
        links, mounts = self._known
        if frame_id in mounts:
            return mounts[frame_id]
        extrinsics = Extrinsics.find(links.values(), frame_id)
        if len(mounts) < _MAX_LINKS:
            mounts[frame_id] = extrinsics
        return extrinsics

    def announce(self, link: Transform, stamp: int) -> None:
        """Publish a link if it is new or has moved."""
        with self._lock:
            last = self._announced.get(link.child)
            if last is None or not np.array_equal(last.pose, link.pose):
                links = dict([*self._announced.items(), (link.child, link)][-_MAX_LINKS:])
                self._publisher.publish(transforms_message(RosTypes(), stamp, links.values()))
                self._announced = links

    def close(self) -> None:
        """Stop listening and publishing."""
        self._node.destroy_subscription(self._subscription)
        self._node.destroy_publisher(self._publisher)

    def _take(self, message: Any) -> None:
        self._known = self._known[0] | read_transforms(message), {}
