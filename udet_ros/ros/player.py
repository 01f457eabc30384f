"""Publishing a source as a camera would."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from rclpy.duration import Duration
from rclpy.node import Node

from udet_ros.io.source import DEFAULT_FPS, FIRST_STAMP, Source
from udet_ros.messages.common import (
    camera_message,
    header_message,
    image_message,
    info_topic,
    time_message,
    transforms_message,
)
from udet_ros.ros.process import logging_to, ros_context
from udet_ros.ros.types import RosTypes, latched, message_class
from udet_ros.structures.camera import Frame
from udet_ros.structures.transforms import LEVEL_TO_OPTICAL, Transform, chain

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
    """Publishes `image`, its `camera_info`, `/tf_static` and perhaps `/clock`."""

    def __init__(self, node: Node, source: Source, playback: Playback) -> None:
        self._source, self._playback, self._types = source, playback, RosTypes()
        self._topic = node.resolve_topic_name("image") + "/compressed" * playback.compressed
        kind = "CompressedImage" if playback.compressed else "Image"
        self._images, self._infos, self._tree = (
            node.create_publisher(message_class(name), topic, qos)
            for name, topic, qos in (
                (f"sensor_msgs/{kind}", self._topic, _DEPTH),
                ("sensor_msgs/CameraInfo", info_topic(self._topic), latched()),
                ("tf2_msgs/TFMessage", "/tf_static", latched()),
            )
        )
        clock = message_class("rosgraph_msgs/Clock")
        self._clock = node.create_publisher(clock, "/clock", 1) if playback.clock else None
        self._sent = self._late = self._unheard = 0

    def play(self) -> None:
        """Publish every frame. When reading falls behind, frames go out late; none is skipped."""
        if (first := next(self._source.frames(), None)) is None:
            return
        self._tree.publish(transforms_message(self._types, first.stamp, self._links(first)))
        self._publish_info(first)
        self._await_subscribers()
        try:
            self._play_once()
            while self._playback.loop:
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
        due, last = time.monotonic() + 1 / DEFAULT_FPS, None
        for frame in self._source.frames():
            if not self._source.timed:  # A looped picture must not look like a frozen camera.
                frame = replace(frame, stamp=FIRST_STAMP + round(self._sent * 1e9 / DEFAULT_FPS))
            header = header_message(self._types, frame.stamp, frame.frame_id)
            if self._playback.compressed:
                data = self._types.numbers(cv2.imencode(".jpg", frame.image)[1].ravel())
                message = self._types(
                    "sensor_msgs/CompressedImage", header=header, format="jpeg", data=data
                )
            else:
                message = image_message(self._types, header, frame.image)
            if last is not None:
                gap = (frame.stamp - last) / 1e9
                due += (gap if gap > 0 else 1 / DEFAULT_FPS) / self._playback.rate
            while (left := due - time.monotonic()) > 0:
                if last is not None:
                    self._tell_time(
                        max(frame.stamp - round(left * self._playback.rate * 1e9), last)
                    )
                time.sleep(min(left, _CLOCK_EVERY_S))
            if left < -_LATE_S:  # Catching up in a burst would make subscribers drop frames.
                self._late, due = self._late + 1, time.monotonic()
            last = frame.stamp
            self._tell_time(last)
            self._publish_info(frame)
            self._unheard += not self._images.get_subscription_count()
            self._images.publish(message)
            self._sent += 1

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
            header = header_message(self._types, frame.stamp, frame.frame_id)
            self._infos.publish(camera_message(self._types, header, frame.camera))

    def _tell_time(self, stamp: int) -> None:
        if self._clock:
            now = time_message(self._types, stamp)
            self._clock.publish(self._types("rosgraph_msgs/Clock", clock=now))

    def _links(self, frame: Frame) -> list[Transform]:
        """Return the source's transforms, and a link to RViz's fixed frame if they lack one."""
        links = list(self._source.transforms)
        ancestors, base = chain(links, frame.frame_id.lstrip("/")), chain(links, "base_link")
        if frame.frame_id and not ancestors.keys() & base.keys():
            root, level = list(ancestors)[-1], np.eye(4)
            level[:3, :3] = LEVEL_TO_OPTICAL.T
            links.append(Transform("base_link", root, level @ np.linalg.inv(ancestors[root])))
        return links


def run_player(source: Source, playback: Playback, arguments: Sequence[str]) -> None:
    """Play a source, with `--ros-args ...`."""
    with ros_context(arguments):
        node = Node("udet_player", start_parameter_services=False)
        with logging_to(node):
            Player(node, source, playback).play()
