"""Publishing a source as a camera would."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node
from scipy.spatial.transform import RigidTransform

from udet_ros.io.frame_source import DEFAULT_FPS, FIRST_STAMP, Source
from udet_ros.messages.common import (
    camera_info_message,
    header_message,
    info_topic,
    time_message,
    transforms_message,
)
from udet_ros.messages.images import image_message, jpeg_message
from udet_ros.messages.ranges import cloud_message
from udet_ros.ros.process import logging_to, ros_context
from udet_ros.ros.topics import RosMessageFactory, latched, message_class
from udet_ros.structures.camera import Frame, Scan
from udet_ros.structures.poses import pose_link
from udet_ros.structures.transforms import OPTICAL_IN_BODY, Transform, TransformTree

_log = logging.getLogger(__name__)

_DEPTH = 10
_CLOCK_EVERY_S = 0.02
_SETTLE_S = 0.5
"""A subscriber learns of a publisher a little later than the other way round."""
_LATE_S = 0.05
_FLUSH_S = 5


@dataclass(frozen=True)
class Playback:
    """How to play. Times are in seconds."""

    rate: float
    loop: bool
    clock: bool
    compressed: bool
    wait: float
    subscribers: int


class Player:
    """Publishes `image`, `camera_info` and `/tf_static`, and any `points`, `/tf` and `/clock`."""

    def __init__(self, node: Node, source: Source, playback: Playback) -> None:
        self._source, self._playback, self._factory = source, playback, RosMessageFactory()
        self._topic, kind = node.resolve_topic_name("image"), "sensor_msgs/Image"
        if playback.compressed:
            self._topic, kind = f"{self._topic}/compressed", "sensor_msgs/CompressedImage"

        def advertise(kind: str, topic: str, qos: Any) -> Any:
            return node.create_publisher(message_class(kind), topic, qos)

        self._images = advertise(kind, self._topic, _DEPTH)
        self._infos = advertise("sensor_msgs/CameraInfo", info_topic(self._topic), latched())
        self._tf_static = advertise("tf2_msgs/TFMessage", "/tf_static", latched())
        self._tf = advertise("tf2_msgs/TFMessage", "/tf", _DEPTH)
        self._points = advertise("sensor_msgs/PointCloud2", "points", _DEPTH)
        self._tree = TransformTree()
        self._clock = advertise("rosgraph_msgs/Clock", "/clock", 1) if playback.clock else None
        self._sent = self._late = self._unheard = 0

    def play(self) -> None:
        """Publish every frame. When reading falls behind, frames go out late; none is skipped."""
        if (first := next(self._source.frames(), None)) is None:
            return
        self._tree = TransformTree(self._links(first))
        self._publish_static(first.stamp)
        self._publish_info(first)
        self._await_subscribers()
        try:
            self._play_once()
            while self._playback.loop:
                self._publish_static(first.stamp)  # From Lyrical, a clock that jumps clears them.
                self._play_once()
            if not self._images.wait_for_all_acked(Duration(seconds=_FLUSH_S)):
                _log.warning("a subscriber did not acknowledge the last frames")
        finally:
            _log.info("published %d frames on %s", self._sent, self._topic)
            if self._late:
                _log.warning("%d frames were late: reading could not keep the rate", self._late)
            if self._unheard:
                _log.warning("%d frames had no subscriber on %s", self._unheard, self._topic)

    def _play_once(self) -> None:
        encode = jpeg_message if self._playback.compressed else image_message
        due, last = time.monotonic() + 1 / DEFAULT_FPS, None
        for frame in self._source.frames():
            if not self._source.timed:  # A looped picture must not look like a frozen camera.
                frame = replace(frame, stamp=FIRST_STAMP + round(self._sent * 1e9 / DEFAULT_FPS))
            header = header_message(self._factory, frame.stamp, frame.frame_id)
            message = encode(self._factory, header, frame.image)
            if last is not None:
                gap = (frame.stamp - last) / 1e9
                due += (gap if gap > 0 else 1 / DEFAULT_FPS) / self._playback.rate
            self._wait_until(due, last, frame.stamp)
            # Catching up in a burst would make subscribers drop frames.
            if time.monotonic() - due > _LATE_S:
                self._late, due = self._late + 1, time.monotonic()
            last = frame.stamp
            self._publish_clock(last)
            self._publish_info(frame)
            self._publish_pose_and_scan(frame)
            if not self._images.get_subscription_count():
                self._unheard += 1
            self._images.publish(message)
            self._sent += 1

    def _wait_until(self, due: float, last_stamp: int | None, next_stamp: int) -> None:
        """Sleep until `due` on the steady clock, while /clock runs from one stamp to the next."""
        while (left := due - time.monotonic()) > 0:
            if last_stamp is not None:
                now = next_stamp - round(left * self._playback.rate * 1e9)
                self._publish_clock(max(now, last_stamp))
            time.sleep(min(left, _CLOCK_EVERY_S))

    def _await_subscribers(self) -> None:
        if self._playback.wait:
            _log.info("waiting up to %g s for a subscriber on %s", self._playback.wait, self._topic)
            end = time.monotonic() + self._playback.wait
            while self._images.get_subscription_count() < self._playback.subscribers:
                if time.monotonic() > end:
                    _log.warning("too few subscribe to %s; playing anyway", self._topic)
                    return
                time.sleep(_CLOCK_EVERY_S)
            time.sleep(_SETTLE_S)

    def _publish_info(self, frame: Frame) -> None:
        if frame.camera:
            header = header_message(self._factory, frame.stamp, frame.frame_id)
            self._infos.publish(camera_info_message(self._factory, header, frame.camera))

    def _publish_static(self, stamp: int) -> None:
        self._tf_static.publish(transforms_message(self._factory, stamp, self._tree))

    def _publish_pose_and_scan(self, frame: Frame) -> None:
        if frame.pose:
            link = pose_link(frame.pose, frame.frame_id, self._tree)
            if link.child != link.parent:
                self._tf.publish(transforms_message(self._factory, frame.stamp, [link]))
        if isinstance(frame.ranges, Scan) and self._points.get_subscription_count():
            self._points.publish(cloud_message(self._factory, frame.stamp, frame.ranges))

    def _publish_clock(self, stamp: int) -> None:
        if self._clock:
            now = time_message(self._factory, stamp)
            self._clock.publish(self._factory("rosgraph_msgs/Clock", clock=now))

    def _links(self, frame: Frame) -> list[Transform]:
        """Return the source's transforms, and a link to RViz's fixed frame if they lack one."""
        tree = TransformTree(self._source.transforms)
        if (
            isinstance(scan := frame.ranges, Scan)
            and tree.lookup(frame.frame_id, scan.frame_id) is None
        ):
            lidar = Transform(
                frame.frame_id, scan.frame_id, RigidTransform.from_matrix(scan.to_optical)
            )
            tree = TransformTree([*tree, lidar])
        if not frame.frame_id or tree.lookup("base_link", frame.frame_id) is not None:
            return list(tree)
        # The camera's tree is attached by its root, so that the camera looks level and forward.
        root, camera_in_root = list(tree.ancestors(frame.frame_id).items())[-1]
        return [*tree, Transform("base_link", root, OPTICAL_IN_BODY * camera_in_root.inv())]


def run_player(source: Source, playback: Playback, arguments: Sequence[str]) -> None:
    """Play a source, with `--ros-args ...`."""
    with ros_context(arguments):
        node = Node("udet_player", start_parameter_services=False)
        with logging_to(node):
            Player(node, source, playback).play()
