"""The node's side of /tf and /tf_static: where cameras are, and the frames of their grids."""

import struct
import threading
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message

from udet_ros.messages.common import read_samples, read_transforms, transforms_message
from udet_ros.ros.polling import Gate, drain
from udet_ros.ros.topics import RosMessageFactory, latched, message_class
from udet_ros.structures.poses import Pose, PoseBuffer
from udet_ros.structures.transforms import Transform, TransformTree

_MAX_BROADCAST_LINKS = 64
"""A camera that keeps changing its frame_id must not grow the message for ever."""
_TF_DEPTH = 500
_SAMPLE_EVERY_NS = 9_000_000
"""Of a faster publisher's messages, the rest are not even decoded."""
_MAX_PUBLISHERS = 256


class Transforms:
    """A listener and a broadcaster, which all cameras and their threads share."""

    def __init__(self, node: Node) -> None:
        self._node, self._kind = node, message_class("tf2_msgs/TFMessage")
        self._static = self.tree = TransformTree()
        """The links that are static or never move. It is replaced whole, so it needs no lock."""
        self._lock, self._poses = threading.Lock(), PoseBuffer()
        self._sampled_at: dict[bytes, int] = {}
        self._broadcast: dict[str, Transform] = {}
        self._publisher = node.create_publisher(self._kind, "/tf_static", latched())
        either = QoSProfile(depth=_TF_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)
        self._moving = node.create_subscription(self._kind, "/tf", lambda _: None, either)
        self._fixed = node.create_subscription(
            self._kind, "/tf_static", self._on_static, latched(100)
        )
        Gate().guard(self._moving)

    def tick(self) -> None:
        """Empty the queue of /tf, a few times a second, and note the links that never move."""
        with self._lock:
            self._take_moving()
            self.tree = self._poses.with_steady_links(self._static)

    def pose(self, frame_id: str, stamp: int, fixed_frame: str) -> Pose | None:
        """Return what `PoseBuffer.pose` does, from all that has arrived. It never waits."""
        with self._lock:
            self._take_moving()
            return self._poses.pose(frame_id, stamp, self._static, fixed_frame)

    def broadcast(self, link: Transform, stamp: int) -> None:
        """Publish a static link if it is new or has moved."""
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
        for subscription in (self._moving, self._fixed):
            self._node.destroy_subscription(subscription)
        self._node.destroy_publisher(self._publisher)

    def _on_static(self, message: Any) -> None:
        with self._lock:
            self._static = TransformTree([*self._static, *read_transforms(message)])
            self.tree = self._poses.with_steady_links(self._static)

    def _take_moving(self) -> None:
        for data in drain(self._moving):
            if self._is_due(data):
                for child, sample in read_samples(deserialize_message(data, self._kind)):
                    self._poses.add(child, sample)

    def _is_due(self, data: bytes) -> bool:
        """Tell from a message's first link, as little-endian CDR has it, whether to decode it."""
        try:
            seconds, nanoseconds, parent_bytes = struct.unpack_from("<iII", data, 8)
            child_at = 20 + -(-parent_bytes // 4) * 4
            (child_bytes,) = struct.unpack_from("<I", data, child_at)
        except struct.error:
            return True
        key, stamp = data[child_at + 4 :][:child_bytes], seconds * 10**9 + nanoseconds
        if 0 < stamp - self._sampled_at.get(key, stamp) < _SAMPLE_EVERY_NS:
            return False
        if len(self._sampled_at) > _MAX_PUBLISHERS:
            self._sampled_at.clear()
        self._sampled_at[key] = stamp
        return True
