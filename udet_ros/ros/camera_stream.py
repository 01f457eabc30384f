"""One camera in the node: its subscriptions, newest frame, pipeline, publishers and health."""

import logging
import math
import threading
import time
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from rclpy.node import Node
from rclpy.qos_overriding_options import QoSOverridingOptions

from udet_ros.detector import Detector
from udet_ros.messages.common import header_message, info_topic, read_camera_info, read_stamp
from udet_ros.messages.detections import label_info
from udet_ros.messages.images import decode_message
from udet_ros.messages.markers import no_markers
from udet_ros.messages.outputs import OUTPUTS, grid_message, ground_link, missing_outputs
from udet_ros.pipeline import Pipeline, Scene
from udet_ros.ros.health import WARN, Health, Status
from udet_ros.ros.settings import NodeSettings
from udet_ros.ros.topics import (
    MatchingSubscription,
    RosMessageFactory,
    image_topics,
    latched,
    message_class,
    remapped,
)
from udet_ros.ros.transforms import StaticTransforms
from udet_ros.ros.workers import Worker
from udet_ros.scene.grid import unknown_grid
from udet_ros.settings import CameraSettings
from udet_ros.structures.camera import CameraInfo, Frame
from udet_ros.structures.transforms import Transform
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)

_OUTPUT_DEPTH = 5
"""Reliable, keep last: a slow subscriber loses old messages and never blocks the node."""
_OUTDATED_STATES = ("stale", "refusing", "busy")
"""States in which the last outputs no longer describe the world."""
_MAX_FRAME_IDS = 16


class _Arrival(NamedTuple):
    message: Any
    time: float
    """In seconds on the steady clock."""


class CameraStream:
    """Frames are processed on its own thread. All else runs on the executor's."""

    def __init__(
        self,
        node: Node,
        name: str,
        pipeline: Pipeline,
        options: NodeSettings,
        transforms: StaticTransforms,
    ) -> None:
        """Subscribe and advertise under `name`, which may be empty."""
        self._node, self._name = node, name or "camera"
        self._pipeline, self._transforms = pipeline, transforms
        prefix = f"{name}/" if name else ""
        self._publishers = _Publishers(node, prefix, transforms)
        self._publishers.publish_labels(pipeline.detector)

        image, kind = node.resolve_topic_name(prefix + "image"), "sensor_msgs/Image"
        # As in image_proc, the other two follow the image, unless they are remapped themselves.
        info = remapped(node, prefix + "camera_info") or info_topic(image)
        images = [image]
        if options.image_transport == "compressed":
            kind = "sensor_msgs/CompressedImage"
            sibling = f"{image.removesuffix('/compressed')}/compressed"
            # `image` may also name a compressed topic itself, whatever that is called.
            images = [remapped(node, prefix + "image/compressed") or sibling, image]
        self._info_topic = info

        self._health = Health(images[0], options.stale_after, time.monotonic())
        self._status: Status | None = None
        self._frame_values = {
            "trust": "unknown",
            "positions": "no frame yet",
            "risk_grid": "no frame yet",
        }
        self._refusal_log = _Throttle(seconds=5, max_keys=8)
        self._state_log = _Throttle(seconds=10)
        self._clearing = _Throttle(seconds=0.9)

        self._lock = threading.Lock()
        self._pending: _Arrival | None = None
        self._previous_image: Any = None
        self._latest_info: CameraInfo | None = None
        self._info_by_frame: dict[str, CameraInfo] = {}
        self._images = MatchingSubscription(node, kind, images, self._on_image)
        self._subscriptions = (
            self._images,
            MatchingSubscription(node, "sensor_msgs/CameraInfo", [info], self._on_info, latch=True),
        )
        self._worker = Worker(self._process_pending)
        _log.info("listening on %s", self._images.topic)

    def tick(self, now: float) -> bool:
        """Do the periodic work, a few times a second. Return whether the state has changed."""
        for subscription in self._subscriptions:
            subscription.match_publishers()
        self._health.topic = self._images.topic
        previous, status = self._status, self._health.status(now)
        self._status = status
        changed = previous is None or previous.state != status.state
        # Clearing repeats about once a second, for subscribers that join later.
        if status.state in _OUTDATED_STATES and (self._clearing.allows(now) or changed):
            self._publishers.clear()
        if previous and changed and self._state_log.allows(now, status.state):
            level = logging.INFO if status.state in ("ok", "waiting") else logging.WARNING
            _log.log(level, "%s: %s", self._name, self._explained(status).message)
        return changed

    def status(self, now: float) -> DiagnosticStatus:
        """Return the camera's entry for /diagnostics, in the state that `tick` last found."""
        status = self._explained(self._status or self._health.status(now))
        detector = self._pipeline.detector
        values = {
            "state": status.state,
            "topic": self._images.topic,
            **self._health.metrics(now),
            **self._frame_values,
            "backend": detector.model.backend,
            "model": detector.model.digest[:16],
            "method": detector.method,
            "calibrated": str(detector.calibrated).lower(),
        }
        return DiagnosticStatus(
            level=bytes([status.level]),
            name=f"{self._node.get_fully_qualified_name()}: {self._name}",
            message=status.message,
            hardware_id=self._images.topic,
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )

    def reconfigure(self, detector: Detector, settings: CameraSettings) -> None:
        """Use these from the next frame on."""
        self._pipeline.settings = settings
        if detector is not self._pipeline.detector:
            self._pipeline.detector = detector
            self._publishers.publish_labels(detector)

    def close(self) -> None:
        """Finish the current frame, clear the outputs and leave every topic."""
        self._worker.stop()
        for subscription in self._subscriptions:
            subscription.close()
        self._publishers.clear()
        self._publishers.close()

    def _on_image(self, message: Any) -> None:
        now = time.monotonic()
        previous, self._previous_image = self._previous_image, message
        # A driver that sets no stamps still sends new pictures, so the pixels must repeat too.
        repeated = (
            previous is not None
            and previous.header.stamp == message.header.stamp
            and previous.data == message.data
        )
        self._health.received(now, repeated=repeated)
        if repeated:
            return
        with self._lock:
            overtaken, self._pending = self._pending, _Arrival(message, now)
        if overtaken:
            self._health.dropped()
        self._worker.wake()

    def _on_info(self, message: Any) -> None:
        self._latest_info = read_camera_info(message)
        if len(self._info_by_frame) > _MAX_FRAME_IDS:
            self._info_by_frame = {}
        self._info_by_frame[message.header.frame_id] = self._latest_info

    def _process_pending(self) -> None:
        """Process the newest frame, if there is one. No error in a frame escapes."""
        with self._lock:
            arrival, self._pending = self._pending, None
        if arrival is None:
            return
        header = arrival.message.header
        camera = self._info_by_frame.get(header.frame_id, self._latest_info)
        try:
            frame = Frame(
                decode_message(arrival.message),
                read_stamp(header),
                header.frame_id,
                camera=camera.on_topic(self._images.topic) if camera else None,
                extrinsics=self._transforms.extrinsics(header.frame_id),
                arrival=round(arrival.time * 1e9),
            )
            scene = self._pipeline(frame)
            self._publishers.publish(header, scene)
        except Exception as error:
            self._refuse(error)
            return
        trust, causes = scene.result.trust, missing_outputs(scene)
        if "positions" in causes:
            causes["positions"] += f" ({self._info_topic})"
        self._frame_values = {
            "trust": "unknown" if trust is None else f"{trust:.2f}",
            "positions": "ok",
            "risk_grid": "ok",
        } | {name: f"absent: {cause}" for name, cause in causes.items()}
        state = "frozen" if scene.continuity.frozen else scene.result.state
        self._health.processed(time.monotonic(), arrival.time, state, scene.continuity.warning)

    def _refuse(self, error: Exception) -> None:
        now, expected = time.monotonic(), isinstance(error, UdetError)
        cause = str(error) if expected else repr(error)
        self._health.refused(now, cause)
        if self._refusal_log.allows(now, cause):
            topic = self._images.topic
            _log.error("refused a frame on %s: %s", topic, cause, exc_info=not expected)

    def _explained(self, status: Status) -> Status:
        """Add the image topics that exist if none has arrived, or else the back end's warning."""
        if status.state == "no input":
            topics = ", ".join(image_topics(self._node)) or "no topic"
            return status._replace(message=f"{status.message}; images are published on: {topics}")
        if warning := self._pipeline.detector.model.warning:
            return Status(max(status.level, WARN), status.state, f"{status.message}; {warning}")
        return status


