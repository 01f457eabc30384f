"""One camera in the node: its subscriptions, newest frame, pipeline, publishers and health."""

import logging
import math
import threading
import time
from collections import deque
from functools import partial
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from rclpy.node import Node

from udet_ros.detector import Detector
from udet_ros.messages.common import info_topic, read_camera_info, read_stamp
from udet_ros.messages.images import decode_message
from udet_ros.messages.outputs import missing_outputs
from udet_ros.messages.ranges import locate_frame
from udet_ros.pipeline import Pipeline, Scene
from udet_ros.ros.health import WARN, Health, Status
from udet_ros.ros.publishers import Publishers
from udet_ros.ros.settings import NodeSettings
from udet_ros.ros.topics import (
    MatchingSubscription,
    image_topics,
    remapped,
)
from udet_ros.ros.transforms import Transforms
from udet_ros.ros.workers import Worker
from udet_ros.settings import CameraSettings
from udet_ros.structures.camera import CameraInfo, Frame, Scan
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)

_OUTDATED_STATES = ("stale", "refusing", "busy")
"""States in which the last outputs no longer describe the world."""
_FRAME_VALUES = (
    "trust",
    "positions",
    "optics",
    "risk_grid",
    "ranges",
    "fixed_frame",
    "heatmap",
    "miss_map",
)
_MAX_FRAME_IDS = 16
_KEPT_RANGES = 4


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
        transforms: Transforms,
    ) -> None:
        """Subscribe and advertise under `name`, which may be empty."""
        self._node, self._name = node, name or "camera"
        self._pipeline, self._transforms = pipeline, transforms
        prefix = f"{name}/" if name else ""
        self._publishers = Publishers(node, prefix, transforms)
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
        self._frame_values = dict.fromkeys(_FRAME_VALUES, "no frame yet") | {"trust": "unknown"}
        self._refusal_log = _Throttle(seconds=5, max_keys=8)
        self._state_log = _Throttle(seconds=10)
        self._clearing = _Throttle(seconds=0.35)

        self._lock = threading.Lock()
        self._pending: _Arrival | None = None
        self._previous_image: Any = None
        self._latest_info: CameraInfo | None = None
        self._info_by_frame: dict[str, CameraInfo] = {}
        self._ranges: deque[Any] = deque(maxlen=_KEPT_RANGES)
        points, depth = (node.resolve_topic_name(prefix + topic) for topic in ("points", "depth"))
        self._images = MatchingSubscription(node, kind, images, self._on_image)
        self._subscriptions = (
            self._images,
            MatchingSubscription(node, "sensor_msgs/CameraInfo", [info], self._on_info, latch=True),
            MatchingSubscription(node, "sensor_msgs/PointCloud2", [points], self._on_ranges),
            MatchingSubscription(node, "sensor_msgs/Image", [depth], self._on_ranges),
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
        # This repeats, as tracks coast and for subscribers that join later.
        if status.state in _OUTDATED_STATES and (self._clearing.allows(now) or changed):
            self._publishers.outdate(now)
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
        self._publishers.outdate(time.monotonic())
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

    def _on_ranges(self, message: Any) -> None:
        """rclpy reads a callback's signature, which `deque.append` lacks on Python 3.12."""
        self._ranges.append(message)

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
                extrinsics=self._transforms.tree.extrinsics(header.frame_id),
                arrival=round(arrival.time * 1e9),
            )
            result = self._pipeline.detector(frame.image)
            # Poses and scans trail the image, so they are looked for after detection.
            scene = self._pipeline.build_scene(self._located(frame), result)
            self._publishers.publish(header, scene, arrival.time)
        except Exception as error:
            self._refuse(error)
            return
        self._frame_values, warnings = self._describe(scene), scene.warnings
        if scene.localization_error and (scene.frame.camera or scene.frame.extrinsics):
            warnings.append(f"no positions: {scene.localization_error}")
        state = "frozen" if scene.continuity.frozen else scene.result.state
        self._health.processed(time.monotonic(), arrival.time, state, "; ".join(warnings))

    def _located(self, frame: Frame) -> Frame:
        def lag(message: Any) -> int:
            return abs(read_stamp(message.header) - frame.stamp)

        fixed_frame = self._pipeline.settings.fixed_frame
        find_pose = partial(self._transforms.pose, frame.frame_id, frame.stamp, fixed_frame)
        nearest = min(self._ranges.copy(), key=lag, default=None)
        return locate_frame(frame, find_pose, nearest, self._transforms.tree)

    def _describe(self, scene: Scene) -> dict[str, str]:
        """Return the `_FRAME_VALUES` of the diagnostics."""
        result, frame, causes = scene.result, scene.frame, missing_outputs(scene)
        trust = result.trust
        if "positions" in causes:
            causes["positions"] += f" ({self._info_topic})"
        ranges = "camera alone"
        if frame.ranges:
            sensor = "lidar" if isinstance(frame.ranges, Scan) else "depth"
            ranges = f"{sensor} for {scene.positions.ranged.sum()} of {len(scene.positions.ranged)}"
        return {
            "trust": "unknown" if trust is None else f"{trust:.2f}",
            "positions": "ok",
            "optics": str(scene.camera or "unknown"),
            "risk_grid": "ok",
            "ranges": ranges,
            "heatmap": "ok" if result.heatmap is not None else "absent: one box an object",
            "miss_map": "ok" if result.miss_map is not None else "absent: the model has none",
            "fixed_frame": frame.pose.fixed_frame
            if frame.pose
            else "none: tracks are relative to the camera",
        } | {name: f"absent: {cause}" for name, cause in causes.items()}

    def _refuse(self, error: Exception) -> None:
        now, expected = time.monotonic(), isinstance(error, UdetError)
        cause = str(error) if expected else repr(error)
        self._health.refused(now, cause)
        if self._refusal_log.allows(now, cause):
            topic = self._images.topic
            _log.error("refused a frame on %s: %s", topic, cause, exc_info=not expected)

    def _explained(self, status: Status) -> Status:
        """Add the image topics that exist if none has arrived, or else the model's own fault."""
        if status.state == "no input":
            topics = ", ".join(image_topics(self._node)) or "no topic"
            return status._replace(message=f"{status.message}; images are published on: {topics}")
        if status.state == "degraded" and not self._pipeline.detector.calibrated:
            return status._replace(message="degraded: the model is not calibrated")
        if warning := self._pipeline.detector.model.warning:
            return Status(max(status.level, WARN), status.state, f"{status.message}; {warning}")
        return status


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