class _Publishers:
    """One camera's output topics. A message is built only if its topic has a subscriber."""

    def __init__(self, node: Node, prefix: str, transforms: StaticTransforms) -> None:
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
        self._last_frames: tuple[str, Transform | None] | None = None
        """The last scene's frame_id, and the link to its grid's frame."""

    def publish_labels(self, detector: Detector) -> None:
        message = label_info(self._factory, detector.model.classes, detector.min_score)
        self._publishers["label_info"].publish(message)

    def publish(self, header: Any, scene: Scene) -> None:
        """Publish a scene under its image's header."""
        if link := ground_link(scene.frame):
            self._transforms.broadcast(link, scene.frame.stamp)
        self._last_frames = header.frame_id, link
        for topic, output in OUTPUTS.items():
            publisher = self._publishers[topic]
            if publisher.get_subscription_count():
                message = output.build(self._factory, header, scene)
                if message is not None:
                    publisher.publish(message)

    def clear(self) -> None:
        """Blank the grid and the markers, which consumers would keep as if they were still true."""
        if self._last_frames:
            frame_id, link = self._last_frames
            stamp = self._node.get_clock().now().nanoseconds
            header = header_message(self._factory, stamp, frame_id)
            self._publishers["markers"].publish(no_markers(self._factory, header))
            if link:
                grid = grid_message(self._factory, stamp, link, unknown_grid())
                self._publishers["risk_grid"].publish(grid)

    def close(self) -> None:
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)


class _Throttle:
    """Allows each key once in a period, and at most `max_keys` keys in it."""

    def __init__(self, seconds: float, max_keys: float = math.inf) -> None:
        self._seconds, self._max_keys = seconds, max_keys
        self._allowed_at: dict[str, float] = {}

    def allows(self, now: float, key: str = "") -> bool:
        self._allowed_at = {k: at for k, at in self._allowed_at.items() if now - at < self._seconds}
        if key in self._allowed_at or len(self._allowed_at) >= self._max_keys:
            return False
        self._allowed_at[key] = now
        return True
